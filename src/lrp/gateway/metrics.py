"""`GET /lrp/metrics`: what this worker's router has counted, and a site's status."""

import os
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import Metric
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lrp.gateway.keys import is_admin
from lrp.runtime.metrics import Exposition
from lrp.runtime.router import Router
from lrp.site.database import SiteDatabase
from lrp.site.metrics import site_metrics


class _WorkerExposition(Exposition):
    """One of several workers answers a scrape, so each must have series of its own."""

    def collect(self) -> Iterator[Metric]:
        for metric in super().collect():
            for sample in metric.samples:
                sample.labels["worker"] = str(os.getpid())
            yield metric


def metrics_route(router: Router, workers: int, site: SiteDatabase | None = None) -> Route:
    """Return the route, which answers only to the master key."""
    exposition = _WorkerExposition if workers > 1 else Exposition

    def scrape(request: Request) -> Response:  # not async: asking Redis how it is may block
        if not is_admin(request):
            return JSONResponse({"error": {"message": "Metrics need the master key."}}, 401)
        status = router.status()
        text = exposition(status.counts, [status]).text() + (site_metrics(site) if site else b"")
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    return Route("/lrp/metrics", scrape)
