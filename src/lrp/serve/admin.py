"""The admin listener: health, readiness, metrics and reload, for all workers together."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lrp.errors import LrpError
from lrp.serve.fleet import Fleet
from lrp.serve.settings import Settings
from lrp.serve.web import Refusal, json_response, make_app, protected


def admin_app(settings: Settings, fleet: Fleet) -> Starlette:
    """Return the application to put on the admin port."""

    async def health(request: Request) -> Response:
        return json_response({"status": "ok"})

    async def readiness(request: Request) -> Response:
        workers = [] if fleet.stopping else (await fleet.survey()).workers
        if not workers:
            return json_response({"ready": False, "uncertainty": "unavailable"}, 503)
        return json_response({"ready": True, "uncertainty": workers[0].uncertainty})

    async def metrics(request: Request) -> Response:
        return Response((await fleet.survey()).text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def reload(request: Request) -> Response:
        try:
            return json_response({"version": await fleet.reload()})
        except LrpError as error:
            raise Refusal(400, "reload_failed", str(error)) from None

    routes = [Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", metrics)]
    if settings.enable_admin:
        routes.append(protected("/admin/reload", reload, settings.token, fleet.tally.count_error))
    return make_app(routes)
