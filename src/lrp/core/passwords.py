"""Keep the password of `state_url` out of files: the URL names a variable in its place."""

import logging
import os
import re
from urllib.parse import quote

_IN_QUERY = re.compile(r"([?&])(\w*password)=[^&]+")
_BEFORE_HOST = re.compile(r"://(?:([^:@/]*:)[^@].*|[^:@/][^:]*)@")
_VARIABLE = re.compile(r"\$\{(LRP_STATE_\w+)\}")

_log = logging.getLogger(__name__)


def without_password(url: str) -> str:
    """Return the URL with ``${LRP_STATE_PASSWORD}`` where it had a password."""
    url = _IN_QUERY.sub(lambda m: f"{m[1]}{m[2]}=${{LRP_STATE_{m[2].upper()}}}", url)
    return _BEFORE_HOST.sub(r"://\1${LRP_STATE_PASSWORD}@", url)


def password_variables(url: str) -> list[str]:
    """Return the environment variables that the URL names."""
    return _VARIABLE.findall(url)


def with_password(url: str) -> str:
    """Return the URL with the value of each variable that it names. Warn of one that is unset."""
    for name in password_variables(url):
        if not os.environ.get(name):
            _log.warning("state_url needs a password in %s. Without it, no state is shared.", name)
    return _VARIABLE.sub(lambda found: quote(os.environ.get(found[1], ""), safe=""), url)
