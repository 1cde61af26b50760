"""Post each promotion and rollback to a URL, in order, and at least once. The URL is a secret."""

import hashlib
import html
import http.client
import urllib.error
import urllib.request
from base64 import b64encode
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec

from lrp.errors import ConfigError
from lrp.site.database import SiteDatabase
from lrp.site.status import Change

WEBHOOK = "webhook"
_TIMEOUT_S = 10
_VERBS = {"promote": "promoted a policy", "rollback": "rolled back"}


class Deliveries(msgspec.Struct, frozen=True):
    """How far the webhook has come.

    Attributes:
        done: How many entries of the history need no more posting.
        trouble: Why the next one has not been taken.
    """

    done: int = 0
    trouble: str | None = None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the post into a GET, which succeeds and delivers nothing."""

    def redirect_request(self, *_: Any) -> None:
        return None


def check_url(url: str) -> str:
    """Return a webhook's URL, or raise an error that does not quote it."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and url.isascii() and url.isprintable() and " " not in url):
        raise ConfigError("--webhook needs a URL such as https://hooks.slack.com/services/...")
    return url


def message(change: Change, site: str) -> dict[str, Any]:
    """Return the body. Its `id` is the same if it is ever sent twice."""
    text = f"LRP {_VERBS[change.action]} for {change.group} at {site}. {change.reason}"
    return {
        "text": html.escape(text, quote=False),  # to Slack, <...> is a link or a mention
        "id": hashlib.sha256(msgspec.json.encode(change)).hexdigest()[:32],
        "site": site,
        **msgspec.to_builtins(change),
    }


def deliver(database: SiteDatabase, url: str | None) -> str | None:
    """Post what is due, up to the first failure, and return what that was.

    With no URL, nothing becomes due: one that is added later is not told old news.
    """
    state = database.get(WEBHOOK, Deliveries) or Deliveries()
    site = database.site.path.resolve().name
    for place, change in enumerate(database.changes()[state.done :], state.done):
        if url and change.action in _VERBS and (trouble := _post(url, message(change, site))):
            database.put(WEBHOOK, Deliveries(place, trouble))
            return trouble
        database.put(WEBHOOK, Deliveries(place + 1))
    return None


def _post(url: str, body: dict[str, Any]) -> str | None:
    """Post with urllib, which logs no URL as httpx does. No error's text is passed on."""
    parts, headers = urlsplit(url), {"Content-Type": "application/json", "User-Agent": "lrp"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(unquote_to_bytes(login)).decode()}"
    bare = parts._replace(netloc=host).geturl()
    request = urllib.request.Request(bare, msgspec.json.encode(body), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        return f"it answered with status {error.code}"
    except (OSError, ValueError, http.client.HTTPException):
        return "it could not be reached"
    return None
