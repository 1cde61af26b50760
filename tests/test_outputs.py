"""No command replaces a file that it reads, or one that nobody named and lrp did not write."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from lrp.outcomes.rows import RequestRow, write_rows
from tests.support.workloads import short_and_long

FIT = "fit results.json --synthetic --prices prices.csv --floor 0.8 --ensemble-size 1"
FEATURIZE = "featurize --synthetic --requests requests.jsonl"
TRAIN = "train --synthetic --features f --judgments j --responses r"
JOIN = "join --capture requests.jsonl --grades prices.csv"


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch, policy_dir, prices_file):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(policy_dir, "policy")
    shutil.copy(prices_file, "prices.csv")
    Path("results.json").write_text(json.dumps(short_and_long()))
    messages = [{"role": "user", "content": "Hello"}]
    row = RequestRow(request_id="1", source="synthetic", messages=messages)
    write_rows(Path("requests.jsonl"), [row])
    Path("soft.jsonl").symlink_to("requests.jsonl")
    Path("hard.jsonl").hardlink_to("requests.jsonl")
    Path("here").symlink_to(".")


@pytest.fixture
def lrp(run):
    return lambda command: run(*shlex.split(command))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mine(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")


@pytest.mark.parametrize(
    ("command", "own_file"),
    [
        ("eval policy --outcomes results.json --out results.html", None),
        ("eval policy --outcomes results.json --out here/results.md", None),
        ("eval policy --outcomes audit --out audit/results.json", "audit/results.json"),
        ("eval policy --config my.json --out my.svg", "my.json"),
        ("eval policy --trust trust.json --out trust.html", "trust.json"),
        ("eval policy --out policy/lrp.yaml", None),
        ("eval policy/bundle --out policy/lrp.yaml", None),
        ("eval policy --out policy/training.json", None),
        ("eval policy --out notes.json", "notes.md"),
        ("eval policy --out notes.json", "notes.svg"),
        ("eval policy --out notes.json", "notes.html"),
        ("eval policy --out notes.html", "notes.json"),
        ("eval policy --out site", "site/report.html"),
        ("eval policy", "policy/report.html"),
        ("tune policy", "policy/report.json"),
        ("tune policy --prices policy/report.json", None),
        ("fit out/report.json --out out", "out/report.json"),
        (f"{FIT} --out out", "out/report.html"),
        (f"{FIT} --out out", "out/training.json"),
        (f"{FIT} --out out", "out/evidence.safetensors"),
        (f"{FIT} --out out", "out/bundle/model/weights.pt"),
        (f"{FIT} --out out", "out/bundle/manifest.json"),
        (f"{FIT} --out policy", "policy/bundle/notes.txt"),
        ("fit results.json --embedding-model policy/bundle/embed --out policy", None),
        (f"{FEATURIZE} --out requests.jsonl", None),
        (f"{FEATURIZE} --out policy/../soft.jsonl", None),
        (f"{FEATURIZE} --out hard.jsonl", None),
        (f"{FEATURIZE} --out f --near-dup-cosine 0.9", "f.near_dup.json"),
        (f"{TRAIN} --out bundles", "bundles.training.json"),
        ("collect requests.jsonl --out hard.jsonl", None),
        ("fanout --requests soft.jsonl --targets t.yaml --out requests.jsonl", "t.yaml"),
        ("judge --requests requests.jsonl --responses r --out j --audit-queue here/j", None),
        ("plan policy --requests requests.jsonl --out hard.jsonl", None),
        ("plan policy --requests requests.jsonl --out policy/lrp.yaml", None),
        (f"{JOIN} --ledger ledger.db --out here/prices.csv", None),
        (f"{JOIN} --ledger sqlite:///ledger.csv --out ledger.csv", "ledger.csv"),
        ("report ledger.html --html here/ledger.html", "ledger.html"),
        ("keygen --key key --key-id a --trust here/key", None),
    ],
)
def test_it_is_refused_and_nothing_changes(lrp, command, own_file):
    if own_file:
        mine(own_file)
    before = contents()
    done = lrp(command)
    assert (done.exit_code, "would be replaced" in done.stderr) == (1, True), done.stderr
    assert contents() == before


def test_nothing_is_written_into_a_bundle(lrp):
    assert "never change" in lrp("eval policy --out policy/bundle/eval.json").stderr


@pytest.mark.parametrize(
    "command",
    [
        "eval policy --synthetic",
        "eval policy --synthetic --out policy",
        "eval policy --synthetic --out named.json",
        f"{FEATURIZE} --out named.json --near-dup-cosine 0.9",
        "plan policy --requests requests.jsonl --out policy/plan.jsonl",
        "collect rows --out rows/collected.jsonl",
    ],
)
def test_what_was_named_or_is_ours_is_replaced(lrp, command):
    Path("rows").mkdir()
    shutil.copy("requests.jsonl", "rows")
    mine("named.json")
    assert [lrp(command).exit_code for _ in range(2)] == [0, 0]


def test_a_new_fit_replaces_a_damaged_bundle_and_no_earlier_configuration(lrp):
    config = Path("policy/lrp.yaml")
    mine("policy/lrp.yaml.old")
    Path("policy/bundle/manifest.json").write_text("{")
    config.write_text(commented := f"{config.read_text()}# Agreed with legal.\n")
    config.chmod(0o600)
    assert lrp(f"{FIT} --out policy").exit_code == 0
    assert Path("policy/lrp.yaml.old").read_text() == "mine"
    assert Path("policy/lrp.yaml.old.2").read_text() == commented
    assert lrp(f"{FIT} --config policy/lrp.yaml --out next").exit_code == 0
    for name in ("policy/lrp.yaml", "policy/lrp.yaml.old.2", "next/lrp.yaml"):
        assert Path(name).stat().st_mode & 0o777 == 0o600
