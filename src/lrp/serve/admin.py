"""The admin listener: health, readiness, metrics and reload, for all workers together."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lrp.errors import LrpError
from lrp.serve.settings import ServeSettings
from lrp.serve.supervisor import Supervisor
from lrp.serve.web import Refusal, json_response, make_app, protected


def admin_app(settings: ServeSettings, supervisor: Supervisor) -> Starlette:
    """Return the application to put on the admin port."""

    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def readiness(request: Request) -> Response:
        workers = [] if supervisor.stopping else (await supervisor.survey()).workers
        if not workers:
            return json_response({"ready": False, "uncertainty": "unavailable"}, 503)
        return json_response({"ready": True, "uncertainty": workers[0].uncertainty})

    async def metrics(request: Request) -> Response:
        return Response((await supervisor.survey()).text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def reload(request: Request) -> Response:
        try:
            versions = await supervisor.areload()
        except LrpError as error:
            raise Refusal(400, "reload_failed", str(error)) from None
        several = {"versions": versions} if len(versions) > 1 else {}
        return json_response({"version": next(iter(versions.values())), **several})

    routes = [Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", metrics)]
    if settings.enable_admin:
        routes.append(
            protected("/admin/reload", reload, settings.token, supervisor.counts.count_error)
        )
    return make_app(routes)
