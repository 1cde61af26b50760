"""The `spec` of each verifier kind, checked before any answer is paid for."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from lrp.errors import InputError
from lrp.grading.verifiers.calls import read_reference
from lrp.grading.verifiers.extract import Extract
from lrp.grading.verifiers.schemas import validator_for
from lrp.grading.verifiers.values import Normalize


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        position = getattr(error, "pos", None) or 0
        raise ValueError(f"not a regular expression, from character {position + 1}") from None
    return pattern


def _holds_a_test(source: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # they quote the source
            tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"line {getattr(error, 'lineno', 1)} is not valid Python") from None
    functions = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)]
    if not any(function.name.startswith("test") for function in functions):
        raise ValueError("no function's name starts with `test`, so pytest would run nothing")
    return source


def _is_schema(schema: Any) -> Any:
    validator_for(schema)
    return schema


def _schemas_by_name(schemas: Any) -> dict[str, Any]:
    if isinstance(schemas, list) and all(isinstance(tool, dict) for tool in schemas):
        tools = [tool.get("function", tool) for tool in schemas]
        if all(isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in tools):
            schemas = {t["name"]: t.get("parameters", t.get("input_schema", {})) for t in tools}
    if not isinstance(schemas, dict) or not schemas:
        raise ValueError("must map each tool's name to a JSON Schema, or list the tools")
    return {name: _is_schema(schema) for name, schema in schemas.items()}


def _as_texts(expected: Any) -> list[str]:
    options = expected if isinstance(expected, list) else [expected]
    if not options or not all(isinstance(option, str | int | float) for option in options):
        raise ValueError("must be a text or a number, or a list of those that are accepted")
    return [option if isinstance(option, str) else json.dumps(option) for option in options]


def _not_blank(options: list[str]) -> list[str]:
    if not all(option.strip() for option in options):
        raise ValueError("is empty")
    return options


Accepted = Annotated[Any, AfterValidator(_as_texts)]
Reference = Annotated[Any, AfterValidator(read_reference)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[float, Field(gt=0, le=600)]


class Spec(BaseModel):
    """A verifier's settings. An unknown key is refused, since a typo would change grades."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class TextSpec(Spec):
    """A check of the reply's text, or of the part of it that `extract` selects."""

    extract: Extract = "whole"
    field: str = Field("answer", min_length=1)


class Exact(TextSpec):
    expected: Accepted
    normalize: tuple[Normalize, ...] = ()
    trim: bool = True


class Regex(TextSpec):
    pattern: Annotated[str, AfterValidator(_compiles)]
    trim: bool = True


class Contains(TextSpec):
    needle: str = Field(min_length=1)
    normalize: tuple[Normalize, ...] = ()


class JsonSchema(TextSpec):
    extract: Extract = "code"
    json_schema: Annotated[Any, AfterValidator(_is_schema)] = Field(alias="schema")


class JsonEquals(TextSpec):
    extract: Extract = "code"
    expected: Any


class NumericEquals(TextSpec):
    extract: Extract = "final"
    expected: Annotated[float, Field(allow_inf_nan=False)] | int  # a float would round a long int
    abs_tol: Tolerance = 0
    rel_tol: Tolerance = 0


class FinalAnswer(TextSpec):
    extract: Extract = "final"
    expected: Annotated[Accepted, AfterValidator(_not_blank)]


class Maths(FinalAnswer):
    pass


class LiteralValue(TextSpec):
    extract: Extract = "final"
    expected: Any


class ToolCalls(Spec):
    expected: Reference
    normalize: tuple[Normalize, ...] = ()
    ordered: bool = False


class CallPresence(Spec):
    reference: Reference


class CallNames(CallPresence):
    ordered: bool = False


class CallArguments(CallNames):
    normalize: tuple[Normalize, ...] = ()


class CallSchemas(Spec):
    schemas: Annotated[Any, AfterValidator(_schemas_by_name)]


class Pytest(TextSpec):
    extract: Extract = "code"
    tests: Annotated[str, AfterValidator(_holds_a_test)]
    timeout_s: Seconds = 10
    memory_mb: int = Field(1024, ge=128, le=65536)


class SqlResult(TextSpec):
    extract: Extract = "code"
    expected_rows: list[Any]
    columns: list[str] | None = None
    ignore_row_order: bool = False
    setup: str | None = None
    timeout_s: Seconds = 10

    @model_validator(mode="after")
    def _rows_fit_the_columns(self) -> "SqlResult":
        for number, row in enumerate(self.expected_rows, 1):
            if self.columns and isinstance(row, list | dict) and len(row) != len(self.columns):
                raise ValueError(f"row {number} of expected_rows needs a value for each column")
        return self


PLUGINS: dict[str, type[Spec]] = {
    "contains_v1": Contains,
    "json_equals_v1": JsonEquals,
    "numeric_equals_v1": NumericEquals,
    "tool_call_presence_v1": CallPresence,
    "tool_name_match_v1": CallNames,
    "tool_normalized_arg_match_v1": CallArguments,
    "tool_args_schema_v1": CallSchemas,
}


class Plugin(Spec):
    plugin_id: str
    params: dict[str, Any] = {}


KINDS: dict[str, type[Spec]] = {
    "none": Spec,
    "answer": FinalAnswer,
    "exact": Exact,
    "regex": Regex,
    "math": Maths,
    "literal": LiteralValue,
    "json_schema": JsonSchema,
    "tool_calls": ToolCalls,
    "pytest": Pytest,
    "sql_result": SqlResult,
    "plugin": Plugin,
}


def check_spec(kind: str, spec: Mapping[str, Any] | None) -> None:
    """Refuse a verifier that could not grade an answer.

    Raises:
        InputError: Naming the field and the cure, and never a value.
    """
    read_spec(kind, spec)


def read_spec(kind: str, spec: Mapping[str, Any] | None) -> Spec:
    """Return the checked settings of a verifier; for `plugin`, those of the plugin."""
    if kind not in KINDS:
        raise InputError(f"verifier.kind: must be one of {', '.join(KINDS)}.")
    read = _validate(KINDS[kind], spec or {}, "verifier.spec")
    if not isinstance(read, Plugin):
        return read
    if read.plugin_id not in PLUGINS:
        raise InputError(f"verifier.spec.plugin_id: must be one of {', '.join(PLUGINS)}.")
    return _validate(PLUGINS[read.plugin_id], read.params, "verifier.spec.params")


def _validate(model: type[Spec], values: Mapping[str, Any], place: str) -> Spec:
    try:
        return model.model_validate(values)
    except RecursionError:
        raise InputError(f"{place}: is nested too deeply.") from None
    except ValidationError as error:
        # A misspelt key is also reported as a missing one; the misspelling is the cause.
        fault = max(error.errors(), key=lambda fault: fault["type"] == "extra_forbidden")
    reason = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        keys = sorted(field.alias or name for name, field in model.model_fields.items())
        reason = f"unknown key; this verifier takes {', '.join(keys) or 'none'}"
    path = ".".join([place, *[str(step)[:40] for step in fault["loc"]]])
    raise InputError(f"{path}: {reason[0].lower()}{reason[1:]}.")
