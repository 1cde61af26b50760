"""The live page, on the gateway's routes and in a real browser."""

import threading
import time
from contextlib import closing

import httpx
import pytest
import uvicorn
from starlette.applications import Starlette

from lrp.evaluate.intervals import Measure
from lrp.gateway.status_page import status_routes
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.overview import STAGES, SiteStatus
from lrp.site.page import render_page
from lrp.site.reporter import record_status
from tests.support.browser import browser
from tests.support.entries import rollout, write_ledger
from tests.support.sites import change, progress, report, spend

KEY = "sk-admin"
MARKUP = '<img src=x onerror="document.title=1">'
KEPT = Measure(0.99, 0.98, 1.0)


@pytest.fixture
def database(tmp_path):
    with closing(SiteDatabase.create(Site(tmp_path / "site"))) as made:
        yield made


@pytest.fixture
def server(database):
    asked = []

    def is_admin(request):
        asked.append(str(request.url))
        return request.headers.get("authorization") == f"Bearer {KEY}"

    app = Starlette(routes=status_routes(SiteDatabase(database.site), is_admin))
    running = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, ws="none"))
    (thread := threading.Thread(target=running.run, daemon=True)).start()
    while not running.started and thread.is_alive():
        time.sleep(0.01)
    port = running.servers[0].sockets[0].getsockname()[1]
    running.url, running.asked = f"http://127.0.0.1:{port}/lrp/", asked
    yield running
    running.should_exit = True
    thread.join()


@pytest.mark.parametrize("path", ["", "status"])
def test_only_the_admin_gets_the_figures(database, server, path):
    report(database, progress(group="billing"))
    for key, expected in ((None, 401), ("sk-caller", 401), (KEY, 200)):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        answer = httpx.get(server.url + path, headers=headers, trust_env=False)
        assert (answer.status_code, "billing" in answer.text) == (expected, expected == 200)


@pytest.mark.parametrize("path", ["", "status"])
def test_a_database_that_cannot_be_read_is_said_to_be_so(database, server, path):
    database.put("learner", "not a report")
    answer = httpx.get(
        server.url + path, headers={"authorization": f"Bearer {KEY}"}, trust_env=False
    )
    assert (answer.status_code, "damaged" in answer.text) == (503, True)


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_has_a_page_before_and_after_the_first_grade(database, stage):
    for graded in (0, 10):
        report(database, progress(stage, graded=graded), progress("live", "other"))
        record_status(database)
        page = render_page(SiteStatus.read(database))
        assert "It needs 100 more grades." in page
        assert ("Over time" in page) == bool(graded)


@pytest.mark.slow
def test_a_person_gives_the_key_and_watches_the_page_change(database, server):
    from selenium.webdriver.support.ui import WebDriverWait

    report(database, progress(group=MARKUP, anchor="a" * 200))
    record_status(database)
    with browser() as chrome:

        def shows(words):
            text = "return document.body.innerText"
            return WebDriverWait(chrome, 60).until(lambda _: words in chrome.execute_script(text))

        chrome.set_window_size(500, 800)
        chrome.get(server.url)
        chrome.find_element("id", "key").send_keys("wrong\n")
        assert shows("That is not the admin's key.")
        chrome.find_element("id", "key").send_keys(f"{KEY}\n")
        assert shows("No saving is measured yet.")

        write_ledger(database.site.ledger, rollout(100, 30, group=MARKUP, workload=MARKUP))
        spend(database, 0.25, group=MARKUP)
        database.add_change(change("rollback", f"{MARKUP} kept 80%.", group=MARKUP))
        report(database, progress("live", MARKUP, anchor="a" * 200, graded=9, quality=KEPT))
        record_status(database)
        assert shows("Routing has saved $0.6500") and shows(f"{MARKUP} kept 80%.")
        assert chrome.find_elements("tag name", "img") == [] and chrome.title == "LRP status"
        assert len(chrome.find_elements("tag name", "svg")) == 3
        assert chrome.execute_script("return document.documentElement.scrollWidth <= innerWidth")

        chrome.refresh()
        assert shows("Routing has saved $0.6500")
        assert [line for line in chrome.get_log("browser") if "401" not in line["message"]] == []
        assert set(server.asked) == {server.url} == {chrome.current_url}
        server.should_exit = True
        assert shows("The gateway does not answer") and shows("Routing has saved $0.6500")
