"""Refuse a ZIP archive, such as a workbook or an Inspect log, that unpacks to a huge size."""

from collections.abc import Iterable
from pathlib import Path

from lrp.errors import InputError

ALWAYS_UNPACKED_BYTES = 64 * 2**20
MAX_EXPANSION = 200


def check_expansion(path: Path, member_sizes: Iterable[int], cure: str) -> None:
    """Raise if the members, by their declared sizes, are far larger than the archive."""
    unpacked = sum(member_sizes)
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} would unpack to {unpacked // 2**20:,} MiB, which is over the limit of "
            f"{MAX_EXPANSION} times its size. {cure}"
        )
