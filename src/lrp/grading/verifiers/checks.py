"""The checks that run none of an answer's code. Some can take for ever: see `worker`."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

from lrp.grading.verifiers import specs
from lrp.grading.verifiers.answers import concluding_number, same_answer, same_literal, same_maths
from lrp.grading.verifiers.calls import ToolCall, accepts, pair_up, read_call
from lrp.grading.verifiers.extract import code_blocks, extract, without_thinking
from lrp.grading.verifiers.schemas import validator_for
from lrp.grading.verifiers.types import Job
from lrp.grading.verifiers.values import (
    UNREADABLE,
    normalized,
    numbers_in,
    read_json,
    read_literal,
    same,
)


def passes(job: Job) -> bool:
    """Check one answer, in this process and with no limit."""
    spec = specs.read_spec(job.kind, job.spec)
    if not isinstance(spec, specs.TextSpec):
        return _calls_pass(spec, [read_call(call) for call in job.tool_calls])
    if isinstance(spec, specs.JsonSchema | specs.JsonEquals):
        value = read_json(select(spec, job.content, ["json"]) or "")
        if isinstance(spec, specs.JsonEquals):
            written = read_json(spec.expected) if isinstance(spec.expected, str) else UNREADABLE
            return same(spec.expected, value) or (
                isinstance(written, dict | list) and same(written, value)
            )
        return value is not UNREADABLE and validator_for(spec.json_schema).is_valid(value)
    text = extract(job.content, spec.extract, spec.field)
    return text is not None and _text_passes(spec, text)


def select(spec: specs.TextSpec, reply: str, languages: Sequence[str]) -> str | None:
    """Extract from a reply, preferring the last block of code that is in one of `languages`."""
    if spec.extract == "code" and (blocks := code_blocks(without_thinking(reply), languages)):
        return blocks[-1].code
    return extract(reply, spec.extract, spec.field)


def _text_passes(spec: specs.TextSpec, text: str) -> bool:
    match spec:
        case specs.Exact():
            tidy = str.strip if spec.trim else str
            return any(same(tidy(one), tidy(text), spec.normalize) for one in spec.expected)
        case specs.Regex():
            forms = {text, text.strip()} if spec.trim else {text}
            return any(re.fullmatch(spec.pattern, form) for form in forms)
        case specs.Contains():
            needle = normalized(spec.needle, spec.normalize)
            return bool(needle) and needle in normalized(text, spec.normalize)
        case specs.NumericEquals():
            expected = Decimal(str(spec.expected))
            allowed = max(Decimal(str(spec.abs_tol)), Decimal(str(spec.rel_tol)) * abs(expected))
            number = _stated_number(text)
            return number is not None and abs(number - expected) <= allowed
        case specs.Maths():
            return any(same_maths(one, text) for one in spec.expected)
        case specs.FinalAnswer():
            return any(same_answer(one, text) for one in spec.expected)
        case specs.LiteralValue():
            value = read_literal(spec.expected) if isinstance(spec.expected, str) else UNREADABLE
            return same_literal(spec.expected if value is UNREADABLE else value, text)
    raise TypeError(f"{type(spec).__name__} runs code, and needs the sandbox")


def _stated_number(text: str) -> Decimal | None:
    if fraction := re.fullmatch(r"\s*(-?\d+) ?/ ?([1-9]\d*)\s*", text):
        return Decimal(fraction[1]) / Decimal(fraction[2])
    is_prose = re.search(r"[a-zA-Z]{2}|=", text)
    return concluding_number(text) if is_prose or len(numbers_in(text)) == 1 else None


def _calls_pass(spec: specs.Spec, made: Sequence[ToolCall]) -> bool:
    match spec:
        case specs.ToolCalls():
            fits = partial(accepts, ways=spec.normalize)
            return pair_up(spec.expected, made, fits, ordered=spec.ordered)
        case specs.CallArguments():
            fits = partial(same, ways=spec.normalize)
            return pair_up(spec.reference, made, fits, ordered=spec.ordered)
        case specs.CallNames():
            return pair_up(spec.reference, made, lambda *_: True, ordered=spec.ordered)
        case specs.CallPresence():
            return bool(made) == bool(spec.reference)
        case specs.CallSchemas():
            return bool(made) and all(
                call.name in spec.schemas
                and call.arguments is not UNREADABLE
                and validator_for(spec.schemas[call.name]).is_valid(call.arguments)
                for call in made
            )
    raise TypeError(f"{type(spec).__name__} checks nothing")
