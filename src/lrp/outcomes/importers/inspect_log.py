"""Read Inspect's logs, in their `.eval` and `.json` forms."""

import math
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from backports import zstd
from backports.zstd import zipfile  # Inspect compresses with Zstandard, which zipfile lacks

from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.outcomes.formats.archives import check_expansion
from lrp.outcomes.formats.text import parse_json
from lrp.outcomes.importers.shapes import effort_in, shaped

MAX_SAMPLE_BYTES = 128 * 2**20
_MAX_REUSE = 16  # how many times over a request may hold its sample's attachments
_VERDICTS = {
    "c": 1.0,
    "p": 0.5,
    "i": 0.0,
    "n": 0.0,
    "yes": 1.0,
    "no": 0.0,
    "true": 1.0,
    "false": 0.0,
}


class _InspectUsage(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_cache_read: int | None = None
    input_tokens_cache_write: int | None = None
    reasoning_tokens: int | None = None
    total_cost: float | None = None


class _InspectOutput(msgspec.Struct):
    usage: _InspectUsage | None = None
    time: float | None = None


class _InspectCall(msgspec.Struct):
    output: _InspectOutput
    tools: list[Object] = []


class _InspectScore(msgspec.Struct):
    value: Any


class _InspectSample(msgspec.Struct):
    id: int | str
    input: str | list[Object]
    messages: list[Object] = []
    scores: dict[str, _InspectScore] | None = None
    error: Any = None
    events: list[Object] = []
    model_usage: dict[str, _InspectUsage] = {}
    attachments: dict[str, str] = {}


class _InspectEval(msgspec.Struct):
    task: str
    model: str
    model_generate_config: Object = {}


class _InspectPlan(msgspec.Struct):
    config: Object = {}


class _InspectHeadline(msgspec.Struct):
    scorer: str | None = None
    score: str | None = None


class _InspectResults(msgspec.Struct):
    headline: _InspectHeadline | None = None


class _InspectLog(msgspec.Struct):
    eval: _InspectEval
    plan: _InspectPlan | None = None
    results: _InspectResults | None = None


def is_log(document: Object) -> bool:
    """Say whether a JSON document is an Inspect log."""
    return isinstance(document.get("eval"), dict) and "plan" in document


def read_json_log(document: Object, path: Path) -> list[Object]:
    """Return a row of an outcome table for each sample and epoch."""
    return _rows(document, shaped(document.get("samples") or [], list, str(path), "Inspect"), path)


def read_eval_log(path: Path) -> list[Object]:
    """Return what `read_json_log` does, holding one sample in memory at a time."""
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = [member.file_size for member in archive.infolist()]
            check_expansion(path, sizes, "If it is sound, use `inspect log convert --to json`.")
            names = sorted(set(archive.namelist()))
            # A run that was cut off has no header yet.
            header = "header.json" if "header.json" in names else "_journal/start.json"
            samples = [name for name in names if name.startswith("samples/") and name[-1] != "/"]
            members = _members(archive, [header, *samples], path)
            return _rows(next(members), members, path)
    except (zipfile.BadZipFile, zstd.ZstdError, zlib.error, KeyError, EOFError, RuntimeError):
        raise InputError(
            f"{path} is not a whole Inspect log. Copy it again, or move it out of the folder."
        ) from None


def _members(archive: zipfile.ZipFile, names: list[str], path: Path) -> Iterator[Any]:
    for name in names:
        if archive.getinfo(name).file_size > MAX_SAMPLE_BYTES:
            raise InputError(f"{path} has a sample of over 128 MiB. Log it without its images.")
        with archive.open(name) as member:
            # In small pieces, since each is unpacked whole before the declared size is checked.
            yield parse_json(b"".join(iter(partial(member.read, 4096), b"")), path)


def _rows(header: Any, samples: Iterable[Any], path: Path) -> list[Object]:
    log = shaped(header, _InspectLog, str(path), "Inspect")
    places = ((sample, f"{path}, sample {number}") for number, sample in enumerate(samples, 1))
    rows = [
        _row(log, shaped(sample, _InspectSample, place, "Inspect"), place)
        for sample, place in places
    ]
    if not rows and "plan" in header and header.get("status") == "success":
        raise InputError(f"{path} holds no samples. Run Inspect without --no-log-samples.")
    return rows


def _row(log: _InspectLog, sample: _InspectSample, place: str) -> Object:
    provider, _, model = log.eval.model.partition("/")
    # What follows the start of scoring is the grader's, even where the grader is the same model.
    solving = takewhile(lambda event: event.get("type") not in ("scorers", "scorer"), sample.events)
    calls = [
        shaped(event, _InspectCall, place, "Inspect")
        for event in solving
        if event.get("event") == "model" and event.get("model") == log.eval.model
    ]
    # The sample's own total leaves out calls that Inspect answered from its cache.
    usages = [call.output.usage for call in calls if call.output.usage]
    if not usages and log.eval.model in sample.model_usage:
        usages = [sample.model_usage[log.eval.model]]
    times = [call.output.time for call in calls if call.output.time]
    quality, scorer = _quality(log, sample, place)
    asked = {"messages": _first_request(sample), "tools": calls[0].tools if calls else None}
    settings = log.eval.model_generate_config | (log.plan.config if log.plan else {})
    return {
        "session_id": f"{log.eval.task}/{sample.id}",
        "workload": log.eval.task,
        **_resolved(asked, sample.attachments, place),
        "reasoning_effort": effort_in(settings),
        "provider": provider if model else None,
        "model": model or provider,
        "status": "error" if sample.error else "ok",
        "quality": quality,
        "method": f"inspect:{scorer}" if scorer else None,
        "latency_ms": 1000 * sum(times) if times else None,
        **_totals(usages),
    }


def _first_request(sample: _InspectSample) -> list[Object]:
    """Return the messages as the solver first sent them, which is what a router would see."""

    def was_given(message: Object) -> bool:
        return message.get("role") != "assistant" or message.get("source") == "input"

    given = (
        [{"role": "user", "content": sample.input}]
        if isinstance(sample.input, str)
        else sample.input
    )
    sent = list(takewhile(was_given, sample.messages)) or given
    return [{"role": message.get("role"), "content": message.get("content")} for message in sent]


def _resolved(asked: Object, attachments: dict[str, str], place: str) -> Any:
    """Put back the long texts that a log stores once and refers to."""
    room = _MAX_REUSE * sum(map(len, attachments.values()))

    def resolve(value: Any) -> Any:
        nonlocal room
        if isinstance(value, dict):
            return {name: resolve(item) for name, item in value.items()}
        if not (isinstance(value, str) and value.startswith("attachment://")):
            return list(map(resolve, value)) if isinstance(value, list) else value
        text = attachments.get(value.removeprefix("attachment://"), "")
        if (room := room - len(text)) < 0:
            raise InputError(
                f"{place}: its request repeats its attachments over {_MAX_REUSE} times. Convert "
                "the log with `inspect log convert --resolve-attachments`."
            )
        return text or value

    return resolve(asked)


def _quality(
    log: _InspectLog, sample: _InspectSample, place: str
) -> tuple[float | None, str | None]:
    """Return the log's headline score, else the first, with the name of its scorer."""
    scores = sample.scores or {}
    headline = (log.results and log.results.headline) or _InspectHeadline()
    scorer = headline.scorer or next(iter(scores), None)
    if scorer not in scores:
        return None, None
    value = scores[scorer].value
    if isinstance(value, dict):
        value = (
            value[headline.score] if headline.score in value else next(iter(value.values()), None)
        )
    if value is None:
        return None, None
    try:
        quality = float(_VERDICTS.get(value.lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        quality = math.inf
    if quality < 0 or quality > 1:
        raise InputError(
            f"{place}: the score of '{scorer}' is not C, P, I, N or a number from 0 to 1. Score "
            "the log again (`inspect score`) with a scorer that gives one."
        )
    return quality, scorer


def _totals(usages: list[_InspectUsage]) -> Object:
    if not usages:
        return {}
    costs = [usage.total_cost for usage in usages]
    inputs, outputs = zip(*map(_all_tokens, usages), strict=True)
    return {
        "input_tokens": sum(inputs),
        "output_tokens": sum(outputs),
        "cached_input_tokens": sum(usage.input_tokens_cache_read or 0 for usage in usages),
        "cache_write_tokens": sum(usage.input_tokens_cache_write or 0 for usage in usages),
        "cost_usd": sum(filter(None, costs)) if all(costs) else None,
    }


def _all_tokens(usage: _InspectUsage) -> tuple[int, int]:
    """Return the input with its cached part, and the output with any thinking beside it."""
    cached = (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
    gap = usage.total_tokens - usage.input_tokens - usage.output_tokens
    # Cached tokens are counted apart, except where the total shows that they were included.
    apart = 0 if gap in (0, usage.reasoning_tokens) else cached
    return usage.input_tokens + apart, usage.output_tokens + max(gap - apart, 0)
