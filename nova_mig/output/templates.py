"""A page that needs no other file, from its template and its one script."""

import base64
import hashlib
from datetime import datetime, timezone
from importlib import resources

import jinja2

from nova_mig.output.escape import printable


def _file(name: str) -> str:
    return resources.files("nova_mig.output").joinpath(name).read_text("utf-8")


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%d %H:%M} UTC"


def render(name: str, now: float, **values: object) -> str:
    """In ASCII, so that no locale matters."""
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script = _file(f"{name}.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = environment.from_string(_file(f"{name}.html"))
    page = template.render(moment=moment(now), script=script, digest=digest, **values)
    return page.encode("ascii", "xmlcharrefreplace").decode()
