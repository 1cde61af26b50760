"""What each release wrote must keep opening. The archives are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lrp
from lrp.core.targets import Target
from lrp.evaluate.evidence_file import read_evidence
from lrp.outcomes.load import load_outcomes
from tests.support.ledgers import read_ledger

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def release(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def expected(release):
    return json.loads((release / "expected.json").read_text())


def test_bundles_predict_what_they_predicted_then(release):
    then = expected(release)
    for name, predictions in then["policies"].items():
        decisions = map(lrp.Policy.load(release / name).route, then["bodies"])
        now = [[(e.quality, e.out_tokens) for e in decision.estimates] for decision in decisions]
        np.testing.assert_allclose(now, predictions, rtol=1e-3, atol=1e-4, err_msg=name)


def test_evidence_can_still_be_tuned_on(release):
    summary = lrp.tune(release / "static").report["groups"]["*"]["summary"]
    assert summary["requests"] == 260
    assert summary["saving"]["value"] == pytest.approx(expected(release)["saving"], abs=0.1)


def test_notes_stored_as_text_get_their_codes(release):
    path = release / "static" / "evidence.safetensors"
    with safe_open(path, framework="numpy") as file:
        header = json.loads(file.metadata()["lrp.evidence.v1"])
    first = Target(*header["targets"][0])
    header["facts"]["data"]["notes"] = [
        f"No output_tokens for '{first}': they are inferred from cost_usd, and are right only as",
        f"The price of '{first}' is worked out from cost_usd.",
        "Near-duplicates removed: 3 requests.",
    ]
    save_file(load_file(path), path, {"lrp.evidence.v1": json.dumps(header)})
    notes = read_evidence(path.parent, header["manifests"][0]["version"]).notes
    assert [(note.code, note.targets) for note in notes] == [
        ("output_tokens_implied", (first,)),
        ("price_source", (first,)),
        ("general", ()),
    ]


def test_row_files_are_read_whole(release):
    grades = load_outcomes(release / "rows").grades
    assert grades.quality.shape == (10, 3)
    assert not np.isnan(grades.quality + grades.cost_usd).any()


def test_a_ledger_migrates_and_keeps_its_rows(release, run):
    assert run("migrate", release / "ledger.db").exit_code == 0
    for table in ("requests", "attempts"):
        assert read_ledger(release / "ledger.db", table)["cost_usd"].to_list() == [0.001] * 5
