"""Keep content out of the logs of a proxy that `lrp gateway` started.

LiteLLM logs a provider's error text, which can quote the prompt, and so do tracebacks and
pydantic's warnings. No list of patterns finds them all, so the text of all is withheld.
"""

import asyncio
import logging
from typing import Any

_OURS = logging.StreamHandler()
_OURS.setFormatter(logging.Formatter("%(asctime)s lrp %(levelname)s: %(message)s"))


def withhold_content() -> None:
    """From now on, log only where other libraries' messages come from, and the kind of error.

    Call it in the task that starts and stops the proxy. That task sees no request, so its
    messages, which say why a start failed, stay whole.
    """
    lifespan = asyncio.current_task()
    make_record = logging.getLogRecordFactory()

    def make_bare_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if _current_task() is not lifespan:
            _strip(record)
        return record

    logging.setLogRecordFactory(make_bare_record)
    logging.captureWarnings(True)
    logging.getLogger("lrp").addHandler(_OURS)
    logging.getLogger("lrp").propagate = False


def _strip(record: logging.LogRecord) -> None:
    name, args = record.name or "", record.args if isinstance(record.args, tuple) else ()
    if name.partition(".")[0] == "lrp":
        return
    if name == "uvicorn.access" and len(args) == 5:
        record.args = (*args[:2], str(args[2]).partition("?")[0], *args[3:])
        return
    if name == "uvicorn.error" and record.levelno == logging.INFO and "WebSocket" not in record.msg:
        return
    errors = [record.exc_info[1] if record.exc_info else None, *args]
    error = next((each for each in errors if isinstance(each, BaseException)), None)
    record.msg = f"{type(error).__name__ if error else 'A message'} in {record.funcName}()"
    if isinstance(status := getattr(error, "status_code", None), int):
        record.msg += f", status {status}"
    record.msg += "; --full-logs would show the text."
    record.args, record.exc_info, record.exc_text, record.stack_info = (), None, None, None


def _current_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:  # a thread with no event loop
        return None
