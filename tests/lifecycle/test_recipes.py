"""Run the commands of docs/operating.md as they are written."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

from lrp import Policy
from lrp.core.files import read_yaml
from lrp.demo.upstream import MockUpstream
from tests.support.gateway import Gateway, pair, write_config
from tests.support.ledgers import read_ledger
from tests.support.workloads import PRICES, topical_prompt, write_table

MANUAL = (Path(__file__).parents[2] / "docs" / "operating.md").read_text()
_DICE = random.Random(3)
IS_HARD = {topical_prompt(hard, _DICE): hard for hard in [True, False, False] * 100}
LIVE = list(IS_HARD)[:60]


def commands(heading):
    """Return the arguments of each command in the first shell block under a heading."""
    block = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", MANUAL, re.DOTALL)[1]
    return [shlex.split(line)[1:] for line in block.replace("\\\n", "").splitlines()]


def answer(call):
    """`cheap` gets hard requests wrong, and the judge knows right from wrong."""
    if call.model != "judge":
        return "wrong" if call.model == "cheap" and IS_HARD.get(call.prompt) else "right"
    shown = json.loads(call.prompt) if call.prompt.startswith("{") else {}
    first, second = (shown.get(name, {}).get("text") for name in ("answer_a", "answer_b"))
    winner = "TIE" if first == second else "A" if first == "right" else "B"
    return json.dumps({"winner": winner, "score": 10 * (shown.get("answer") == {"text": "right"})})


@pytest.fixture(scope="module")
def upstream():
    with MockUpstream(answer) as mock:
        yield mock


def target(model, upstream):
    price = next((row for row in PRICES if row["model"] == model), PRICES[-1])
    return price | {"provider": "synthetic", "model": model, "base_url": upstream.url}


@pytest.fixture(scope="module")
def site(tmp_path_factory, run, good, upstream):
    """A folder in which a real gateway has served, explored and captured some requests."""
    folder = tmp_path_factory.mktemp("site")
    policy = shutil.copytree(good, folder / "policy")
    config = read_yaml(policy / "lrp.yaml")
    config["groups"]["*"] |= {"explore_rate": 1.0, "exploration_projects": ["default"]}
    write_config(policy / "lrp.yaml", config)
    run("eval", policy)
    assert run("promote", policy, "--to", folder / "store").exit_code == 0
    models = [target(model, upstream) for model in ("cheap", "strong")]
    write_config(folder / "targets.yaml", {"targets": models, "judge": target("judge", upstream)})

    (gateway,) = commands("Learn from live traffic")
    arguments = [{"support": "default", "0.05": "1"}.get(word, word) for word in gateway[1:]]
    with Gateway(folder, {"model_list": pair("auto", upstream.url)}, *arguments) as proxy:
        assert {proxy.ask("auto", prompt).status for prompt in LIVE} == {200}
    return folder


def follow(heading, run):
    for command in commands(heading):
        done = run(*command)
        assert done.exit_code == 0 or (command[0] == "eval" and "Error" not in done.stderr), done


def summary_in(file):
    return json.loads(Path(file).read_text())["groups"]["*"]["summary"]


def test_an_audit_measures_the_live_policy_on_captured_requests(site, run, monkeypatch):
    monkeypatch.chdir(site)
    follow("Audit the live policy", run)
    summary = summary_in("audit.json")
    assert (summary["requests"], summary["quality_vs_anchor"]["value"]) == (len(LIVE), 1)
    assert summary["saving"]["value"] > 0.4


def test_logged_traffic_becomes_outcomes_with_their_propensities(site, run, monkeypatch):
    monkeypatch.chdir(site)
    follow("Learn from logged traffic", run)
    rows = pl.read_parquet("live.parquet")
    assert rows["request_id"].to_list() == read_ledger("ledger.db")["request_id"].to_list()
    assert set(rows["propensity"]) == {0.5}
    served = zip(LIVE, rows["model"], strict=True)
    assert list(rows["quality"]) == [not (IS_HARD[p] and model == "cheap") for p, model in served]
    assert summary_in("live.json")["method"] == "doubly_robust"


def test_the_gateways_own_ledger_feeds_the_report_and_the_checklist(site, run, monkeypatch):
    monkeypatch.chdir(site)
    (report,) = run("report", "ledger.db", "--json").lines
    assert report["saving"]["requests"] == report["requests"] == len(LIVE)
    assert 0 < report["saving"]["saving_share"] < 0.9
    (verdict,) = run("promote", "policy", "--to", "store", "--ledger", "ledger.db", "--json").lines
    states = {item["name"]: item["status"] for item in verdict["checklist"]}
    assert (states["smoke_test"], states["shadow"]) == ("ok", "not_met")


@pytest.mark.slow
def test_a_new_model_graded_on_a_plan_is_routed_to(
    run, upstream, fit_policy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_table(Path("prompts.csv"), [{"prompt": p, "expected": "right"} for p in IS_HARD])
    write_config(Path("o.yaml"), [target(model, upstream) for model in ("cheap", "strong")])
    write_config(Path("new.yaml"), [target("middle", upstream)])
    for command in (
        "collect prompts.csv --verifier exact --out rows/requests.jsonl",
        "fanout --requests rows/requests.jsonl --targets o.yaml --out rows/responses.jsonl"
        " --max-tokens 1024",
        "judge --requests rows/requests.jsonl --responses rows/responses.jsonl"
        " --out rows/judgments.jsonl",
    ):
        assert run(*command.split(), "--approved-content").exit_code == 0
    shutil.copytree(fit_policy("rows", floor=0.8), "policy")
    follow("A new model or price", run)
    hard = next(prompt for prompt, is_hard in IS_HARD.items() if is_hard)
    assert Policy.load("policy").route(hard).model == "strong"
    assert Policy.load(fit_policy("rows", floor=0.8)).route(hard).model == "middle"
