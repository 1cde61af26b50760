import json

import polars as pl
import pytest

import lrp
from lrp.outcomes.rows import (
    JudgmentRow,
    Pricing,
    RequestRow,
    ResponseRow,
    TargetRef,
    Usage,
    write_rows,
)
from tests.support.workloads import PRICES, easy_and_hard


@pytest.fixture(scope="module")
def files(tmp_path_factory, run):
    folder, rows = tmp_path_factory.mktemp("stages"), easy_and_hard(400)
    rates = {price["model"]: price["input_usd_per_million"] for price in PRICES}
    requests, responses, judgments = {}, [], []
    for row in rows:
        key = {"request_id": row["request_id"], "source": "synthetic"}
        messages = [{"role": "user", "content": row["prompt"]}]
        requests[row["request_id"]] = RequestRow(**key, messages=messages, group="shop")
        key["target"] = TargetRef("synthetic", row["model"])
        usage, pricing = Usage(row["input_tokens"], 40), Pricing(*[rates[row["model"]]] * 2)
        cost = pricing.price.bill(usage)
        responses.append(
            ResponseRow(**key, status="ok", usage=usage, pricing=pricing, cost_usd=cost)
        )
        judgments.append(JudgmentRow(**key, method="verifier:exact:v1", quality=row["quality"]))
    for name, made in (
        ("requests", requests.values()),
        ("responses", responses),
        ("judgments", judgments),
    ):
        write_rows(folder / f"{name}.jsonl", made)
    features = folder / "features.parquet"
    done = run(
        "featurize", "--requests", folder / "requests.jsonl", "--out", features, "--synthetic"
    )
    assert done.lines == [{"command": "featurize", "status": "ok"}]
    graded = ["--judgments", folder / "judgments.jsonl", "--responses", folder / "responses.jsonl"]
    return folder, ["--features", features, *graded]


def test_the_stages_give_the_bundle_and_the_results_that_fit_gives(run, files, tmp_path):
    folder, inputs = files
    whole = lrp.fit(
        folder, tmp_path / "whole", synthetic=True, floor=0.6, group="shop", test_split=True
    )
    trained = run("train", *inputs, "--out", tmp_path / "b", "--anchor", "strong", "--synthetic")
    version = whole.report["bundle_version"]
    assert trained.lines == [{"bundle_version": version}, {"command": "train", "status": "ok"}]

    flags = ["--bundle", tmp_path / "b" / version, "--config", whole.folder / "lrp.yaml"]
    done = run("eval", *inputs, *flags, "--out", tmp_path / "eval.json")
    assert (done.exit_code, done.lines) == (1, [{"command": "eval", "status": "gates_failed"}])
    staged = json.loads((tmp_path / "eval.json").read_text())["groups"]["shop"]
    for part in ("targets", "floor_sweep", "labels"):
        assert staged[part] == whole.report["groups"]["shop"][part]
    assert (tmp_path / "eval.svg").read_text().startswith("<svg")
    assert "| oracle |" in (tmp_path / "eval.md").read_text()
    assert (
        run("eval", *inputs, *flags, "--out", tmp_path / "eval.json", "--synthetic").exit_code == 0
    )


def test_the_features_file_names_each_request_and_its_split(files):
    table = pl.read_parquet(files[0] / "features.parquet")
    assert {"request_id", "session_key", "group", "emb_000", "estimatedTokens"} <= set(
        table.columns
    )
    assert set(table["split"]) == {"train", "valid", "test"}


def test_training_refuses_features_of_another_embedding(run, files, tmp_path):
    table = pl.read_parquet(files[0] / "features.parquet")
    table.with_columns(embedding_fingerprint=pl.lit("other")).write_parquet(tmp_path / "f.parquet")
    inputs = [*files[1], "--features", tmp_path / "f.parquet"]
    done = run("train", *inputs, "--out", tmp_path / "b", "--synthetic")
    assert (done.exit_code, "another embedding (synthetic)" in done.stderr) == (1, True)
    assert not (tmp_path / "b").exists()
