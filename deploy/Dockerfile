# From the project's root:  docker build -f deploy/Dockerfile -t lrp .
FROM python:3.12-slim AS build
WORKDIR /project
RUN pip install --no-cache-dir uv
COPY pyproject.toml README.md LICENSE ./
COPY src src
# uv installs the versions that pyproject.toml pins.
RUN UV_PROJECT_ENVIRONMENT=/opt/lrp uv sync --no-dev --no-editable --extra redis --compile-bytecode

FROM python:3.12-slim
# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home lrp
COPY --from=build /opt/lrp /opt/lrp
ENV PATH=/opt/lrp/bin:$PATH
USER 10001
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:18094/readyz', timeout=3)"]
ENTRYPOINT ["lrp"]
# Mount a policy or a store at /policy, and set LRP_POLICY_AUTH_HEADER.
CMD ["serve", "/policy"]
