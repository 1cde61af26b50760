"""What `fit`, `tune` and the stages write, and how each file is known to be ours."""

from collections.abc import Sequence
from pathlib import Path

from lrp.bundle.store import foreign_files, in_bundle
from lrp.core.outputs import check_output
from lrp.errors import InputError
from lrp.evaluate.evidence_file import EVIDENCE_FILE
from lrp.policy.release import in_store, store_of
from lrp.policy.source import BUNDLE_FOLDER, CONFIG_FILE
from lrp.training.folder import REPORT_JSON, TRAINING_LOG

NEAR_DUPLICATES_MARK = rb'"sensitivity_removed":'
TRAINING_LOG_MARK = rb'(?s)"bundle_version":.*"split_counts":'
_EVIDENCE_MARK = rb'"lrp\.evidence\.v'
_REPORT_MARK = rb'"lrp\.eval\.v'
_SIBLING_MARKS = {
    ".html": rb"content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\"",
    ".md": rb"\A# Routing policy report",
    ".svg": rb'\A<svg role="img" aria-label="Cost against quality',
}


def check_fit(folder: Path, reads: Sequence[object] = ()) -> None:
    """Refuse a place where a new policy must not be written."""
    check_tune(folder, reads)
    check_output(folder / TRAINING_LOG, reads, mark=TRAINING_LOG_MARK, named=False)
    bundle = folder / BUNDLE_FOLDER
    if foreign := foreign_files(bundle):
        raise InputError(
            f"{foreign[0]} is not a bundle's file, and would be replaced. Move it, or name another "
            "folder for the policy."
        )
    check_output(bundle, reads)


def check_tune(folder: Path, reads: Sequence[object]) -> None:
    """Refuse a folder whose configuration, evidence and report must not be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the policy.")
    if in_store(folder):
        raise InputError(
            f"{folder} is a store or one of its releases, which never change. Work in another "
            "folder, then `lrp promote` it."
        )
    # Whatever is in it is ours to replace: `tune` edits it, and `fit` keeps a copy.
    check_output(folder / CONFIG_FILE, reads, mark=b"", named=False)
    check_output(folder / EVIDENCE_FILE, reads, mark=_EVIDENCE_MARK, named=False)
    check_report(folder / REPORT_JSON, reads)


def check_report(path: Path, reads: Sequence[object], *, out: Path | None = None) -> None:
    """Check a JSON report and its page; with the user's `out`, also the Markdown and the plot."""
    if store_of(path.parent) or in_bundle(path):
        raise InputError(
            f"{path} is in a release or a bundle, which never change. Write elsewhere."
        )
    suffixes = _SIBLING_MARKS if out else [".html"]
    marks = {path: _REPORT_MARK} | {path.with_suffix(s): _SIBLING_MARKS[s] for s in suffixes}
    for file, mark in marks.items():
        check_output(file, reads, mark=mark, named=file == out)
