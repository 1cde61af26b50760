"""The object that a LiteLLM configuration names: `callbacks: [lrp.gateway.hook.hook]`.

LiteLLM imports this while it loads its configuration, so an error here stops the start.
"""

import os
from typing import Any

from litellm.proxy import proxy_server

from lrp.gateway.callback import LRP_PROXY_Callback
from lrp.gateway.settings import GatewaySettings
from lrp.gateway.startup import open_tracker

_settings = GatewaySettings.read(os.environ)
_config = proxy_server.proxy_config.get_config_state()
_workers = int(os.environ.get("NUM_WORKERS", 1))  # LiteLLM sets it for its workers

hook = LRP_PROXY_Callback(_settings, open_tracker(_settings, _config, workers=_workers))

# A callback is not told of a shutdown, and uvicorn ends by a signal, which skips `atexit`.
_shut_down = proxy_server.proxy_shutdown_event


async def _close_and_shut_down(*args: Any, **kwargs: Any) -> None:
    try:
        await hook.close()
    finally:
        await _shut_down(*args, **kwargs)


proxy_server.proxy_shutdown_event = _close_and_shut_down
