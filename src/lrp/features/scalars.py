"""Size and structure of a request, as named numbers."""

from lrp.request import Request

SCALAR_NAMES = (
    "estimatedTokens",
    "textChars",
    "systemChars",
    "messageCount",
    "toolCount",
    "hasTools",
    "hasStructuredOutput",
    "maxTokens",
    "temperatureSet",
    "stream",
    "reasoning_requested",
    "reasoning_effort",
    "stopCount",
    "turn_index",
    "code_fence_count",
    "url_count",
    "json_brace_ratio",
    "question_mark_count",
    "task_chars",
    "tool_chars",
    "line_count",
)


def scalars_of(request: Request) -> tuple[float, ...]:
    """Return the values named by `SCALAR_NAMES`."""
    task = request.task
    return (
        request.turn_tokens,
        request.text_bytes,
        request.system_bytes,
        request.message_count,
        request.tool_count,
        request.tool_count > 0,
        request.structured_output,
        request.max_tokens,
        request.temperature_set,
        request.stream,
        request.reasoning_requested,
        request.reasoning_effort,
        request.stop_count,
        max(request.user_turns - 1, 0),
        task.count("```"),
        task.count("://"),
        (task.count("{") + task.count("}")) / max(len(task), 1),
        task.count("?"),
        request.task_bytes,
        request.tool_bytes,
        task.count("\n"),
    )
