"""A site's status, for Prometheus. Every gateway gives the same figures, so take their maximum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from lrp.errors import LrpError
from lrp.evaluate.intervals import Measure
from lrp.site.database import SiteDatabase
from lrp.site.overview import STAGES, GroupStatus, SiteStatus

_GAUGES: dict[str, tuple[str, Callable[[GroupStatus], float]]] = {
    "share": ("The share of conversations that is routed.", lambda g: g.progress.share),
    "tool_share": ("The same, for those with tools.", lambda g: g.progress.tool_share),
}
_COUNTERS: dict[str, tuple[str, Callable[[GroupStatus], float]]] = {
    "graded": ("Requests graded.", lambda g: g.progress.graded),
    "learning_spend_usd": ("Spent on mirrors and grades.", lambda g: g.balance.learning_spend_usd),
    "promotions": ("Policies promoted.", lambda g: g.count("promote")),
    "rollbacks": ("Policies rolled back.", lambda g: g.count("rollback")),
}
_MEASURES: dict[str, tuple[str, Callable[[GroupStatus], Measure | None]]] = {
    "saving_usd": ("The saving, net of learning.", lambda g: g.balance.net_usd),
    "gross_saving_usd": ("The saving, once measured.", lambda g: g.balance.gross.saving_usd),
    "quality": ("The share of the anchor's quality that is kept.", lambda g: g.progress.quality),
}


def site_metrics(database: SiteDatabase) -> bytes:
    """Return the series as Prometheus scrapes them. A site that cannot be read fails no scrape."""
    try:
        return generate_latest(_SiteSeries(SiteStatus.read(database)))
    except LrpError:
        return generate_latest(_SiteSeries(None))


@dataclass(frozen=True)
class _SiteSeries:
    status: SiteStatus | None

    def collect(self) -> Iterator[Metric]:
        status = self.status
        yield GaugeMetricFamily("lrp_auto_up", "1 if the site can be read.", status is not None)
        if status is None:
            return
        learner = status.learner
        for name, text, value in (
            ("learner_up", "1 if the learner is running.", status.learner_state == "running"),
            ("learner_heartbeat_timestamp_seconds", "When it was last heard.", learner.at),
            ("spent_today_usd", "Spent on learning since midnight UTC.", status.spent_today_usd),
            ("daily_budget_usd", "The limit on that.", learner.daily_budget_usd),
            ("webhook_failing", "1 if a post is being retried.", bool(status.deliveries.trouble)),
        ):
            yield GaugeMetricFamily(f"lrp_auto_{name}", text, value)
        yield from _by_group({group.progress.group: group for group in status.groups})


def _by_group(groups: dict[str, GroupStatus]) -> Iterator[Metric]:
    stages = GaugeMetricFamily("lrp_auto_stage", "1 for the present.", labels=["group", "stage"])
    for label, group in groups.items():
        for stage in STAGES:
            stages.add_metric([label, stage], group.progress.stage == stage)
    yield stages
    for family, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
        for name, (text, read) in table.items():
            metric = family(f"lrp_auto_{name}", text, labels=["group"])
            for label, group in groups.items():
                metric.add_metric([label], read(group))
            yield metric
    for name, (text, measure_of) in _MEASURES.items():
        gauge = GaugeMetricFamily(f"lrp_auto_{name}", text, labels=["group", "bound"])
        for label, group in groups.items():
            if measure := measure_of(group):
                for bound in ("value", "low", "high"):
                    gauge.add_metric([label, bound], getattr(measure, bound))
        yield gauge
