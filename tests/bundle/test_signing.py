import base64
import hashlib
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lrp.bundle.signing import check_signature, make_key, write_signature
from lrp.errors import BundleError, InputError
from tests.support.sidecar import copy_policy, version_in

MANIFEST, VERSION, CONFIG = b'{"version":"v1"}\n', "v1", "c" * 64


@pytest.fixture
def signed(tmp_path):
    make_key(tmp_path / "key", "release", tmp_path / "trust.json")
    write_signature(tmp_path, MANIFEST, VERSION, CONFIG, key=tmp_path / "key", key_id="release")
    return tmp_path


def check(folder, manifest=MANIFEST, trust="trust.json", require_signed=False):
    trust = trust and folder / trust
    found = check_signature(folder, manifest, VERSION, trust=trust, require_signed=require_signed)
    return found and found.key_id


def encode(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("long_form", [False, True], ids=["32-bytes", "64-bytes"])
def test_keys_and_signatures_have_the_format_that_other_tools_use(tmp_path, long_form):
    private = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
    public = private.public_key().public_bytes_raw()
    (tmp_path / "key").write_text(encode(bytes(range(32)) + (public if long_form else b"")))
    entry = {"key_id": "ci", "algorithm": "ed25519", "public_key_base64": encode(public)}
    store = {"schema_version": "lrp.bundle.trust.v1", "keys": [entry]}
    (tmp_path / "trust.json").write_text(json.dumps(store))

    write_signature(tmp_path, MANIFEST, VERSION, CONFIG, key=tmp_path / "key", key_id="ci")

    digest = hashlib.sha256(MANIFEST).hexdigest()
    message = f"lrp.bundle.sig.v2\ned25519\nci\nv1\n{digest}\n{CONFIG}\n".encode()
    assert json.loads((tmp_path / "manifest.sig").read_text()) == {
        "schema_version": "lrp.bundle.sig.v2",
        "algorithm": "ed25519",
        "key_id": "ci",
        "manifest_version": "v1",
        "manifest_sha256": digest,
        "config_sha256": CONFIG,
        "signature_base64": encode(private.sign(message)),
    }
    assert check(tmp_path) == "ci"


def test_a_missing_signature_fails_only_when_one_is_required(signed):
    (signed / "manifest.sig").unlink()
    assert check(signed) is None
    with pytest.raises(BundleError, match="not signed"):
        check(signed, require_signed=True)


def test_a_signature_that_cannot_be_checked_fails(signed):
    with pytest.raises(BundleError, match="Pass --trust"):
        check(signed, trust=None)


@pytest.mark.parametrize(("key_id", "cause"), [("other", "not in"), ("release", "not made by")])
def test_a_strangers_signature_fails(signed, key_id, cause):
    make_key(signed / "stranger", key_id, signed / "elsewhere.json")
    write_signature(signed, MANIFEST, VERSION, CONFIG, key=signed / "stranger", key_id=key_id)
    with pytest.raises(BundleError, match=cause):
        check(signed)


def test_a_signature_does_not_carry_over_to_another_manifest(signed):
    other = MANIFEST + b" "
    with pytest.raises(BundleError, match="another manifest"):
        check(signed, other)
    fields = json.loads((signed / "manifest.sig").read_text())
    fields["manifest_sha256"] = hashlib.sha256(other).hexdigest()
    (signed / "manifest.sig").write_text(json.dumps(fields))
    with pytest.raises(BundleError, match="not made by"):
        check(signed, other)


@pytest.mark.parametrize(
    "change",
    [
        {"config_sha256": "d" * 64},
        {"config_sha256": ""},
        {"schema_version": "lrp.bundle.sig.v1"},
        {"schema_version": "lrp.bundle.sig.v1", "config_sha256": ""},
    ],
)
def test_the_hash_of_the_configuration_cannot_be_changed_or_dropped(signed, change):
    fields = json.loads((signed / "manifest.sig").read_text())
    (signed / "manifest.sig").write_text(json.dumps(fields | change))
    with pytest.raises(BundleError, match=r"not made by|not a signature"):
        check(signed)


@pytest.mark.parametrize("name", ["manifest.sig", "trust.json"])
@pytest.mark.parametrize("text", ["", "{}", "[" * 10**5, " " * 10**6], ids=len)
def test_a_damaged_file_is_named(signed, name, text):
    (signed / name).write_text(text)
    with pytest.raises(BundleError, match=name):
        check(signed)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_still_work(signed, encoding):
    for path in (signed / "key", signed / "trust.json"):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    write_signature(signed, MANIFEST, VERSION, CONFIG, key=signed / "key", key_id="release")
    assert check(signed) == "release"


@pytest.mark.parametrize("text", ["secret!", encode(b"short"), encode(bytes(64))])
def test_a_bad_key_is_refused_and_not_quoted(signed, text):
    (signed / "key").write_text(text)
    with pytest.raises(InputError, match="not an Ed25519 key") as caught:
        write_signature(signed, MANIFEST, VERSION, CONFIG, key=signed / "key", key_id="release")
    assert text not in str(caught.value)


def test_a_key_is_private_and_never_replaced(signed):
    key = signed / "key"
    before = key.read_bytes()
    assert key.stat().st_mode & 0o777 == 0o600
    assert make_key(key, "release", signed / "second.json") is False
    assert key.read_bytes() == before
    assert check(signed, trust="second.json") == "release"


def test_a_new_key_joins_the_old_ones_but_cannot_take_their_name(signed):
    with pytest.raises(InputError, match="already has another key"):
        make_key(signed / "next", "release", signed / "trust.json")
    assert not (signed / "next").exists()
    assert make_key(signed / "next", "release-2", signed / "trust.json")
    assert check(signed) == "release"


@pytest.fixture
def release(run, policy_dir, tmp_path):
    """A policy that was signed with the commands, and the flag that trusts its key."""
    folder = copy_policy(policy_dir, tmp_path / "policy")
    key, trust = ("--key", tmp_path / "key", "--key-id", "ci"), ("--trust", tmp_path / "trust.json")
    assert run("keygen", *key, *trust).exit_code == 0
    assert run("sign-bundle", "--bundle", folder / "bundle", *key).exit_code == 0
    return folder, key, trust


@pytest.mark.parametrize("command", ["validate", "verify-bundle"])
def test_the_commands_accept_a_signed_bundle_and_catch_a_changed_byte(run, release, command):
    folder, _, trust = release
    assert run(command, folder, *trust, "--require-signed").lines == [
        {"bundle_version": version_in(folder), "signed_by": "ci"},
        {"command": command, "status": "ok"},
    ]
    with next((folder / "bundle" / "model").glob("*.*")).open("ab") as file:
        file.write(b" ")
    refused = run(command, folder, *trust)
    assert (refused.exit_code, "has changed" in refused.stderr) == (1, True)


def test_a_signed_bundle_can_be_signed_again_but_a_damaged_one_cannot(run, release):
    folder, key, _ = release
    assert run("sign-bundle", folder, *key).exit_code == 0
    (folder / "bundle" / "extra").touch()
    assert run("sign-bundle", folder, *key).exit_code == 1


def test_validate_checks_the_configuration_of_a_policy_folder(run, policy_dir, tmp_path):
    folder = copy_policy(policy_dir, tmp_path / "policy", {"groups": {"*": {"pin_tll_s": 1}}})
    assert "pin_ttl_s" in run("validate", folder).stderr
    assert run("validate", "--bundle", folder / "bundle").exit_code == 0
    assert run("validate").exit_code == 2
