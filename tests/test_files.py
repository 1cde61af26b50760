import os

import pytest

from lrp.core.files import staged, write_atomic


def test_a_staged_folder_replaces_its_namesake_and_spares_the_rest(tmp_path):
    write_atomic(tmp_path / "bundle" / "old", "1")
    write_atomic(tmp_path / "mine", "2")
    with staged(tmp_path) as stage:
        write_atomic(stage / "bundle" / "new", "3")
    left = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*"))
    assert left == ["bundle", "bundle/new", "mine"]


@pytest.mark.parametrize("existing", [True, False])
def test_a_failure_leaves_things_as_they_were(tmp_path, existing):
    if existing:
        write_atomic(tmp_path / "out" / "report", "old")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(RuntimeError), staged(tmp_path / "out") as stage:
        write_atomic(stage / "report", "new")
        raise RuntimeError
    assert sorted(tmp_path.rglob("*")) == before
    assert not existing or (tmp_path / "out" / "report").read_text() == "old"


def mode_of(path):
    return path.stat().st_mode & 0o777


def made(path, mode):
    write_atomic(path, "old")
    path.chmod(mode)
    return path


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o664], ids=oct)
def test_a_rewrite_keeps_the_mode(tmp_path, mode):
    write_atomic(path := made(tmp_path / "file", mode), "new")
    assert (path.read_text(), mode_of(path)) == ("new", mode)


@pytest.mark.parametrize(
    ("source", "earlier", "expected"),
    [(0o600, None, 0o600), (0o640, 0o644, 0o640), (0o644, 0o600, 0o600), (0o400, None, 0o600)],
)
def test_a_copy_is_no_more_open_than_its_source(tmp_path, source, earlier, expected):
    copy = made(tmp_path / "copy", earlier) if earlier else tmp_path / "copy"
    write_atomic(copy, "new", like=made(tmp_path / "source", source))
    assert mode_of(copy) == expected


def test_staged_files_and_folders_are_no_more_open_than_those_they_replace(tmp_path):
    files = [made(tmp_path / "lrp.yaml", 0o600), made(tmp_path / "bundle" / "model", 0o600)]
    (tmp_path / "bundle").chmod(0o700)
    with staged(tmp_path) as stage:
        for path in files:
            write_atomic(stage / path.relative_to(tmp_path), "new")
    assert [(path.read_text(), mode_of(path)) for path in files] == [("new", 0o600)] * 2
    assert mode_of(tmp_path / "bundle") == 0o700


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_a_rewrite_keeps_the_owner_and_the_group(tmp_path):
    os.chown(path := made(tmp_path / "file", 0o640), 1234, 5678)
    write_atomic(path, "new")
    with staged(tmp_path) as stage:
        write_atomic(stage / "file", "newer")
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (1234, 5678, 0o640)
