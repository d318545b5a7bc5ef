"""HTML in the one form that every notebook viewer shows: a block inside a Markdown output."""

import re

# JupyterLab looks for maths, code spans and its own `@@0@@` markers before it parses HTML.
_ENTITIES = {ord(sign): f"&#{ord(sign)};" for sign in "$\\`@"}
_LAYOUT = re.compile(r"(?<=>)\n[ \n]*|(?<!\n)\n[ \n]*(?=<)")


def markdown_block(html: str) -> str:
    """Escaped HTML as the value of a `text/markdown` output.

    A blank line would end the block, so it holds no newline: one beside a tag is taken as the
    template's layout, and one between words becomes `<br>`.
    """
    text = re.sub(r"\r\n?", "\n", html.strip())
    joined = _LAYOUT.sub(" ", text).replace("\n", "<br>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{joined.translate(_ENTITIES)}</div>'
