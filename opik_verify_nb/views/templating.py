"""HTML from the files in `templates/`. Every value is escaped unless it is `Markup`."""

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from opik_verify_nb.views.plain import Words, visible, with_code

if TYPE_CHECKING:
    from jinja2 import Environment

# No `@` in the host: what stands before one is a password, or a disguise for the real host.
_ADDRESS = re.compile(r"https?://[^\s/\\?#@]+([/?#].*)?", re.IGNORECASE)
_LONGEST_ADDRESS = 2000


def render(template_name: str, **context: Any) -> str:
    """Fill a template. It may use the filters `safe_url` and `words`."""
    return _environment().get_template(template_name).render(**context)


def safe_url(text: Any) -> str | None:
    """An http(s) address, encoded so that no format can read it as markup; else `None`."""
    if not isinstance(text, str) or len(text) > _LONGEST_ADDRESS:
        return None
    text = text.strip()
    if not text.isprintable() or not _ADDRESS.fullmatch(text):
        return None
    host_end = re.match(r"[^/]*//(\[[0-9a-fA-F:]+\])?", text).end()  # type: ignore[union-attr]
    return text[:host_end] + quote(text[host_end:], safe="%/:?#&=+,;@!")


def static(name: str) -> str:
    """The text of a file in `static/`."""
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    # Imported here so that the text report, which needs `safe_url`, starts without it.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters["safe_url"] = safe_url
    environment.filters["words"] = _words
    environment.tests["worded"] = lambda cell: isinstance(cell, Words)
    return environment


def _words(text: str) -> str:
    """A sentence as HTML, with the settings and calls that it names in backticks as code."""
    from markupsafe import Markup, escape

    return Markup(with_code(visible(text), escape, Markup("<code>{}</code>").format))


def _shown(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
