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
