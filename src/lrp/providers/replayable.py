"""Say whether a request is whole and harmless, and so may be replayed."""

import re
from collections.abc import Collection

from lrp.dialects.needs import Need, holdings
from lrp.dialects.to_chat import Object

# These are in the body itself, and make no provider do anything but answer. A hosted tool has
# effects and a cost that we cannot bound, and so has a file behind a link.
REPLAYED = {
    *(Need.BUILT_IN_TOOL, Need.OWN_DIALECT, Need.SAMPLING, Need.SOURCE_TEXT),
    *(Need.FILE, Need.RETURNED_FILE, Need.AUDIO),
}
_PHRASES = {
    "field": "the field {}",
    "item": "an item of type {}",
    "part": "a part of type {}",
    "tool": "a tool of type {}, which the provider may run itself",
}


def obstacle(body: Object, removed: Collection[str] = ()) -> str | None:
    """Name the first thing that keeps a request from being replayed, without its content.

    Args:
        removed: Fields that the user has chosen to leave out.
    """
    body = {name: value for name, value in body.items() if name not in removed}
    for unsent in ("prompt", "extra_body"):
        if body.get(unsent):
            return f"the field `{unsent}`"
    for need, place, name in holdings(body):
        if place == "part" and need in (Need.LINKED_FILE, Need.STORED_STATE):
            return f"a file that is not in the request, in a part of type {_shown(name)}"
        if need not in REPLAYED:
            return _PHRASES[place].format(_shown(name))
    return None


def _shown(name: object) -> str:
    known = isinstance(name, str) and re.fullmatch(r"[\w.:-]{1,40}", name, re.ASCII)
    return f"`{name}`" if known else "of no known name"
