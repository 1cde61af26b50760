import polars as pl
import pytest
from msgspec.structs import replace

import lrp
from lrp.evaluate.report import charts
from lrp.evaluate.report.page import render_markdown, render_report
from tests.support.browser import browser
from tests.support.workloads import easy_and_hard

NAME = "<img src=x onerror=alert(1)>$x$"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    rows = easy_and_hard(400, chances={NAME: (0.95, 0.1), "strong": (0.96, 0.8)})
    for number, row in enumerate(rows):
        row |= {"cost_usd": 1e-5 if row["model"] == NAME else 1e-4, "latency_ms": 300 + number}
        row |= {
            "project": NAME,
            "workload": NAME + row["workload"],
            "serving_provider": ["a", NAME][number // 2 % 2],
        }
    return lrp.fit(pl.DataFrame(rows), tmp_path_factory.mktemp("page"), synthetic=True)


@pytest.mark.slow
def test_the_page_leads_with_the_verdict_and_keeps_names_as_text(result):
    saving = result.report["groups"]["*"]["summary"]["saving"]
    with browser() as chrome:
        chrome.set_window_size(500, 900)
        chrome.get((result.folder / "report.html").as_uri())
        text = chrome.find_element("tag name", "body").text
        drawn = [plot.size["width"] for plot in chrome.find_elements("tag name", "svg")]
        injected = chrome.find_elements("css selector", "img, script")
        fetched = chrome.execute_script("return performance.getEntriesByType('resource').length")
        overflow = chrome.execute_script("return document.body.scrollWidth - innerWidth")
    landmarks = [
        "Synthetic",
        f"Saves {saving['value']:.1%}",
        f"{saving['low']:.1%} to {saving['high']:.1%}",
        "Next:",
        "Cost against quality",
        "Each workload",
        "What more grades would buy",
        "Traffic and spend by model",
        "What to do:",
        "Best fixed mix",
        "100% was billed",
        "Predicted quality",
        "p95 duration",
        "By serving provider",
    ]
    places = [text.index(landmark) for landmark in landmarks]
    assert places == sorted(places)
    assert NAME in text
    assert (len(drawn), min(drawn) > 300) == (2, True)
    assert (injected, fetched, overflow <= 0) == ([], 0, True)


def test_names_stay_text_in_markdown(result):
    assert "\\<img" in render_markdown(result.evaluation)
    assert " <img" not in render_markdown(result.evaluation)


def test_every_groups_saving_stands_at_the_top(result):
    group = result.evaluation.groups["*"]
    page = render_report(replace(result.evaluation, groups={"shop": group, "legal": group}))
    assert page.partition("<h1>")[0].count("against always using") == 2


@pytest.mark.parametrize("plot", [charts.calibration, charts.cost_quality])
def test_of_many_models_a_plot_shows_the_anchor_and_the_most_used(result, plot):
    group = result.evaluation.groups["*"]
    model, target = group.models[-1], group.targets[-1]
    many = replace(
        group,
        anchor=replace(group.anchor, model="m00"),
        models=[replace(model, model=f"m{n:02}", traffic_share=n / 1000) for n in range(40)],
        targets=[replace(target, model=f"m{n:02}") for n in range(40)],
    )
    drawn = plot(many)
    assert [n for n in range(40) if f"m{n:02}</text>" in drawn] == [0, *range(29, 40)]
