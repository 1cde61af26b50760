"""What a team gets from `lrp fit`: a kind of policy, a verdict, and protected workloads."""

import json
import random
import shutil

import polars as pl
import pytest

import lrp
from lrp.lifecycle.compare import compare
from tests.support.workloads import easy_and_hard, topical_prompt, write_table

SYNTHETIC = ["real_data_and_embedding"]  # the hashed embedding keeps these tests quick


@pytest.fixture
def fit(tmp_path, prices_file):
    def fitting(rows, name="out", **options):
        options = {"prices": prices_file, "synthetic": True, "anchor": "strong", **options}
        return lrp.fit(pl.DataFrame(rows), tmp_path / name, **options)

    return fitting


@pytest.mark.parametrize(
    ("cheap", "kind", "said"),
    [
        (0.9, "single", "one model, synthetic/cheap"),
        (0.8, "mix", "fixed mix"),
        (0.0, "anchor", "alone"),
    ],
)
def test_a_hundred_requests_give_a_simple_policy_that_is_served(
    run, tmp_path, prices_file, cheap, kind, said
):
    rows = easy_and_hard(100, chances={"cheap": (cheap, cheap), "strong": (0.9, 0.9)})
    flags = ["--prices", prices_file, "--anchor", "strong", "--synthetic", "--out", tmp_path / "p"]
    done = run("fit", write_table(tmp_path / "t.csv", rows), *flags)
    assert (done.exit_code, said in done.stdout, "fold 5 of 5" in done.stderr) == (0, True, True)
    report = run("eval", tmp_path / "p", "--json").lines[0]
    group = report["groups"]["*"]
    assert (group["settings"]["kind"], report["failed_gates"]) == (kind, SYNTHETIC)
    dice = random.Random(1)
    served = lrp.Policy.load(tmp_path / "p").route_batch(
        [topical_prompt(0, dice) for _ in range(400)]
    )
    assert sum(decision.model == "cheap" for decision in served) / 400 == pytest.approx(
        group["settings"]["mix"].get("synthetic/cheap", 0), abs=0.07
    )


def test_grades_that_are_pure_noise_promise_no_gain(fit):
    """Tuning can always find a lucky model. Its luck must not reach the estimate."""
    dice, gains = random.Random(0), []
    for seed in range(3):
        rows = easy_and_hard(150, seed, {f"m{n}": (1, 1) for n in range(12)} | {"strong": (1, 1)})
        for row in rows:
            dear = row["model"] == "strong"
            row |= {"quality": 0.5 if dear else dice.randrange(2), "cost_usd": 1 if dear else 0.1}
        group = fit(rows, prices=None, retain=0.9).evaluation.groups["*"]
        luckiest = max(model.alone.quality_vs_anchor.value for model in group.models)
        gains.append((luckiest, group.summary.quality_vs_anchor.value))
    luckiest, estimated = (sum(each) / 3 for each in zip(*gains, strict=True))
    assert luckiest > 1.1 and estimated < 1.05


def test_continuous_grades_need_no_waiver(fit):
    dice = random.Random(0)
    rows = [r | {"quality": 0.7 * r["quality"] + 0.3 * dice.random()} for r in easy_and_hard(400)]
    report = fit(rows).evaluation
    assert (report.failed_gates, "target_auc_and_coverage" in report.advisory_gates) == (
        SYNTHETIC,
        True,
    )


def test_compare_uses_the_estimate_of_each_report(fit, fitted, rows):
    other = fit(rows, retain=0.9)
    result = compare(fitted.folder, other.folder)
    for side, one in (("a", fitted), ("b", other)):
        own = one.evaluation.groups["*"].baselines["lrp"]
        assert (result[side]["quality"], result[side]["cost_usd"] * 900) == pytest.approx(
            (own.quality_mean, own.cost_total_usd)
        )


def test_two_mixes_differ_only_on_the_share_that_moves(fit, tmp_path):
    first = fit(easy_and_hard(100)).folder
    folders = [shutil.copytree(first, tmp_path / name) for name in "ab"]
    for folder, share in zip(folders, (0.25, 0.5), strict=True):
        rules = {"quality_floor": 0, "mix": {"cheap": share, "strong": 1 - share}}
        (folder / "lrp.yaml").write_text(json.dumps({"groups": {"*": rules}}))
    assert compare(*folders)["different_choices"] == 25


