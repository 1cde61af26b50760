"""Choose the verifier of a table's row from its expected answer."""

from dataclasses import dataclass, field
from typing import Any

from lrp.dialects.to_chat import Object
from lrp.errors import InputError
from lrp.grading.collect.closed import is_closed
from lrp.grading.collect.parsed import as_object, as_objects, decoded
from lrp.grading.verifiers import check_spec
from lrp.grading.verifiers.calls import ToolCall, read_reference
from lrp.grading.verifiers.extract import stated_answer

# For each kind: the key of its spec that the cell fills.
_KEYS = {
    **dict.fromkeys(("answer", "exact", "math", "literal", "tool_calls"), "expected"),
    "regex": "pattern",
    "json_schema": "schema",
    "pytest": "tests",
    "sql_result": "expected_rows",
    "contains": "needle",
}
CHOICES = ("auto", *_KEYS, "none")


@dataclass(frozen=True)
class VerifierOptions:
    """How expected answers are checked: a kind, and keys to add to every spec."""

    kind: str = "auto"
    options: Object = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in CHOICES:
            raise InputError(f"The verifier must be one of {', '.join(CHOICES)}.")


def verifier_for(
    expected: str | None, named: str | None, body: Object, grading: VerifierOptions
) -> Object | None:
    """Return a row's checked verifier, or None if a judge must grade its answers.

    Args:
        named: The row's own `verifier` cell: the name of a kind, or a whole verifier as JSON.
    """
    if whole := as_object(named):
        kind, spec = str(whole.get("kind")), as_object(whole.get("spec"))
    else:
        kind = VerifierOptions(named.strip().lower()).kind if named else grading.kind
        if kind == "none" or expected is None:
            return None
        chosen = _by_its_form(expected, body) if kind == "auto" else (kind, _spec(kind, expected))
        if chosen is None:
            return None
        kind, spec = _as_plugin(chosen[0], grading.options | chosen[1])
    check_spec(kind, spec)
    return {"kind": kind, "version": f"{kind}.v1", "spec": spec}


def _spec(kind: str, expected: str) -> Object:
    is_json = kind in ("tool_calls", "json_schema", "sql_result")
    return {_KEYS[kind]: decoded(expected) if is_json else expected}


def _as_plugin(kind: str, spec: Object) -> tuple[str, Object]:
    name = {"contains": "contains_v1", "same_calls": "tool_normalized_arg_match_v1"}.get(kind)
    return ("plugin", {"plugin_id": name, "params": spec}) if name else (kind, spec)


def _by_its_form(expected: str, body: Object) -> tuple[str, Object] | None:
    expected, tools = expected.strip(), body.get("tools")
    if tools and (calls := _calls_to(tools, expected)) is not None:
        if _lists_accepted_values(calls, tools):
            return "tool_calls", {"expected": decoded(expected)}
        return "same_calls", {"reference": decoded(expected)}
    prompt = _last_text(body)
    if is_closed(expected, prompt):
        return "answer", {"expected": expected}
    result = stated_answer(expected, "answer")  # a worked solution marks its result
    return ("answer", {"expected": result}) if result and is_closed(result, prompt) else None


def _last_text(body: Object) -> str:
    """Return the last user turn. The system prompt goes before it, as it may set the task."""
    messages = as_objects(body.get("messages")) or [{"role": "user", "content": body.get("input")}]
    system = [m for m in messages[:1] if m.get("role") in ("system", "developer")]
    said = system + [message for message in messages if message.get("role") == "user"][-1:]
    contents = [message.get("content") for message in said]
    parts = [part for each in contents for part in (each if isinstance(each, list) else [each])]
    return "\n".join(
        str(part.get("text", "") if isinstance(part, dict) else part) for part in parts
    )


def _schemas(tools: Any) -> dict[str, Object]:
    functions = [as_object(tool.get("function")) or tool for tool in as_objects(tools)]
    whole = {str(f.get("name")): f.get("parameters") or f.get("input_schema") for f in functions}
    return {name: as_object(as_object(schema).get("properties")) for name, schema in whole.items()}


def _calls_to(tools: Any, expected: str) -> list[ToolCall] | None:
    try:
        calls = read_reference(expected)
    except ValueError:
        return None
    names = _schemas(tools)
    return calls if '"arguments"' in expected or all(c.name in names for c in calls) else None


def _lists_accepted_values(calls: list[ToolCall], tools: Any) -> bool:
    """Tell a list of accepted values from a plain one: it is deeper than the tool's schema says."""
    schemas = _schemas(tools)
    arguments = [
        (value, as_object(schemas.get(call.name, {}).get(name)))
        for call in calls
        for name, value in call.arguments.items()
    ]
    if not all(isinstance(value, list) for value, _ in arguments):
        return False
    return not arguments or any(_too_deep(value, schema) for value, schema in arguments)


def _too_deep(value: Any, schema: Object) -> bool:
    if not isinstance(value, list) or "type" not in schema:
        return False
    items = as_object(schema.get("items"))
    return "array" not in str(schema["type"]) or any(_too_deep(item, items) for item in value)
