"""The checks that run none of an answer's code. Some can take for ever: see `worker`."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

from lrp.grading.verifiers import specs
from lrp.grading.verifiers.answers import ExpectedLiteral, decide, expected_answer, expected_maths
from lrp.grading.verifiers.calls import ToolCall, accepts, pair_up, read_call
from lrp.grading.verifiers.extract import code_blocks, extract, without_thinking
from lrp.grading.verifiers.quantities import ExpectedNumber, Quantity
from lrp.grading.verifiers.schemas import validator_for
from lrp.grading.verifiers.statements import Statement, final_statement
from lrp.grading.verifiers.types import OTHER_WORDS, UNDECIDED, Job, Verdict
from lrp.grading.verifiers.values import (
    UNREADABLE,
    normalized,
    read_json,
    read_literal,
    same,
)

_AnswerSpec = specs.FinalAnswer | specs.NumericEquals | specs.LiteralValue


def check(job: Job) -> Verdict:
    """Check one answer, in this process and with no limit."""
    spec = specs.read_spec(job.kind, job.spec)
    if isinstance(spec, _AnswerSpec):
        return _answer_verdict(spec, job.content)
    return Verdict(_passes(spec, job))


def _passes(spec: specs.Spec, job: Job) -> bool:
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
    raise TypeError(f"{type(spec).__name__} runs code, and needs the sandbox")


def _answer_verdict(spec: _AnswerSpec, reply: str) -> Verdict:
    if (passed := _answer_passes(spec, reply, presume=False)) is not None:
        return Verdict(passed)
    return OTHER_WORDS if _answer_passes(spec, reply, presume=True) is False else UNDECIDED


def _answer_passes(spec: _AnswerSpec, reply: str, *, presume: bool) -> bool | None:
    if spec.extract == "final":
        statement = final_statement(reply, spec.field)
    elif (text := extract(reply, spec.extract, spec.field)) is not None:
        statement = Statement.of(text)
    else:
        return False
    decided = partial(decide, statement=statement, presume=presume)
    match spec:
        case specs.NumericEquals():
            number = Decimal(str(spec.expected))
            allowed = max(Decimal(str(spec.abs_tol)), Decimal(str(spec.rel_tol)) * abs(number))
            return decided([ExpectedNumber(Quantity(number, "", None), allowed)])
        case specs.LiteralValue():
            value = read_literal(spec.expected) if isinstance(spec.expected, str) else UNREADABLE
            wanted = ExpectedLiteral(spec.expected if value is UNREADABLE else value)
            return decided([wanted])
    if {statement.text.strip(), reply.strip()} & {one.strip() for one in spec.expected}:
        return True
    if isinstance(spec, specs.Maths):
        return decided(map(expected_maths, spec.expected))
    return decided(expected_answer(one, presume=presume) for one in spec.expected)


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
