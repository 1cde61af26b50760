"""`lrp serve`."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli.options import BundleFolder, Folder, Policies, RequireSigned, Trust, one_of

app = typer.Typer()


@app.command()
def serve(
    folder: Folder = None,
    policy: Policies = None,
    bundle: BundleFolder = None,
    config: Annotated[Path | None, typer.Option(help="Replaces DIR/lrp.yaml.")] = None,
    host: Annotated[str, typer.Option(help="Address of /route.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port of /route.")] = 18093,
    admin_host: Annotated[str, typer.Option(help="Address of health and metrics.")] = "127.0.0.1",
    admin_port: Annotated[int, typer.Option(min=0, max=65535, help="Their port.")] = 18094,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes that route.")] = 1,
    enable_admin: Annotated[
        bool, typer.Option("--enable-admin", help="Allow /explain, /admin/reload and SIGHUP.")
    ] = False,
    deadline_ms: Annotated[
        int | None, typer.Option(min=1, max=4500, help="Replaces the configuration's deadline_ms.")
    ] = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
) -> None:
    """Answer a router's POST /route over HTTP.

    Callers send the value of LRP_POLICY_AUTH_HEADER in the header X-LRP-Auth. If DIR is a store,
    the service follows its promotions and rollbacks.

    \b
    Example:
      export LRP_POLICY_AUTH_HEADER=$(openssl rand -hex 32)
      lrp serve policy
      lrp serve --policy support=support-store --policy coding=coding-store
    """
    paths = list(policy or ())
    if folder or bundle or not paths:
        paths.append(str(one_of(folder, bundle)))
    if config and len(paths) > 1:
        raise typer.BadParameter("It goes with a single policy.", param_hint="--config")

    from lrp.runtime.loading import PolicySource, paths_by_group
    from lrp.serve import service
    from lrp.serve.settings import ServeSettings, read_token

    service.serve(
        ServeSettings(
            sources={
                group: PolicySource(path, config, trust, require_signed)
                for group, path in paths_by_group(paths).items()
            },
            token=read_token(),
            host=host,
            port=port,
            admin_host=admin_host,
            admin_port=admin_port,
            workers=workers,
            enable_admin=enable_admin,
            deadline_ms=deadline_ms,
        )
    )
