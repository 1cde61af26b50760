"""Start the real LiteLLM proxy with the hook, after the checks that need no LiteLLM."""

import asyncio
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lrp.core.litellm_config import reference_to, variable_in
from lrp.errors import ConfigError
from lrp.gateway.config import connections, read_config, section
from lrp.gateway.settings import GatewaySettings
from lrp.install import require

KEY_VARIABLE = "LITELLM_MASTER_KEY"
# The seconds that requests have to finish after SIGTERM. Docker kills a process after ten.
GRACE_VARIABLE, GRACE_S = "GRACEFUL_SHUTDOWN_TIMEOUT", 5
_ADDRESS_ENDINGS = ("_API_BASE", "_BASE_URL")
_BUNDLED = (
    *("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"),
    *("BLOG_POSTS", "POLICY_TEMPLATES"),
)
# No telemetry, and none of the files that LiteLLM would download. The environment can override.
OFFLINE = {"LITELLM_TELEMETRY_DISABLED": "true"} | {f"LITELLM_LOCAL_{n}": "True" for n in _BUNDLED}


class Launch(NamedTuple):
    """A process to start."""

    command: list[str]
    environment: dict[str, str]

    def __repr__(self) -> str:
        return f"Launch({self.command})"  # the environment holds keys


def require_litellm() -> None:
    """Raise unless the `gateway` extra is installed."""
    require("litellm")


def prepare(
    path: Path,
    settings: GatewaySettings,
    *,
    host: str = "127.0.0.1",
    port: int = 4000,
    workers: int = 1,
    full_logs: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> Launch:
    """Check everything that a start needs, and return the command that starts the proxy.

    Raises:
        LrpError: With the cause, if the gateway could not serve.
    """
    require_litellm()
    from lrp.gateway.startup import open_tracker

    config = read_config(path)
    _check_encoding(path)
    # LiteLLM gets the very values that are checked here, and does not have to find them again.
    environ = with_dotenv(environ)
    _check_unread(config, _dotenv().keys() - environ.keys())
    general = section(config, "general_settings")
    if not general.get("key_management_system"):  # else LiteLLM fetches the secrets itself
        environ |= _referred_to(config, environ)
    check_port(host, port)
    asyncio.run(open_tracker(settings, config, workers=workers).close())

    hooks = [] if full_logs else ["lrp.gateway.worker:withhold_content"]
    hooks += ["lrp.gateway.worker:log_failed_requests_only"] if settings.site and hooks else []
    hooks += [environ.get("LITELLM_WORKER_STARTUP_HOOKS", ""), "lrp.gateway.worker:add_hook"]
    command = [sys.executable, "-P", "-c", "from litellm import run_server; run_server()"]
    command += ["--config", str(path), "--host", host, "--port", str(port)]
    # A worker that imports LiteLLM on a busy machine must not be taken for dead.
    command += ["--num_workers", str(workers), "--timeout_worker_healthcheck", "120"]
    ours = {"LITELLM_WORKER_STARTUP_HOOKS": ",".join(filter(None, hooks)), **settings.variables()}
    return Launch(command, {**OFFLINE, GRACE_VARIABLE: str(GRACE_S), **environ, **ours})


def with_dotenv(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the environment with what LiteLLM would add to it from a .env file."""
    return (_dotenv() if _reads_dotenv(environ) else {}) | dict(environ)


def _dotenv() -> dict[str, str]:
    from dotenv import dotenv_values, find_dotenv

    return {k: v for k, v in dotenv_values(find_dotenv(usecwd=True)).items() if v is not None}


def _check_encoding(path: Path) -> None:
    try:
        path.read_bytes().decode()
    except UnicodeDecodeError:
        raise ConfigError(f"LiteLLM reads only UTF-8. Save {path} as that.") from None


def _reads_dotenv(environ: Mapping[str, str]) -> bool:
    disabled = environ.get("PYTHON_DOTENV_DISABLED", "").lower() in ("1", "true", "t", "yes", "y")
    return environ.get("LITELLM_MODE", "DEV") == "DEV" and not disabled


def _check_unread(config: Mapping[str, Any], unread: set[str]) -> None:
    """Refuse an address that stands only in an unread .env, if a deployment would have taken it."""
    addresses = sorted(name for name in unread if name.endswith(_ADDRESS_ENDINGS))
    if addresses and not all(params.get("api_base") for _, params in connections(config)):
        raise ConfigError(
            f"{addresses[0]} stands only in .env, which LiteLLM does not read as it is set up, so "
            "prompts could go to the provider's public address. Export it, or remove it there."
        )


def _referred_to(config: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that routed requests need.

    LiteLLM reads references before it sets the config's `environment_variables`, so those that
    are referred to must be in its environment from the start.

    Raises:
        ConfigError: If one is empty.
    """
    known = dict(environ)
    for name, value in section(config, "environment_variables").items():
        source = variable_in(value)
        known[name] = known.get(source, known.get(name, "")) if source else str(value or "")
    key = section(config, "general_settings").get("master_key") or reference_to(KEY_VARIABLE)
    if (variable := variable_in(key)) and not known.get(variable, "").strip():
        raise ConfigError(
            f"The gateway needs a key that callers must present. Set {variable}, for example: "
            f'export {variable}="sk-$(openssl rand -hex 24)"'
        )
    needed = {variable: ""} if variable else {}
    for group, params in connections(config):
        needed |= dict.fromkeys(filter(None, map(variable_in, params.values())), group)
    # With its `api_base` unset, a private model's prompts would go to the public API.
    if missing := [name for name in needed if not known.get(name, "").strip()]:
        hint = "" if _reads_dotenv(environ) else " As it is set up, LiteLLM reads no .env file."
        raise ConfigError(
            f"Set {', '.join(missing)}, which the group {needed[missing[0]]!r} refers to.{hint}"
        )
    return {name: known[name] for name in needed}


def check_port(host: str, port: int) -> None:
    """Raise unless the port is free. LiteLLM would move from 4000 to a random one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise ConfigError(f"Cannot use {host}:{port}: {cause}. Change --host or --port.") from None
