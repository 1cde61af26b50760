"""The webhook, against a receiver on loopback."""

import json
import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lrp.errors import ConfigError
from lrp.site import reporter
from lrp.site.overview import SiteStatus
from lrp.site.reporter import Reporter
from lrp.site.webhook import check_url, deliver
from tests.support.sites import change, progress, report


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append(body | {"login": self.headers["Authorization"]})
        self.server.awake.wait(60)
        self.send_response(self.server.script.pop(0) if self.server.script else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.script, server.awake = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/services/s3cret"
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.awake.set()
        server.shutdown()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_promotions_and_rollbacks_are_posted_once_and_in_order(database, hook):
    for action in ("promote", "ramp", "rollback", "pause"):
        database.add_change(change(action, "It kept 80%.", group="<!channel>"))
    assert [deliver(database, hook.url), deliver(database, hook.url)] == [None, None]
    assert [post["action"] for post in hook.posts] == ["promote", "rollback"]
    assert hook.posts[1]["text"] == "LRP rolled back for &lt;!channel&gt; at site. It kept 80%."
    assert hook.posts[1]["group"] == "<!channel>"


@pytest.mark.parametrize("status", [500, 404, 302])
def test_a_post_that_fails_is_shown_and_then_sent_again_before_later_ones(database, hook, status):
    hook.script.append(status)
    database.add_change(change("promote"))
    database.add_change(change("rollback"))
    assert deliver(database, hook.url) == f"it answered with status {status}"
    assert str(status) in SiteStatus.read(database).as_json()["webhook_trouble"]
    assert deliver(database, hook.url) is None
    assert [post["action"] for post in hook.posts] == ["promote", "promote", "rollback"]
    assert hook.posts[0]["id"] == hook.posts[1]["id"] != hook.posts[2]["id"]
    assert SiteStatus.read(database).as_json()["webhook_trouble"] is None


def test_a_webhook_that_is_added_later_is_not_told_old_news(database, hook):
    database.add_change(change("promote"))
    deliver(database, None)
    database.add_change(change("rollback"))
    deliver(database, hook.url.replace("//", "//me:p%40ss@"))
    assert [(p["action"], p["login"]) for p in hook.posts] == [("rollback", "Basic bWU6cEBzcw==")]


def test_the_next_learner_sends_what_the_last_could_not_and_the_url_is_never_logged(
    database, hook, caplog, monkeypatch
):
    monkeypatch.setattr(reporter, "_PAUSE_S", 0.01)
    caplog.set_level(logging.DEBUG)
    hook.script.extend([503] * 1000)
    database.add_change(change("promote"))
    with Reporter(database.site, webhook=hook.url):
        wait_for(lambda: len(hook.posts) > 1)
    hook.script.clear()
    with Reporter(database.site, webhook=hook.url):
        wait_for(lambda: SiteStatus.read(database).deliveries.done == 1)
    assert "status 503" in caplog.text and "s3cret" not in caplog.text


def test_a_webhook_that_hangs_holds_nothing_else_up(database, hook, monkeypatch):
    monkeypatch.setattr(reporter, "_PAUSE_S", 0.01)
    hook.awake.clear()
    database.add_change(change("promote"))
    with Reporter(database.site, webhook=hook.url):
        wait_for(lambda: hook.posts)
        report(database, progress(graded=3))
        wait_for(lambda: SiteStatus.read(database).groups[0].timeline)
        assert SiteStatus.read(database).deliveries.done == 0
        hook.awake.set()


@pytest.mark.parametrize(
    "url", ["s3cret", "file:///s3cret", "http://", "http://h:port/s3cret", "http://h/s3cret x"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(ConfigError, match="--webhook needs a URL") as refusal:
        check_url(url)
    assert "s3cret" not in str(refusal.value)
