"""What `lrp gateway` has each LiteLLM worker run first, so that the config needs no change."""

import asyncio
import logging
from typing import Any

import litellm
from litellm.proxy import proxy_server


def add_hook() -> None:
    """Add the hook as soon as the configuration is loaded, which may replace all callbacks."""
    load_config = proxy_server.proxy_config.load_config
    terminal, ours = logging.StreamHandler(), logging.getLogger("lrp")
    terminal.setFormatter(logging.Formatter("%(asctime)s lrp %(levelname)s: %(message)s"))
    ours.addHandler(terminal)
    ours.setLevel(logging.INFO)
    ours.propagate = False

    async def load_config_and_hook(*args: Any, **kwargs: Any) -> Any:
        # `lrp gateway` has given the warnings of a start, but for those that need LiteLLM's prices.
        terminal.addFilter(only_prices := logging.Filter("lrp.policy.offers"))
        try:
            loaded = await load_config(*args, **kwargs)
            from lrp.gateway.hook import hook
        finally:
            terminal.removeFilter(only_prices)
        if hook not in litellm.callbacks:
            litellm.callbacks.append(hook)
        return loaded

    proxy_server.proxy_config.load_config = load_config_and_hook  # type: ignore[method-assign]
    litellm.suppress_debug_info = True


def withhold_content() -> None:
    """From now on, log only where other libraries' messages come from, and the kind of error.

    LiteLLM logs a provider's error text, which can quote the prompt, and so do tracebacks and
    pydantic's warnings. No list of patterns finds them all, so the text of all is withheld.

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


def log_failed_requests_only() -> None:
    """Keep a line for each request from burying what a site's learner has to say."""

    def failed(record: logging.LogRecord) -> bool:
        status = record.args[-1] if isinstance(record.args, tuple) and record.args else None
        return not isinstance(status, int) or status >= 400

    logging.getLogger("uvicorn.access").addFilter(failed)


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
