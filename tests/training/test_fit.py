import json
import random
import re

import polars as pl
import pytest

import lrp
from lrp.outcomes.load import load_outcomes
from lrp.outcomes.split import split_of
from lrp.training.corpus import choose_targets
from tests.support.workloads import PRICES, easy_and_hard, topical_prompt, write_table


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def fit(tmp_path, prices_file):
    def fitting(rows, **options):
        options = {"prices": prices_file, "synthetic": True, **options}
        return lrp.fit(pl.DataFrame(rows, infer_schema_length=None), tmp_path / "out", **options)

    return fitting


def test_a_default_fit_saves_and_keeps_quality(fitted):
    summary = fitted.report["groups"]["*"]["summary"]
    assert (summary["basis"], summary["requests"]) == ("cross_validation", 900)
    assert summary["saving"]["low"] > 0.2
    assert summary["quality_vs_anchor"]["value"] > 0.96
    assert [card.n_train for card in fitted.load().bundle.manifest.trained] == [900] * 3
    assert fitted.report["anchor"]["model"] == "strong"
    policy, dice = fitted.load(), random.Random(5)
    hard = policy.route_batch([topical_prompt(True, dice) for _ in range(50)])
    assert sum(decision.model == "strong" for decision in hard) > 30
    assert json.loads((fitted.folder / "report.json").read_text()) == fitted.report
    assert len(repr(fitted)) < 300


@pytest.fixture(scope="module")
def split(tmp_path_factory, rows, prices_file):
    """A policy that keeps a test split."""
    options = {"prices": prices_file, "synthetic": True, "test_split": True}
    return lrp.fit(pl.DataFrame(rows), tmp_path_factory.mktemp("split"), **options)


def test_the_report_counts_what_the_shipped_policy_really_decides(split, rows):
    held_out = [
        r
        for r, part in zip(rows, split_of([r["session_id"] for r in rows], 42), strict=True)
        if part == "test"
    ]
    policy = split.load()
    chosen = [r["quality"] for r in held_out if policy.route(r["prompt"]).model == r["model"]]
    result = split.report["groups"]["*"]["baselines"]["lrp"]
    assert (result["n"], result["quality_mean"]) == (
        len(chosen),
        pytest.approx(sum(chosen) / len(chosen)),
    )


def test_neither_test_grades_nor_row_order_change_the_bundle_or_its_tuning(fit, split, rows):
    parts = split_of([r["session_id"] for r in rows], 42)
    flipped = [
        r | {"quality": 1 - r["quality"], "output_tokens": 9} if part == "test" else r
        for r, part in zip(rows, parts, strict=True)
    ]
    again = fit(flipped[::-1], test_split=True)
    assert again.report["bundle_version"] == split.report["bundle_version"]
    assert again.report["config_sha256"] == split.report["config_sha256"]
    assert again.report["groups"]["*"]["baselines"] != split.report["groups"]["*"]["baselines"]


def test_prices_worked_out_from_costs_come_from_training_rows(fit):
    rows, versions = easy_and_hard(300), set()
    parts = split_of([r["session_id"] for r in rows], 42)
    for test_cost in (0.001, 0.009):
        for row, part in zip(rows, parts, strict=True):
            row["cost_usd"] = test_cost if part == "test" else len(row["model"]) / 1000
        versions.add(fit(rows, prices=None, test_split=True).report["bundle_version"])
    assert len(versions) == 1


def test_no_prompt_or_id_reaches_the_folder(fit):
    rows = easy_and_hard(300)
    for row in rows:
        row |= {name: f"{row[name]} zebrasecret" for name in ("prompt", "request_id", "session_id")}
    for path, data in contents(fit(rows).folder).items():
        assert b"zebrasecret" not in data, path


def test_a_thin_model_is_left_out_and_failures_and_unknown_prices_stay_visible(fit, tmp_path):
    rows = easy_and_hard(400)
    rows += [r | {"model": "rare"} for r in rows[:300:3]]
    for row in rows[:90:3]:
        row["status"] = "429"
    result = fit(rows, prices=write_table(tmp_path / "p.csv", [PRICES[0], PRICES[2]]))
    models = {model["model"]: model for model in result.report["data"]["models"]}
    assert (models["cheap"]["failed"], models["middle"]["unknown_cost"]) == (30, 400)
    assert any("synthetic/rare is left out" in note for note in result.report["data"]["notes"])
    assert {d.model for d in result.load().route_batch(r["prompt"] for r in rows)} <= {
        "cheap",
        "strong",
    }


def test_a_table_with_one_model_a_request_trains_and_says_how_it_was_scored(fit):
    rows, dice = easy_and_hard(2400), random.Random(0)
    report = fit([dice.choice(rows[at : at + 3]) for at in range(0, 7200, 3)], retain=0.8).report
    summary = report["groups"]["*"]["summary"]
    assert (summary["method"], summary["basis"]) == ("doubly_robust", "cross_validation")
    assert summary["saving"]["value"] > 0.1
    assert "complete_holdout" in report["advisory_gates"]


def test_useless_cheap_models_give_always_the_anchor_and_no_claim(run, tmp_path, prices_file):
    rows = easy_and_hard(300, chances={"cheap": (0.1, 0.1), "strong": (0.9, 0.9)})
    table = write_table(tmp_path / "t.csv", rows)
    flags = ["--prices", prices_file, "--retain", 0.995, "--synthetic"]
    done = run("fit", table, *flags, "--out", tmp_path / "p")
    assert (done.exit_code, "\nNo saving" in done.stdout) == (0, True)
    assert lrp.Policy.load(tmp_path / "p").route("Hello").label == "lrp:always-anchor"


