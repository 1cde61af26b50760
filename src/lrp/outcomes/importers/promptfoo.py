"""Read what `promptfoo eval -o results.json` (or `.jsonl`) writes."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from lrp.core.targets import Target
from lrp.dialects.request import BYTES_PER_TOKEN
from lrp.dialects.to_chat import Object
from lrp.outcomes.bodies import digest
from lrp.outcomes.importers.shapes import effort_in, shaped

_PROVIDER_ERROR = 2  # of `failureReason`; 1 is a failed assertion
_ID = re.compile(r"([\w.-]+):(?:(?:chat|completion|responses|messages|converse):)?(.+)")
_PROGRAMS = ("exec", "python", "golang", "ruby", "webhook")


class _PromptfooPart(msgspec.Struct, rename="camel", frozen=True):
    pass


class _PromptfooDetails(_PromptfooPart, frozen=True):
    reasoning: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _PromptfooTokens(_PromptfooPart, frozen=True):
    prompt: int | None = None
    completion: int | None = None
    total: int | None = None
    completion_details: _PromptfooDetails = _PromptfooDetails()


class _PromptfooResponse(_PromptfooPart, frozen=True):
    output: Any = None
    error: Any = None
    cached: bool = False
    is_refusal: bool = False
    latency_ms: float | None = None
    token_usage: _PromptfooTokens | None = None


class _PromptfooProvider(_PromptfooPart, frozen=True):
    id: str
    label: str | None = None


class _PromptfooPrompt(_PromptfooPart, frozen=True):
    raw: str
    label: str | None = None
    config: Object | None = None


class _PromptfooGrading(_PromptfooPart, frozen=True):
    component_results: list[Object] | None = None
    assertion: Any = None


class _PromptfooTest(_PromptfooPart, frozen=True):
    metadata: Object | None = None


class _PromptfooResult(_PromptfooPart, frozen=True):
    provider: _PromptfooProvider
    prompt: _PromptfooPrompt
    success: bool
    prompt_idx: int = 0
    response: _PromptfooResponse | None = None
    grading_result: _PromptfooGrading | None = None
    failure_reason: int | None = None
    cost: float | None = None
    latency_ms: float | None = None
    test_case: _PromptfooTest = _PromptfooTest()
    vars: Object | None = None


def is_result(value: Any) -> bool:
    """Say whether a JSON value is one line of promptfoo's JSON Lines."""
    return isinstance(value, dict) and "promptIdx" in value and "provider" in value


def results_of(document: Object) -> list[Any] | None:
    """Return the results in a JSON document, or None if promptfoo did not write it."""
    summary = document.get("results")
    results = summary.get("results") if isinstance(summary, dict) else None
    return results if isinstance(results, list) else None


def read_results(results: Sequence[Any], source: str, config: Any = None) -> list[Object]:
    """Return a row of an outcome table for each result."""
    read = [
        shaped(result, _PromptfooResult, f"{source}, result {number}", "promptfoo")
        for number, result in enumerate(results, 1)
    ]
    targets, tools = _targets({result.provider for result in read}), _shared_tools(config)
    efforts = _efforts(read, config)
    return [
        _row(result, targets[result.provider], tools)
        | {"reasoning_effort": efforts[result.provider, result.prompt_idx]}
        for result in read
    ]


