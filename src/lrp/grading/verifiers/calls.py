"""Read tool calls of any dialect, and match them against those that are expected."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from lrp.grading.verifiers.limits import import_untimed
from lrp.grading.verifiers.values import UNREADABLE, Normalize, read_json, same

MAY_BE_LEFT_OUT = ""


class ToolCall(NamedTuple):
    """A tool call. `arguments` is `UNREADABLE` if the model wrote broken JSON."""

    name: str
    arguments: Any


def read_call(call: Any) -> ToolCall:
    """Read a call in Chat, Responses or Messages shape. The name is empty if it has none."""
    if not isinstance(call, Mapping):
        return ToolCall("", UNREADABLE)
    inner = call["function"] if isinstance(call.get("function"), Mapping) else call
    name, arguments = inner.get("name"), inner.get("arguments", inner.get("input"))
    if arguments is None or arguments == "":
        arguments = {}
    elif isinstance(arguments, str):
        arguments = read_json(arguments)
    return ToolCall(name if isinstance(name, str) else "", arguments)


def read_reference(reference: Any) -> list[ToolCall]:
    """Read the calls that a spec expects: a list, one call, or a message that holds them.

    Raises:
        ValueError: If it is none of those.
    """
    if isinstance(reference, str):
        reference = read_json(reference)
    if isinstance(reference, Mapping):
        is_message = "tool_calls" in reference or "role" in reference
        reference = reference.get("tool_calls") or [] if is_message else [reference]
    if isinstance(reference, list):
        calls = [ToolCall(c, {}) if isinstance(c, str) else read_call(c) for c in reference]
        if all(call.name and isinstance(call.arguments, dict) for call in calls):
            return calls
    raise ValueError('must be a list of calls, each {"name": ..., "arguments": {...}}')


def pair_up(
    expected: Sequence[ToolCall],
    made: Sequence[ToolCall],
    fits: Callable[[Any, Any], bool],
    *,
    ordered: bool,
) -> bool:
    """Tell whether the calls pair off one to one, by name and by `fits` of their arguments."""
    if len(expected) != len(made):
        return False

    def match(wanted: ToolCall, call: ToolCall) -> bool:
        return wanted.name == call.name and fits(wanted.arguments, call.arguments)

    in_order = all(match(*pair) for pair in zip(expected, made, strict=True))
    if in_order or ordered or len(made) == 1:
        return in_order
    csgraph, sparse = import_untimed("scipy.sparse.csgraph"), import_untimed("scipy.sparse")
    # Taking the first fit could use up the only call that suits a stricter expectation.
    table = sparse.csr_array([[match(wanted, call) for call in made] for wanted in expected])
    return bool((csgraph.maximum_bipartite_matching(table) >= 0).all())


def accepts(accepted: Mapping[str, Any], given: Any, ways: Collection[Normalize]) -> bool:
    """Tell whether each field of `given` has one of its accepted values, and none is extra."""
    if not isinstance(given, dict) or given.keys() - accepted.keys():
        return False
    for name, values in accepted.items():
        options = values if isinstance(values, list) else [values]
        if name not in given:
            if MAY_BE_LEFT_OUT not in options:
                return False
        elif not any(_is_option(option, given[name], ways) for option in options):
            return False
    return True


def _is_option(option: Any, given: Any, ways: Collection[Normalize]) -> bool:
    if isinstance(option, dict):
        return accepts(option, given, ways)
    if isinstance(option, list) and isinstance(given, list) and len(option) == len(given):
        return all(_is_option(*pair, ways) for pair in zip(option, given, strict=True))
    return same(option, given, ways)
