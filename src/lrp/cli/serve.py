"""`lrp serve`."""

from pathlib import Path
from typing import Annotated

import typer

from lrp.cli.bundle import BundleFolder, Folder, one_of
from lrp.cli.options import RequireSigned, Trust

app = typer.Typer()


@app.command()
def serve(
    folder: Folder = None,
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
    """
    path = one_of(folder, bundle)

    from lrp.serve import service
    from lrp.serve.settings import Settings, read_token

    service.serve(
        Settings(
            path=path,
            token=read_token(),
            config=config,
            host=host,
            port=port,
            admin_host=admin_host,
            admin_port=admin_port,
            workers=workers,
            enable_admin=enable_admin,
            deadline_ms=deadline_ms,
            trust=trust,
            require_signed=require_signed,
        )
    )