def test_a_workloads_target_is_kept_in_the_configuration_and_recognised(run, folder, tmp_path):
    assert run("tune", folder, "--retain", 0.8, "--retain-workload", "EASY=1").exit_code == 0
    policy, dice = lrp.tune(folder).load(), random.Random(3)
    assert policy.config.groups["*"].retain_workloads == {"easy": 1}
    easy = [topical_prompt(False, dice) for _ in range(20)]
    assert {decision.model for decision in policy.route_batch(easy)} == {"strong"}
    assert policy.explain(easy[0])["recognised_workload"] == "easy"
    table = write_table(
        tmp_path / "r.csv", [{"prompt": easy[0], "workload": w} for w in ("", "hard")]
    )
    routed = run("route", folder, "--requests", table, "--json").lines
    assert [line["label"] == "lrp:protected-workload" for line in routed] == [True, False]


def test_a_workload_that_the_request_does_not_show_must_be_named(fit):
    rows = easy_and_hard(1500, chances={"cheap": (0.95, 0.1), "strong": (0.96, 0.8)})
    for number, row in enumerate(rows):
        row["workload"] = "legal" if number // 2 % 25 == 0 else "other"
        row["quality"] *= row["workload"] == "other" or row["model"] == "strong" or number % 4 == 0
    result = fit(rows)
    legal = result.evaluation.groups["*"].workloads[0]
    assert (legal.name, legal.status) == ("legal", "needs_naming")
    assert legal.quality_vs_anchor.value < 0.75 < 0.85 < legal.quality_if_named.value
    prompt, policy = topical_prompt(False, random.Random(0)), result.load()
    assert [policy.route(prompt, lrp.Call(workload=w)).model for w in ("", "legal")] == [
        "cheap",
        "strong",
    ]


def test_spellings_of_one_workload_are_judged_together(fit):
    spellings = ["Legal", "legal", "legal", "LEGAL", *["chat"] * 6]
    rows = [r | {"workload": spellings[n // 3 % 10]} for n, r in enumerate(easy_and_hard(100))]
    workloads = fit(rows).evaluation.groups["*"].workloads
    assert {workload.name: workload.n for workload in workloads} == {"legal": 40, "chat": 60}


def test_flags_that_cannot_be_met_say_why(fit):
    with pytest.raises(lrp.LrpError, match="leaves out the anchor, 'strong'"):
        fit(easy_and_hard(100), exclude=["Strong"])
    with pytest.raises(lrp.LrpError, match=r"--floor alone .* need 200 .* use --retain"):
        lrp.tune(fit(easy_and_hard(100)).folder, floor=0.7)


def test_an_excluded_model_is_in_neither_the_bundle_nor_the_report(fit):
    result = fit(easy_and_hard(220), exclude=["Middle"])
    assert [target.model for target in result.load().bundle.targets] == ["cheap", "strong"]
    assert "middle" not in str(result.report)


def test_each_group_is_tuned_and_judged_against_its_own_anchor(run, tmp_path, prices_file):
    rows = [r | {"group": "shop" if r["project"] == "web" else "code"} for r in easy_and_hard(500)]
    anchors = ["--anchor", "shop=middle", "--anchor", "code=strong"]
    flags = ["--prices", prices_file, "--synthetic", "--json", "--out", tmp_path / "p"]
    groups = run("fit", write_table(tmp_path / "t.csv", rows), *anchors, *flags).lines[0]["groups"]
    assert {name: g["anchor"]["model"] for name, g in groups.items()} == {
        "shop": "middle",
        "code": "strong",
    }
    assert groups["shop"]["n"] + groups["code"]["n"] == 500
    policy = lrp.Policy.load(tmp_path / "p")
    traces = [policy.run("", lambda target, body: "Hi", lrp.Call(group=name)) for name in groups]
    assert [(t.model, t.anchor.model) for t in traces] == [("middle",) * 2, ("strong",) * 2]


def test_one_groups_anchor_is_not_applied_to_the_others(fit):
    rows = [r | {"group": "shop" if r["project"] == "web" else "code"} for r in easy_and_hard(120)]
    alone = fit(rows, anchor={"shop": "middle"}).evaluation.groups
    assert alone["shop"].n == sum(row["group"] == "shop" for row in rows) / 3
    both = fit(rows, anchor={"shop": "cheap"}, group="code").evaluation.groups
    assert (both["shop"].anchor.model, both["code"].anchor.model) == ("cheap", "strong")
    with pytest.raises(lrp.LrpError, match=r"no group 'shp'\. Name one of: shop, code"):
        fit(rows, anchor={"shp": "middle", "*": "strong"})


def test_a_refit_from_a_configuration_forgets_its_mix(fit):
    alike = {"cheap": (0.9, 0.9), "middle": (0.9, 0.9), "strong": (0.9, 0.9)}
    first = fit(easy_and_hard(120, chances=alike))
    again = fit(
        easy_and_hard(120, chances=alike),
        "again",
        exclude=["cheap"],
        config=first.folder / "lrp.yaml",
    )
    assert again.load().config.groups["*"].mix == {"synthetic/middle": 1}
