import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrp import Call, Label, Policy
from lrp.dialects.request import read_request
from lrp.model.predictions import Prediction
from lrp.policy.config import Config
from tests.support.workloads import long_prompt, short_prompt, topical_prompt, write_table

PROMPTS = [make(random.Random(seed)) for seed in range(10) for make in (short_prompt, long_prompt)]


@pytest.fixture(scope="module")
def policy(policy_dir):
    return Policy.load(policy_dir)


def test_short_goes_to_the_cheap_model_and_long_to_the_strong_one(policy):
    decisions = [policy.route(prompt) for prompt in PROMPTS]
    assert [decision.model for decision in decisions] == ["cheap", "strong"] * 10
    assert {decision.label for decision in decisions} == {"lrp:cheapest-above-floor"}
    assert decisions[0].fallbacks == [("synthetic", "strong")]


def test_a_batch_and_many_threads_decide_like_single_calls(policy):
    bodies = [*PROMPTS, {"messages": []}]
    single = [policy.route(body) for body in bodies]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(policy.route, bodies * 10)) == single * 10
    for one, batched in zip(single, policy.route_batch(bodies), strict=True):
        assert (batched.index, batched.label) == (one.index, one.label)
        qualities = [estimate.quality for estimate in one.estimates]
        assert [e.quality for e in batched.estimates] == pytest.approx(qualities, abs=1e-4)


def test_explain_agrees_with_route_and_writes_no_pin(policy_dir):
    config = Config.parse({"groups": {"*": {"pin_ttl_s": 60, "unfamiliar": "route"}}})
    policy, call = Policy.load(policy_dir, config=config), Call(conversation_key="k")
    policy.explain(short_prompt(), call)
    why, decision = policy.explain(long_prompt(), call), policy.route(long_prompt(), call)
    assert (why["targetIndex"], why["classLabel"]) == (decision.index, "lrp:cheapest-above-floor")
    for shown, estimate in zip(why["targets"], decision.estimates, strict=True):
        assert (shown["quality"], shown["est_cost"]) == (estimate.quality, estimate.est_cost)
        assert shown["margin_to_floor"] == estimate.quality - 0.8
    assert why["targets"][1]["feature_importances"]
    assert policy.explain(short_prompt(), call)["pinned"]


def test_a_failing_model_falls_back_without_logging_the_prompt(policy_dir, monkeypatch, caplog):
    policy = Policy.load(policy_dir)

    def fail(request):
        raise RuntimeError(request.view)

    monkeypatch.setattr(policy.bundle.featurizer, "one", fail)
    decision = policy.route("my secret")
    assert (decision.model, decision.label) == ("strong", Label.EMBEDDING_FALLBACK)
    assert "RuntimeError" in caplog.text
    assert "secret" not in caplog.text


def test_drift_puts_a_group_on_the_anchor_until_traffic_recovers(policy_dir):
    rules = {"auto_shadow_on_drift": True, "unfamiliar": "route"}
    policy, dice = (
        Policy.load(policy_dir, config=Config.parse({"groups": {"*": rules}})),
        random.Random(1),
    )
    policy.route_batch(topical_prompt(True, dice) for _ in range(400))
    drifted = policy.route(short_prompt())
    assert (drifted.model, drifted.label) == ("strong", Label.DRIFT_SHADOW)
    policy.route_batch(make(dice) for _ in range(600) for make in (short_prompt, long_prompt))
    assert policy.route(short_prompt()).model == "cheap"


def test_routing_imports_no_training_plotting_or_gateway_library(policy_dir):
    script = "import sys, lrp; lrp.Policy.load(sys.argv[1]).route('Hi'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, policy_dir], text=True).split()
    heavy = {"scipy", "sklearn", "lightgbm", "matplotlib", "polars", "litellm", "huggingface_hub"}
    assert "numpy" in loaded
    assert not heavy & set(loaded)


def test_the_command_prints_a_line_a_request_in_order(run, policy_dir, tmp_path):
    rows = [{"request_id": name, "prompt": text} for name, text in zip("ba", PROMPTS, strict=False)]
    done = run("route", policy_dir, "--requests", write_table(tmp_path / "r.csv", rows), "--json")
    assert [(line["request_id"], line["model"]) for line in done.lines] == [
        ("b", "cheap"),
        ("a", "strong"),
    ]
    assert set(done.lines[0]["targets"][0]) >= {"model", "quality", "out_tokens", "est_cost"}


def test_the_command_explains_in_words(run, policy_dir):
    shown = run("route", policy_dir, "--prompt", short_prompt(), "--explain").stdout
    assert shown.startswith(
        "synthetic/cheap  (lrp:cheapest-above-floor)\nIt is the cheapest target"
    )
    assert "to floor" in shown


def test_the_command_names_a_folder_that_is_no_policy(run, tmp_path):
    done = run("route", tmp_path / "nope", "--prompt", "Hi")
    assert (done.exit_code, "nope does not exist" in done.stderr) == (1, True)
    assert run("route", tmp_path).exit_code == 2


@pytest.mark.parametrize(
    ("name", "index", "label"),
    [
        ("01-short-chat", 0, "cheapest-above-floor"),
        ("07-image", 0, "image-passthrough"),
        ("08-no-request-content", 0, "no-request-content"),
        ("09-unknown-price", 1, "cheapest-above-floor"),
        ("10-unknown-targets", 0, "no-known-target"),
    ],
)
def test_the_sample_payloads_get_their_answers(policy, shared, name, index, label):
    body = json.loads((shared / "contract" / "payloads" / f"{name}.json").read_text())
    decision = policy.route(body)
    assert (decision.index, decision.label) == (index, f"lrp:{label}")


@pytest.mark.parametrize("name", [["synthetic", "strong"], "strong", "synthetic/strong"])
def test_a_target_is_found_however_the_configuration_spells_it(policy_dir, name, caplog):
    groups = {
        "free": {"zero_price_targets": [name]},
        "unsure": {"uncertainty_abstention": True, "abstention_anchor": name},
    }
    policy = Policy.load(policy_dir, config=Config.parse({"groups": groups}), live=False)
    assert policy.route(short_prompt(), Call(group="free")).model == "strong"
    request = read_request(long_prompt())
    unsure = Prediction(
        [0.0 if t.model == "cheap" else 1.0 for t in policy.bundle.targets],
        [9.0] * 2,
        [0.5] * 2,
        0,
        0,
    )
    assert (
        policy.router.policy_of("*").decider.decide(request, Call(group="unsure"), unsure).model
        == "strong"
    )
    assert not caplog.records


def test_a_misspelt_target_is_warned_of_at_the_start(policy_dir, caplog):
    rules = {
        "abstention_anchor": "stronk",
        "latency_evidence": {"synthetic/cheap": 5, "x/cheap": 5},
    }
    Policy.load(policy_dir, config=Config.parse({"groups": {"chat": rules}}), live=False)
    assert caplog.messages == [
        "groups.chat.abstention_anchor: the bundle has no 'stronk'.",
        "groups.chat.latency_evidence: the bundle has no 'x/cheap'.",
    ]
