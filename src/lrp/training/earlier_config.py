"""Keep the `lrp.yaml` that a new fit replaces, if the operator had put anything into it."""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from lrp.core.files import read_text, write_atomic
from lrp.core.notes import Note
from lrp.errors import LrpError
from lrp.evaluate.tuning import UNTUNED
from lrp.policy.config import load_config
from lrp.policy.source import CONFIG_FILE

_TUNED: Any = {"groups": {"__all__": set(UNTUNED)}}
_COMMENT = re.compile(r"(?m)(?:^|\s)#(?! Written by `lrp fit`)(.*\S)")


def keep_earlier_config(out: Path, stage: Path) -> list[Note]:
    """Stage a copy of the configuration in `out`, unless the staged one only has other tuning."""
    path = out / CONFIG_FILE
    if not path.is_file() or _loses_nothing(path, stage / CONFIG_FILE):
        return []
    data = path.read_bytes()
    names = (f"{CONFIG_FILE}.old{f'.{n}' * (n > 1)}" for n in itertools.count(1))
    name = next(name for name in names if _is_free_for(out / name, data))
    write_atomic(stage / name, data, like=path)
    return [
        Note(
            f"The earlier {CONFIG_FILE} had other settings or comments, and is kept as {name}. "
            "To carry them over, fit with --config."
        )
    ]


def _loses_nothing(old: Path, new: Path) -> bool:
    with suppress(LrpError):
        keys = [load_config(path).model_dump(exclude=_TUNED) for path in (old, new)]
        comments = [set(_COMMENT.findall(read_text(path))) for path in (old, new)]
        return keys[0] == keys[1] and comments[0] <= comments[1]
    return False


def _is_free_for(path: Path, data: bytes) -> bool:
    return not os.path.lexists(path) or (path.is_file() and path.read_bytes() == data)
