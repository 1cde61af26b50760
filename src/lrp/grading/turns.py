"""Choose the requests whose answers are worth buying, and put them in the order of buying."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lrp.dialects.request import Request, read_request
from lrp.outcomes.rows import RequestRow
from lrp.providers.prompt import digest


class NumberedRequest(NamedTuple):
    """A request row with its line, its reading, and the number of messages that it sends."""

    line: int
    row: RequestRow
    read: Request
    length: int

    @classmethod
    def of(cls, line: int, row: RequestRow) -> "NumberedRequest":
        body = row.body()
        messages = body.get("messages") or body.get("input")
        return cls(
            line, row, read_request(body), len(messages) if isinstance(messages, list) else 1
        )

    @property
    def thread(self) -> Hashable:
        """What the requests of a conversation share. A side call has an opening of its own."""
        return self.row.session_key, self.row.dialect, self.read.opening

    @property
    def turn(self) -> Hashable:
        return self.thread, self.read.user_turns, self.read.task


def deciding(requests: Sequence[NumberedRequest]) -> list[NumberedRequest]:
    """Leave out the later steps of each tool loop, which stay on the model chosen for its first.

    A loop whose start is not in the file keeps its earliest step. A step with a verifier is kept,
    since someone wants it graded.
    """
    earliest: dict[Hashable, int] = {}
    for each in requests:
        earliest[each.turn] = min(each.length, earliest.get(each.turn, each.length))
    return [
        each
        for each in requests
        if not each.read.in_tool_loop or each.row.verified or each.length == earliest[each.turn]
    ]


def conversations(requests: Sequence[NumberedRequest]) -> list[list[NumberedRequest]]:
    """Group the requests that extend one another, shortest first, so that prompt caches serve them.

    Two of one length cannot be in one conversation, so prompts that only share their first turn,
    as few-shot ones do, stay apart and can be sent at the same time.
    """
    seen: Counter[Hashable] = Counter()
    grouped: dict[Hashable, list[NumberedRequest]] = defaultdict(list)
    for each in requests:
        seen[each.thread, each.length] += 1
        grouped[each.thread, seen[each.thread, each.length]].append(each)
    return [sorted(group, key=lambda each: each.length) for group in grouped.values()]


def drawn(groups: list[list[NumberedRequest]], count: int) -> list[list[NumberedRequest]]:
    """Draw whole conversations at random until they hold `count` requests. More adds to fewer."""
    taken = []
    for group in sorted(groups, key=lambda group: digest("sample", group[0].row.request_id)):
        if count <= 0:
            break
        taken.append(group)
        count -= len(group)
    return taken
