"""Start a site: check all that can be wrong, write its files, and hand over to the supervisor."""

import asyncio
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from lrp.core.files import write_atomic
from lrp.core.hosts import is_loopback
from lrp.core.litellm_config import reference_to
from lrp.errors import ConfigError
from lrp.gateway.config import section
from lrp.gateway.launch import KEY_VARIABLE, Launch, check_port, prepare
from lrp.gateway.settings import GatewaySettings
from lrp.lifecycle.auto.lease import LEARNER_MODULE
from lrp.lifecycle.auto.models import ModelChoice
from lrp.lifecycle.auto.setup import WEBHOOK_VARIABLE, LearnerSetup
from lrp.lifecycle.auto.state import grading_of, open_groups
from lrp.lifecycle.auto.supervisor import SiteSupervisor
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site

_THREADS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "RAYON_NUM", "POLARS_MAX")
_ONE_THREAD = {f"{name}_THREADS": "1" for name in _THREADS} | {"TOKENIZERS_PARALLELISM": "false"}
_STUB = """with open(__file__ := {!r}, "rb") as _source:
    exec(compile(_source.read(), __file__, "exec"))
"""
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Serving:
    """How a site's gateway is to run.

    Attributes:
        config_folder: That of the user's LiteLLM config, where its callbacks may be.
        flags: Fields of `GatewaySettings`.
    """

    host: str
    port: int
    workers: int
    full_logs: bool
    config_folder: Path | None
    ledger: str | None
    flags: Mapping[str, Any]

    @property
    def address(self) -> tuple[str, int]:
        """Where this machine reaches it."""
        return _ANY_ADDRESS.get(self.host, self.host), self.port

    @property
    def url(self) -> str:
        host, port = self.address
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_site(
    setup: LearnerSetup,
    models: ModelChoice,
    serving: Serving,
    *,
    webhook: str | None,
    say: Callable[[str], None],
) -> None:
    """Serve and learn until SIGTERM or Ctrl-C.

    Raises:
        LrpError: If something is wrong. A site that did not exist is not left behind.
    """
    site = Site(Path(setup.site))
    _check_not_itself(setup, serving)
    check_port(serving.host, serving.port)
    grading = asyncio.run(_checked_grading(setup))
    with _undone_if_it_fails(site), closing(SiteDatabase.create(site, serving.ledger)) as database:
        admin, key_note = _admin_key(site, models.config)
        gateway = _gateway(site, models, serving, {**os.environ, **admin})
        open_groups(database, setup, grading)
    environment = gateway.environment | _ONE_THREAD | {WEBHOOK_VARIABLE: webhook or ""}
    learner = Launch([sys.executable, "-P", "-m", LEARNER_MODULE, setup.site], environment)
    welcome = partial(say, _welcome(setup, models, serving, key_note))
    say(f"Starting the gateway on {serving.url}, which takes about 15 seconds.")
    encoded = msgspec.json.encode(setup)
    asyncio.run(SiteSupervisor(gateway, serving.address, learner, encoded, welcome).run())


def _check_not_itself(setup: LearnerSetup, serving: Serving) -> None:
    """The variable that points an application at the gateway also tells LiteLLM where to call."""
    for model in (model for group in setup.groups for model in group.models):
        url = urlsplit(model.url)
        if url.port == serving.port and (is_loopback(model.url) or url.hostname == serving.host):
            raise ConfigError(
                f"The address of {model.target} is this gateway's own. A variable such as "
                "OPENAI_BASE_URL belongs in your application's environment; unset it here."
            )


async def _checked_grading(setup: LearnerSetup) -> str:
    async with setup.grading() as grading, setup.checking() as check:
        return grading_of(grading, check)


@contextmanager
def _undone_if_it_fails(site: Site) -> Iterator[None]:
    existed, before = site.path.exists(), set(site.path.glob("*"))
    was_site = site.database.parent.is_dir()
    try:
        yield
    except BaseException:
        for made in () if was_site else set(site.path.glob("*")) - before:
            shutil.rmtree(made) if made.is_dir() else made.unlink()
        if not existed and site.path.is_dir():
            site.path.rmdir()
        raise


def _admin_key(site: Site, config: Mapping[str, Any]) -> tuple[dict[str, str], str]:
    """Return the variable to add if the user has set no master key, and where the key is."""
    own = section(config, "general_settings").get("master_key")
    if own and own != reference_to(KEY_VARIABLE):
        return {}, "the config's master_key"
    in_config = section(config, "environment_variables").get(KEY_VARIABLE)
    if in_config or os.environ.get(KEY_VARIABLE, "").strip():
        return {}, f"the key in {KEY_VARIABLE}"
    if not site.admin_key.exists():
        write_atomic(site.admin_key, f"sk-{secrets.token_hex(24)}\n", private=True)
    return {KEY_VARIABLE: site.admin_key.read_text().strip()}, f"the key in {site.admin_key}"


def _write_config(path: Path, config: Mapping[str, Any], source: Path | None) -> None:
    """LiteLLM looks beside a config for the modules that it names, so each gets a stub there."""
    import yaml

    text = yaml.safe_dump(config, sort_keys=False)
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir(mode=0o700)
    write_atomic(path, text, private=True)
    for module in set(re.findall(r"(?<![\w./-])((?:[\w-]+\.)+)\w", text)):
        name = f"{module[:-1].replace('.', '/')}.py"
        if source and len(name) < 200 and (source / name).is_file():
            write_atomic(path.parent / name, _STUB.format(str(source / name)), private=True)


def _gateway(site: Site, models: ModelChoice, serving: Serving, environ: dict[str, str]) -> Launch:
    _write_config(config := site.gateway_config(serving.port), models.config, serving.config_folder)
    settings = GatewaySettings.read(
        environ,
        site=str(site.path),
        ledger=site.ledger_location,
        mode="enforce",
        on_error="fallback",
        caller_key_variables=models.caller_keys,
        **serving.flags,
    )
    return prepare(
        config,
        settings,
        host=serving.host,
        port=serving.port,
        workers=serving.workers,
        full_logs=serving.full_logs,
        environ=environ,
    )


def _welcome(setup: LearnerSetup, models: ModelChoice, serving: Serving, admin_key: str) -> str:
    lines = [""]
    for group in setup.groups:
        candidates = ", ".join(str(model.target) for model in group.models[1:])
        lines.append(
            f"Model {group.name}: the anchor is {group.anchor.target}; trying {candidates}."
        )
    callers = f"the key in {models.caller_keys[0]}, as today" if models.caller_keys else admin_key
    lines += [
        f"Base URL: {serving.url}/v1 (for Anthropic's clients, {serving.url})",
        f"Callers present {callers}.",
        f"Status: `lrp status {setup.site}`, or {serving.url}/lrp/ with {admin_key}.",
    ]
    return "\n".join(lines)
