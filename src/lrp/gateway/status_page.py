"""`GET /lrp/` and `GET /lrp/status`: a site's status, for the admin.

The learner does the measuring. These only read what it stored, and do so in a thread.
"""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from lrp.errors import LrpError
from lrp.site.database import SiteDatabase
from lrp.site.overview import SiteStatus
from lrp.site.page import render_page

_HEADERS = {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}
_REFUSAL = _HEADERS | {"WWW-Authenticate": "Bearer"}


def status_routes(database: SiteDatabase, is_admin: Callable[[Request], bool]) -> list[Route]:
    """Return the routes. Without the key, the page is a form that asks for it."""

    def page(request: Request) -> Response:
        if not is_admin(request):
            return HTMLResponse(render_page(None), 401, _REFUSAL)
        try:
            return HTMLResponse(render_page(SiteStatus.read(database)), 200, _HEADERS)
        except LrpError as error:
            return HTMLResponse(render_page(None, trouble=str(error)), 503, _HEADERS)

    def data(request: Request) -> Response:
        if not is_admin(request):
            refusal = {"error": {"message": "The status needs the master key."}}
            return JSONResponse(refusal, 401, _REFUSAL)
        try:
            return JSONResponse(SiteStatus.read(database).as_json(), 200, _HEADERS)
        except LrpError as error:
            return JSONResponse({"error": {"message": str(error)}}, 503, _HEADERS)

    return [Route("/lrp", page), Route("/lrp/", page), Route("/lrp/status", data)]
