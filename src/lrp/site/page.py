"""The live page. Its script only asks for the key, and fetches the page again."""

import base64
import hashlib
from importlib import resources

from markupsafe import Markup

from lrp.evaluate.report.html import render
from lrp.ledger.report.text import measured_saving
from lrp.site import wording
from lrp.site.charts import charts_of
from lrp.site.overview import SiteStatus

_SCRIPT = (resources.files(__package__) / "templates" / "status.js").read_text(encoding="utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()


def render_page(status: SiteStatus | None, *, trouble: str | None = None) -> str:
    """Return the page. With no status it says why, or else asks for the admin's key."""
    return render(
        "status.html",
        package=__package__,
        status=status,
        trouble=trouble,
        wording=wording,
        charts_of=charts_of,
        measured_saving=measured_saving,
        script=Markup(_SCRIPT),
        script_digest=_DIGEST,
    )
