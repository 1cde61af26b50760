"""What the readers of all formats yield, and the small tools that they share."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from lrp.dialects.to_chat import Object


class Skip(Enum):
    """Why a record of a log gives no request. Each value completes "12 records ..."."""

    NO_CONTENT = "hold only metadata, and no prompt"
    NOT_A_CHAT = "are not calls to a chat model"
    CUT_SHORT = "were cut short, or lost an attachment, when they were logged"
    NO_SCHEMA = "used tools or an output schema that the log left out"
    STORED = "build on a conversation or a prompt that is stored at the provider"
    HOSTED = "use tools that the provider runs"
    NO_QUESTION = "have no prompt"
    TOTAL = "hold totals"
    UNKNOWN = "are in no known format"


@dataclass(repr=False)
class ParsedRequest:
    """A request as some file describes it. What the file does not say is "".

    Attributes:
        trace: An id that may name a session, or may have been made up for this one call.
        logged: Whether the body comes from a record that may also hold its answer.
        model_group: The name under which a proxy was called, where its log gives one.
        gap: Why the request cannot be replayed, although it can be routed.
    """

    body: Object
    request_id: str = ""
    session: str = ""
    trace: str = ""
    group: str = ""
    project: str = ""
    environment: str = ""
    workload: str = ""
    time: str | None = None
    dialect: str = ""
    verifier: Object | None = None
    synthetic: bool = False
    logged: bool = True
    model_group: str = ""
    gap: Skip | None = None


def decoded(value: Any) -> Any:
    """Return the list or object that a text holds as JSON, and any other value as it is.

    Exports store JSON as text, and some quote that text a second time.
    """
    if not isinstance(value, str) or value.lstrip()[:1] not in ("[", "{", '"'):
        return value
    try:
        inner = json.loads(value, strict=False)
    except (ValueError, RecursionError):
        return value
    return decoded(inner)


def as_object(value: Any) -> Object:
    """Return a JSON object, decoded if need be; anything else gives an empty one."""
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Object]:
    """Return the objects in a JSON list; anything else gives none."""
    value = decoded(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_number(value: Any) -> int | float | None:
    """Return a setting that may have been stored as text; None if it is not a finite number."""
    if type(value) is int:
        return value
    try:
        number = float(value)
        return int(number) if number == int(number) else number
    except (TypeError, ValueError, OverflowError):  # Langfuse's lack of a cap is "Infinity"
        return None


def first_name(*values: Any) -> str:
    """Return the first value that can be an id, as text."""
    names = (str(value).strip() for value in values if type(value) in (str, int))
    return next((name for name in names if name), "")


def first_label(*values: Any) -> str:
    """Return the first value that looks like a name. Labels reach reports; prompts must not."""
    labels = (value for value in values if isinstance(value, str))
    return next((label for label in labels if re.fullmatch(r"[\w.:/@-]{1,64}", label)), "")


def timestamp(value: Any, *, per_second: int = 1) -> str | None:
    """Return an ISO time, or a count since 1970, as rows spell it. No zone means UTC."""
    try:
        if re.fullmatch(r"[\d.]+", text := str(value).strip('" ')):
            moment = datetime.fromtimestamp(float(text) / per_second, UTC)
        else:
            moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError, OSError):
        return None
    return moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"
