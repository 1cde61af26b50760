"""What `lrp gateway` has each LiteLLM worker run first, so that the config needs no change."""

import logging
from typing import Any

import litellm
from litellm.proxy import proxy_server


def add_hook() -> None:
    """Add the hook as soon as the configuration is loaded, which may replace all callbacks."""
    load_config = proxy_server.proxy_config.load_config

    async def load_config_and_hook(*args: Any, **kwargs: Any) -> Any:
        ours = logging.getLogger("lrp.gateway")
        ours.disabled = True  # `lrp gateway` has given the warnings of a start already
        loaded = await load_config(*args, **kwargs)
        from lrp.gateway.hook import hook

        ours.disabled = False
        if hook not in litellm.callbacks:
            litellm.callbacks.append(hook)
        return loaded

    proxy_server.proxy_config.load_config = load_config_and_hook  # type: ignore[method-assign]
    litellm.suppress_debug_info = True
