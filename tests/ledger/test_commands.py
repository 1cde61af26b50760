import pytest

from lrp.core.targets import Target
from tests.support.entries import CHEAP, START, STRONG, entry, write_ledger

MARKUP = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture
def ledger(tmp_path):
    shadow = {"mode": "shadow", "served": STRONG, "recommended": CHEAP}
    days = [entry(n, started_at=START + n * 86_400, **shadow) for n in (1, 2)]
    odd = entry(3, project=MARKUP, label=MARKUP, recommended=Target("", MARKUP), cost_usd=None)
    return write_ledger(tmp_path / "ledger.db", [entry(0), *days, odd])


def test_the_terminal_and_the_page_say_what_is_an_estimate(run, ledger, tmp_path):
    done = run("report", f"sqlite:///{ledger}", "--html", page := tmp_path / "spend.html")
    for text in (" ".join(done.stdout.split()), page.read_text()):
        assert "$0.0210 spent on 4 requests" in text
        assert "An estimated $0.009000 saved (90.0%)" in text
        assert "Projected to a month of 30 days: $0.5400 saving" in text
        assert "Shadow shows nothing about quality" in text
        assert "The cost of 1 request is unknown" in text


def test_a_stored_name_stays_text(run, ledger, tmp_path):
    done = run("report", ledger, "--html", page := tmp_path / "spend.html")
    assert "\x1b" not in done.stdout
    assert "<script" not in page.read_text() and "&lt;script&gt;" in page.read_text()


def test_the_page_cannot_replace_the_ledger(run, ledger):
    assert "would be replaced" in run("report", ledger, "--out", ledger).stderr
    assert "End it in .html" in run("report", ledger, "--out", f"{ledger}.copy").stderr
    assert run("report", ledger, "--json").lines[0]["requests"] == 4


def test_a_new_ledger_is_migrated_once_and_reports_no_requests(run, tmp_path, monkeypatch):
    monkeypatch.setenv("LRP_LEDGER", str(tmp_path / "new.db"))
    first, second = (run("migrate", "--json").lines[0] for _ in range(2))
    assert (first["before"], second["before"]) == (None, first["after"])
    done = run("report", "--html", tmp_path / "spend.html")
    assert (done.exit_code, done.stdout) == (0, "The ledger has no requests in this period.\n")
