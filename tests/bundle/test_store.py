import json
import random
import shutil

import pytest

from lrp.bundle.manifest import canonical_json, version_of
from lrp.bundle.store import load_bundle, verify_files
from lrp.errors import BundleError


@pytest.fixture
def bundle(policy_dir, tmp_path):
    return shutil.copytree(policy_dir / "bundle", tmp_path / "bundle")


def rewrite_manifest(bundle, change):
    fields = json.loads((bundle / "manifest.json").read_bytes())
    change(fields)
    fields["version"] = version_of(fields)
    (bundle / "manifest.json").write_bytes(canonical_json(fields))


def test_any_changed_byte_is_caught(bundle):
    dice = random.Random(0)
    for path in (p for p in bundle.rglob("*") if p.is_file()):
        good = path.read_bytes()
        places = [0, len(good) - 1, *(dice.randrange(len(good)) for _ in range(20))]
        changed = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in places]
        for data in (*changed, good + b" ", good[:-1]):
            path.write_bytes(data)
            with pytest.raises(BundleError, match="has changed"):
                verify_files(bundle)
        path.write_bytes(good)
    verify_files(bundle)


def test_an_added_missing_or_linked_file_is_refused(bundle, tmp_path):
    (bundle / "extra").write_text("x")
    with pytest.raises(BundleError, match="'extra' is not part"):
        load_bundle(bundle)
    (bundle / "extra").unlink()
    path = next((bundle / "model").iterdir())
    path.rename(tmp_path / "outside")
    with pytest.raises(BundleError, match="is missing"):
        load_bundle(bundle)
    path.symlink_to(tmp_path / "outside")
    with pytest.raises(BundleError, match="is a link"):
        load_bundle(bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["files"].update({"../outside": "0" * 64}), "outside the bundle"),
        (lambda m: m.update(feature_version=999), "features of version 999"),
        (lambda m: m["feature_names"].reverse(), "not the manifest's"),
        (lambda m: m.update(schema_version="lrp.bundle.v9"), "Upgrade lrp"),
        (lambda m: m.update(anchor=["no", "body"]), "anchor"),
        (lambda m: m.pop("targets"), "not written by lrp"),
    ],
)
def test_a_consistent_manifest_that_lies_is_refused(bundle, change, message):
    rewrite_manifest(bundle, change)
    with pytest.raises(BundleError, match=message):
        load_bundle(bundle)
