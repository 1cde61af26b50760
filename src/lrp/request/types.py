"""The dialect-free form of a request."""

import msgspec


class Request(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What routing needs to know of a request, in bounded space.

    Everything describes the conversation as it stood at the last real user turn, so that each
    step of a tool loop looks like the first. Only `input_tokens`, `image_count` and
    `in_tool_loop` describe the whole body. Sizes are in UTF-8 bytes.

    Attributes:
        task: The latest user turn, clipped.
        context: What else bears on the task, clipped: the system prompt, earlier turns, tools.
        opening: The first user turn, clipped. It identifies a conversation.
        turn_tokens: Estimated input tokens up to the last user turn, tool schemas included.
        input_tokens: The same for the whole body: the size that a context window must hold.
        file_count: Attachments whose content is not in the view, such as PDFs and audio.
        reasoning_effort: 0 for none, then 1 to 5 for minimal, low, medium, high and xhigh.
    """

    task: str = ""
    context: str = ""
    opening: str = ""
    turn_tokens: int = 0
    input_tokens: int = 0
    task_bytes: int = 0
    text_bytes: int = 0
    system_bytes: int = 0
    tool_bytes: int = 0
    message_count: int = 0
    user_turns: int = 0
    tool_count: int = 0
    image_count: int = 0
    file_count: int = 0
    stop_count: int = 0
    max_tokens: int = 0
    reasoning_effort: int = 0
    reasoning_requested: bool = False
    structured_output: bool = False
    temperature_set: bool = False
    stream: bool = False
    in_tool_loop: bool = False

    @property
    def view(self) -> str:
        """The text that is embedded. The task comes last, where truncation keeps it."""
        return f"{self.context}\n\n{self.task}" if self.context else self.task

    @property
    def empty(self) -> bool:
        """True when there is nothing to predict from."""
        return not self.task

    def __repr__(self) -> str:
        # A request may end up in a log line or a traceback; its text must not.
        return f"Request(input_tokens={self.input_tokens}, user_turns={self.user_turns})"
