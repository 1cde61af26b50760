"""The object that a LiteLLM configuration names: `callbacks: [lrp.gateway.hook.hook]`.

LiteLLM imports this while it loads its configuration, so an error here stops the start.
"""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from litellm.proxy import proxy_server
from litellm.proxy.shutdown.graceful_shutdown_manager import GracefulShutdownManager

from lrp.errors import ConfigError
from lrp.gateway.callback import LRP_PROXY_Callback
from lrp.gateway.cascades import follow_cascades
from lrp.gateway.config import routed_groups, section
from lrp.gateway.deployments import offers_at_start
from lrp.gateway.dispatch import Dispatcher
from lrp.gateway.feedback import FeedbackDesk
from lrp.gateway.keys import accept_keys, is_admin
from lrp.gateway.launch import GRACE_S, GRACE_VARIABLE, KEY_VARIABLE
from lrp.gateway.limits import ROUTED_PATHS, SHARED_MAX_BODY_MIB, RequestLimits
from lrp.gateway.metrics import metrics_route
from lrp.gateway.names import AnchorNames
from lrp.gateway.rollout import Rollout
from lrp.gateway.settings import GatewaySettings
from lrp.gateway.startup import open_tracker
from lrp.gateway.status_page import status_routes
from lrp.gateway.streams import watch_chat_streams
from lrp.gateway.tracker import Tracker
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site

ROLLOUT_KEY_VARIABLE = "LRP_ROLLOUT_KEY"


def _install() -> LRP_PROXY_Callback:
    settings = GatewaySettings.read(os.environ)
    config = proxy_server.proxy_config.get_config_state()
    workers = int(os.environ.get("NUM_WORKERS", 1))  # LiteLLM sets it for its workers
    tracker = open_tracker(settings, config, workers=workers, offers_of=offers_at_start)
    app, rollout, feedback = proxy_server.app, _open_rollout(settings, config, tracker), None
    if rollout and rollout.site:
        rollout.site.follow()
        feedback = FeedbackDesk(Site(Path(settings.site)), settings.ledger, rollout)
        app.router.routes.append(feedback.route())
    if settings.caller_key_variables:
        accept_keys(os.environ.get(name, "") for name in settings.caller_key_variables)
    names = AnchorNames(routed_groups(config.get("model_list")) if settings.site else {})
    dispatcher = Dispatcher(settings, tracker, workers, rollout, feedback)
    callback = LRP_PROXY_Callback(tracker, dispatcher, names)
    watch_chat_streams(tracker)
    follow_cascades(tracker)
    site = SiteDatabase(Site(Path(settings.site))) if settings.site else None
    app.router.routes.append(metrics_route(tracker.router, workers, site))
    app.router.routes.extend(status_routes(site, is_admin) if site else ())

    # The server is running already, which is too late for `add_middleware`.
    inner = app.middleware_stack or app.build_middleware_stack()
    if os.environ.get("LRP_MAX_BODY_MIB", "").strip():  # `lrp gateway` always sets it
        app.middleware_stack = RequestLimits(inner, settings.max_body_mib, None)
    else:
        app.middleware_stack = RequestLimits(inner, SHARED_MAX_BODY_MIB, ROUTED_PATHS)

    with suppress(RuntimeError, ValueError):  # not in a server's main thread
        for number in (signal.SIGTERM, signal.SIGINT):
            _after_grace(number, tracker.interrupt)
    _close_at_shutdown(callback)
    return callback


def _open_rollout(settings: GatewaySettings, config: Any, tracker: Tracker) -> Rollout | None:
    if settings.rollout is None and not settings.site:
        return None
    master_key = section(config, "general_settings").get("master_key")
    secret = os.environ.get(ROLLOUT_KEY_VARIABLE) or master_key or os.environ.get(KEY_VARIABLE)
    if not (secret or settings.site):
        raise ConfigError(
            f"With no master key, a rollout needs a secret in {ROLLOUT_KEY_VARIABLE}."
        )
    rollout = Rollout(tracker.router, settings.rollout or 0, secret or "")
    rollout.recall(settings.ledger)
    return rollout


def _after_grace(number: signal.Signals, interrupt: Callable[[], None]) -> None:
    """Have a signal that stops the server also call `interrupt`, once requests have had time."""
    loop, stop_server = asyncio.get_running_loop(), signal.getsignal(number)
    grace = GracefulShutdownManager.get_timeout() if GRACE_VARIABLE in os.environ else GRACE_S

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(loop.call_later, grace, interrupt)
        stop_server(number, frame)  # type: ignore[operator, misc]

    if callable(stop_server):
        signal.signal(number, handle)


def _close_at_shutdown(callback: LRP_PROXY_Callback) -> None:
    """A callback is not told of a shutdown, and uvicorn ends by a signal, which skips `atexit`."""
    shut_down = proxy_server.proxy_shutdown_event

    async def close_and_shut_down(*args: Any, **kwargs: Any) -> None:
        try:
            await callback.close()
        finally:
            await shut_down(*args, **kwargs)

    proxy_server.proxy_shutdown_event = close_and_shut_down


hook = _install()
