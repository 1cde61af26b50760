"""What a user should know about how their data was read."""

from enum import StrEnum

import msgspec

from lrp.core.targets import Target


class NoteCode(StrEnum):
    """What a note is about. Programs go by this, not by the wording. The values are stored."""

    GENERAL = "general"
    PRICE_SOURCE = "price_source"  # where a price came from; new prices outdate it
    OUTPUT_TOKENS_IMPLIED = "output_tokens_implied"  # worked back from costs, not measured


class Note(msgspec.Struct, frozen=True):
    """A sentence for the user, with what a program needs to know of it. It holds no content."""

    text: str
    code: NoteCode = NoteCode.GENERAL
    targets: tuple[Target, ...] = ()

    def __str__(self) -> str:
        return self.text
