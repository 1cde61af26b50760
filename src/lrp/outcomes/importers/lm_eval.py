"""Read the samples that lm-evaluation-harness writes with `--log_samples`."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.outcomes.bodies import digest
from lrp.outcomes.formats.text import json_values
from lrp.outcomes.importers.shapes import shaped

FILES = "samples_*.jsonl"
_NAME = re.compile(r"samples_(?P<task>.+?)(?:_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+))?")


class _HarnessSample(msgspec.Struct):
    doc_id: int | str
    arguments: dict[str, Object] | list[list[Any]]
    doc: Any = None
    filter: str = ""
    metrics: list[str] = []


def is_sample(value: Any) -> bool:
    """Say whether a JSON value is one line of a samples file."""
    return isinstance(value, dict) and {"doc_id", "arguments", "resps"} <= value.keys()


def request_of(arguments: Any) -> tuple[Any, Object | None]:
    """Return a sample's prompt, as text or messages, and the settings of its generation.

    The settings are None where the model wrote nothing, but scored given continuations.
    """
    first, *_ = *_items(arguments), None
    prompt, settings, *_ = *_items(first), None, None
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str):
        prompt = prompt[0]  # the messages for a chat API, as JSON
    return prompt, settings if isinstance(settings, dict) else None


def _items(value: Any) -> list[Any]:
    """Newer versions write a list as an object with numbered keys."""
    items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
    return items if isinstance(items, list) else []


def read_samples(samples: Iterable[Any], path: Path) -> list[Object]:
    """Return a row of an outcome table for each sample, graded by the task's first filter."""
    named = _NAME.fullmatch(path.stem)
    model, task = (_model(path, named["time"]), named["task"]) if named else (path.stem, None)
    rows: list[Object] = []
    scores: list[Object] = []
    first_filter = None
    for number, value in enumerate(samples, 1):
        sample = shaped(value, _HarnessSample, f"{path}, sample {number}", "lm-eval")
        first_filter = sample.filter if first_filter is None else first_filter
        if sample.filter == first_filter:
            # Older versions do not list their metrics.
            names = sample.metrics or [name for name in value if name not in ("doc_id", "target")]
            scores.append({n: value[n] for n in names if isinstance(value.get(n), int | float)})
            rows.append(
                {
                    "session_id": sample.doc and digest(json.dumps(sample.doc, sort_keys=True)),
                    "workload": task,
                    "prompt": request_of(sample.arguments)[0],
                    "model": model,
                }
            )
    metric = _metric(scores, path)
    graded = zip(rows, scores, strict=True)
    return [
        row | {"quality": own.get(metric), "method": f"lm-eval:{metric}"} for row, own in graded
    ]


def _model(path: Path, time: str | None) -> str:
    """A sample does not name its model. The run's results do, and so does its folder."""
    results = path.with_name(f"results_{time}.json")
    if results.is_file():
        _, document, _ = next(json_values(results), (0, None, 0))
        if isinstance(document, dict) and isinstance(name := document.get("model_name"), str):
            return name
    return path.resolve().parent.name.replace("__", "/")


def _metric(scores: list[Object], path: Path) -> str:
    """Return the first metric that is a grade throughout. A sample that lacks it is no evidence."""
    for name in max(scores, key=len):
        known = [own[name] for own in scores if not math.isnan(own.get(name, math.nan))]
        if known and 0 <= min(known) <= max(known) <= 1:
            return name
    raise InputError(
        f"{path} has no score from 0 to 1, such as exact_match or acc. Use a task that grades "
        "each answer, or move this file out of the folder."
    )
