"""Split a policy's `lrp.yaml`: the deciding keys go into the release, the rest into the store."""

from pathlib import Path
from typing import Any

from lrp.core.files import read_yaml, write_yaml
from lrp.core.passwords import password_variables, without_password
from lrp.policy.config import Config, ServerConfig
from lrp.policy.release import SERVER_FILE, read_server_file

_RELEASE_HEADING = f"# A release never changes. Server settings are in ../../{SERVER_FILE}.\n"
_SERVER_HEADING = "# The server settings of every release in this store. You may edit them.\n"


def copy_deciding_keys(source: Path, copy: Path) -> None:
    """Copy a configuration without its server settings or comments: either may hold a secret."""
    keys = {k: v for k, v in read_yaml(source).items() if k not in ServerConfig.model_fields}
    write_yaml(copy, keys, heading=_RELEASE_HEADING, like=source)


def update_server_file(store: Path, config: Config, source: Path) -> list[str]:
    """Set in the store each server setting that `config` sets; return what to tell the operator.

    The others stay, so that a new fit, which sets none, does not end the sharing of state.
    """
    path, present = store / SERVER_FILE, _as_written(ServerConfig(**read_server_file(store)))
    changes = {key: new for key, new in _as_written(config).items() if new != present.get(key)}
    if not changes:
        return []
    document = (read_yaml(path, keep_comments=True) if path.exists() else None) or {}
    heading = "" if document else _SERVER_HEADING
    document.update(changes)
    write_yaml(path, document, heading=heading, like=source)
    return [f"Set {', '.join(changes)} in {path}, which servers read when they load a release."] + [
        f"The password of state_url was not copied. Set {name} wherever this store is served."
        for name in password_variables(changes.get("state_url", ""))
    ]


def _as_written(config: ServerConfig) -> dict[str, Any]:
    """Return the server settings that are set, with no password."""
    keys = config.model_dump(include=set(ServerConfig.model_fields), exclude_unset=True)
    return keys | ({"state_url": without_password(config.state_url)} if config.state_url else {})