def test_near_duplicates_are_removed_on_request(fit):
    rows = easy_and_hard(300)
    copies = [
        r | {"request_id": f"z{r['request_id']}", "session_id": f"z{r['session_id']}"} for r in rows
    ]
    removal = fit(rows + copies, near_dup_cosine=0.999).report["data"]["near_duplicates"]
    assert (removal["input_rows"], removal["removed_rows"]) == (600, 300)


def test_a_refit_keeps_the_operators_settings_within_reach(fit, tmp_path):
    (tmp_path / "out").mkdir()
    edited = "# Mine\ndeadline_ms: 50\ngroups:\n  shop:\n    quality_floor: 0.3\n"
    (tmp_path / "out" / "lrp.yaml").write_text(edited)
    (tmp_path / "out" / "notes.txt").write_text("keep")
    folder = fit(easy_and_hard(300)).folder
    assert ((folder / "lrp.yaml.old").read_text(), (folder / "notes.txt").read_text()) == (
        edited,
        "keep",
    )
    config = fit(easy_and_hard(300), config=folder / "lrp.yaml.old").load().config
    assert (config.deadline_ms, config.groups["shop"].quality_floor) == (50, 0.3)


def test_a_refit_keeps_an_edited_floor_and_never_buries_it_under_its_own_file(fit, tmp_path):
    free = PRICES[0] | {"input_usd_per_million": 0, "output_usd_per_million": 0}
    prices = write_table(tmp_path / "free.csv", [free, *PRICES[1:]])
    (tmp_path / "out").mkdir()
    edited = "groups: {'*': {quality_floor: 0.3}}"
    (tmp_path / "out" / "lrp.yaml").write_text(edited)
    for seed in (1, 2):
        folder = fit(easy_and_hard(260, seed), prices=prices).folder
        assert (folder / "lrp.yaml.old").read_text() == edited


def test_a_folder_that_is_only_called_bundle_is_not_replaced(fit, rows, tmp_path):
    (tmp_path / "out" / "bundle").mkdir(parents=True)
    (tmp_path / "out" / "bundle" / "app.js").write_text("mine")
    with pytest.raises(lrp.LrpError, match="not a bundle"):
        fit(rows)
    assert list(contents(tmp_path / "out").values()) == [b"mine"]


def test_cross_validation_offers_the_targets_that_ship(fit, tmp_path):
    (tmp_path / "c.yaml").write_text("groups: {'*': {min_train_rows: 250}}")
    report = fit(easy_and_hard(300), config=tmp_path / "c.yaml").report
    assert report["groups"]["*"]["summary"]["basis"] == "cross_validation"


@pytest.mark.parametrize("kind", ["a log with exploration", "a model graded on easy requests"])
def test_the_default_anchor_is_not_the_model_that_got_the_easy_requests(kind):
    chances = {"cheap": (0.9, 0.1), "strong": (0.96, 0.6)}
    rows, dice, kept = easy_and_hard(2000, chances=chances), random.Random(0), []
    for cheap, strong in zip(rows[::2], rows[1::2], strict=True):
        usual, other = (strong, cheap) if cheap["workload"] == "hard" else (cheap, strong)
        if "log" in kind:
            explored = dice.random() < 0.15
            kept.append(other | {"propensity": 0.15} if explored else usual | {"propensity": 0.85})
        else:
            kept += [strong, cheap] if usual is cheap else [strong]
    grades = load_outcomes(pl.DataFrame(kept).with_columns(cost_usd=0.01)).grades
    assert choose_targets(grades, split_of(grades.session_id, 42), None).anchor == 1


def changed(rows, **fields):
    return [rows[0] | fields, *rows[1:]]


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (
            lambda rows: [{k: v for k, v in r.items() if k != "quality"} for r in rows],
            [],
            "quality",
        ),
        (lambda rows: changed(rows, quality=7), [], "row 2"),
        (lambda rows: changed(rows, prompt="another"), [], "request_id"),
        (lambda rows: rows, ["--anchor", "stronk"], "'stronk' is not a model.*synthetic/strong"),
        (
            lambda rows: [r | {"model": r["model"] + "x"} for r in rows],
            [],
            "has no price.*--prices",
        ),
        (lambda rows: rows[::3], [], "one model only"),
        (lambda rows: rows[:150], [], "80 are needed.*100 or more"),
        (lambda rows: rows[:300], ["--floor", "0.8"], "200 are needed.*leave out --floor"),
        (lambda rows: rows, ["--exclude", "chep"], "--exclude: 'chep' is not a model"),
        (lambda rows: rows, ["--exclude", "cheap", "--exclude", "middle"], "one model only"),
        (lambda rows: rows, ["--retain-workload", "hart=0.99"], "no workload 'hart'.*hard, easy"),
        (lambda rows: rows, ["--retain-workload", "hard=99"], "hard is 99"),
        (lambda rows: rows, ["--anchor", "strong", "--anchor", "shop=x"], "'x' is not a model"),
        (lambda rows: [r | {"session_id": "one"} for r in rows], [], "1 sessions.*session_id"),
        (lambda rows: [], [], "empty"),
        (lambda rows: rows, ["--retain", "97"], "retain is 97"),
        (lambda rows: rows, ["--learner", "forest"], "shared or lightgbm"),
    ],
)
def test_bad_input_gives_one_message_and_leaves_the_policy_whole(
    run, folder, rows, prices_file, tmp_path, damage, flags, message
):
    before, table = contents(folder), write_table(tmp_path / "bad.csv", damage(rows))
    done = run("fit", table, "--prices", prices_file, "--synthetic", "--out", folder, *flags)
    assert done.exit_code == 1
    assert re.match(f"Error: .*{message}.*\n$", done.stderr)
    assert contents(folder) == before