def _efforts(
    results: Sequence[_PromptfooResult], config: Any
) -> dict[tuple[_PromptfooProvider, int], str | None]:
    """Name the settings behind each of promptfoo's columns, which are by provider, then prompt.

    A result does not hold them. A provider that is listed twice has two columns for each prompt,
    in the order of the list.
    """
    listed = {each: _settings_of(each, config) for each in {result.provider for result in results}}
    columns: dict[tuple[_PromptfooProvider, str], set[int]] = defaultdict(set)
    for result in results:
        prompt = result.prompt.label or ("" if listed[result.provider] else result.prompt.raw)
        columns[result.provider, prompt].add(result.prompt_idx)
    efforts = {}
    for (provider, _), indices in columns.items():
        own = listed[provider] or [{"column": index} for index in sorted(indices)]
        names = [effort_in(settings) for settings in own]
        distinct = [settings for at, settings in enumerate(own) if settings not in own[:at]]
        if len(distinct) > len(set(names)):  # they differ in something else
            names = [f"setting {distinct.index(settings) + 1}" for settings in own]
        for at, index in enumerate(sorted(indices)):
            efforts[provider, index] = names[at * len(names) // len(indices)]
    return efforts


def _settings_of(provider: _PromptfooProvider, config: Any) -> list[Any]:
    """Return the `config` of each entry that lists the provider, in any of promptfoo's forms."""
    entries = config.get("providers") if isinstance(config, dict) else None
    found = []
    for entry in entries if isinstance(entries, list) else ():
        entry = entry if isinstance(entry, dict) else {"id": entry}
        if isinstance(inner := entry.get(provider.id), dict):
            entry = {"id": provider.id} | inner
        same_model = _model_of(str(entry.get("id"))) == _model_of(provider.id)
        if same_model and (entry.get("label") or None) == (provider.label or None):
            found.append((entry.get("id") == provider.id, entry.get("config") or {}))
    # A result may spell the id otherwise than the list, as in openai:gpt-5 for openai:chat:gpt-5.
    return [settings for exact, settings in found if exact] or [each for _, each in found]


def _model_of(provider_id: str) -> tuple[str, ...]:
    parts = _ID.fullmatch(provider_id)
    return parts.groups() if parts else (provider_id,)


def _targets(providers: set[_PromptfooProvider]) -> dict[_PromptfooProvider, Target]:
    """Name each provider by its model, or by its label if the model ran with several settings."""
    by_target = defaultdict(list)
    for provider in providers:
        parts = _ID.fullmatch(provider.id)
        if "://" in provider.id or (parts and parts[1] in _PROGRAMS):
            # The address or command is no name, and may hold a key.
            target = Target("", provider.label or f"custom-{digest(provider.id)[:6]}")
        else:
            target = Target(parts[1], parts[2]) if parts else Target("", provider.id)
        by_target[target].append(provider)
    return {
        provider: Target(target.provider, provider.label)
        if provider.label and len({other.label or "" for other in same}) > 1
        else target
        for target, same in by_target.items()
        for provider in same
    }


def _shared_tools(config: Any) -> Any:
    providers = config.get("providers") if isinstance(config, dict) else None
    if not isinstance(providers, list):
        return None
    settings = [provider.get("config") for provider in providers if isinstance(provider, dict)]
    return next(
        (each["tools"] for each in settings if isinstance(each, dict) and "tools" in each), None
    )


def _row(result: _PromptfooResult, target: Target, tools: Any) -> Object:
    response, about = result.response or _PromptfooResponse(), result.test_case.metadata or {}
    failed = not result.response or response.error or result.failure_reason == _PROVIDER_ERROR
    # A test may ask for a refusal, and then one is the right answer.
    refused = response.is_refusal and not result.success
    case = about.get("conversationId") or result.vars
    tools = (result.prompt.config or {}).get("tools") or tools
    return {
        "session_id": digest(json.dumps(case, sort_keys=True)) if case else None,
        "workload": about.get("workload"),
        "project": about.get("project"),
        "prompt": result.prompt.raw,
        "tools": tools if isinstance(tools, list) else None,
        "provider": target.provider,
        "model": target.model,
        "status": "error" if failed else "refused" if refused else "ok",
        "quality": result.success if _was_graded(result.grading_result) else None,
        "method": "promptfoo",
        # promptfoo writes 0 for a cached result, and for a model whose price it does not know.
        "cost_usd": result.cost or None,
        "latency_ms": response.latency_ms if response.cached else result.latency_ms,
        **({} if failed else _tokens(response, result.prompt.raw)),
    }


def _was_graded(grading: _PromptfooGrading | None) -> bool:
    """A test with no assertions always passes, and one whose grader was down always fails."""
    if grading is None:
        return False
    parts = grading.component_results or []
    about = [part.get("metadata") for part in parts]
    broken = any(isinstance(each, dict) and each.get("graderError") for each in about)
    return bool(parts or grading.assertion) and not broken


def _tokens(response: _PromptfooResponse, prompt: str) -> Object:
    usage = response.token_usage or _PromptfooTokens()
    if usage.prompt:
        return {
            "input_tokens": usage.prompt,
            "output_tokens": usage.completion,
            "reasoning_tokens": usage.completion_details.reasoning,
            "total_tokens": usage.total,
            "cached_input_tokens": usage.completion_details.cache_read_input_tokens,
            "cache_write_tokens": usage.completion_details.cache_creation_input_tokens,
        }
    if not usage.total:
        return {}
    # A cached result keeps only its total. What the prompt does not account for is output,
    # which is right for hidden reasoning and otherwise errs towards the dearer rate.
    read, written = (
        len(str(text).encode("utf-8", "replace")) // BYTES_PER_TOKEN + 1
        for text in (prompt, response.output)
    )
    inputs = max(min(read, usage.total - written), 1)
    return {"input_tokens": inputs, "output_tokens": usage.total - inputs, "split_estimated": True}
