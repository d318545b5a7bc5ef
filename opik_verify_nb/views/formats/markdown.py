"""The report as a pull-request comment, in GitHub's Markdown."""

import re
from collections.abc import Iterable, Iterator

from opik_verify_nb.views.excerpt import Excerpt, Reportable, in_reading_order
from opik_verify_nb.views.plain import Words, with_code
from opik_verify_nb.views.section import Cell, Link, Section, text_of, url_of

LIMIT = 65_000
# Rows in a list and characters in a cell, tried in turn until the comment fits.
_SIZES = ((20, 200), (10, 120), (3, 80), (0, 40))

# GitHub finds mentions, references, emoji and addresses after it has read any escapes, so
# each is parted by a word joiner, which has no width.
_AUTOLINKED = re.compile(r"@|#(?=\d)|:(?=[\w/+\\-])|www(?=\.)|\bGH-(?=\d)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|^\d+[.)](?= |$)")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "<span>$</span>"})


def to_markdown(report: Reportable) -> str:
    """A comment of at most `LIMIT` bytes, in which all content is text."""
    for rows, width in _SIZES:
        excerpt = report.excerpt(rows, width)
        text = "\n\n".join(_blocks(excerpt)) + "\n"
        if len(text.encode()) <= LIMIT:
            return text
    return f"{_heading(excerpt)}\n\nThe rest of the report is too long for a comment.\n"


def escape(text: str) -> str:
    """One line of text, such that it can make no link, mention, maths or markup."""
    return _escape_html(_MARKUP.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", text))


def _words(text: str) -> str:
    return with_code(text, escape, "`{}`".format)


def _escape_html(text: str) -> str:
    return _AUTOLINKED.sub(lambda found: found[0] + "\u2060", text).translate(_HTML)


def _heading(excerpt: Excerpt) -> str:
    return f"### {escape(excerpt.look.mark)} {_words(excerpt.headline)}"


def _blocks(excerpt: Excerpt) -> Iterator[str]:
    yield _heading(excerpt)
    yield f"**Next step:** {_words(excerpt.next_step)}"
    facts = [f"**{label}:** {_cell(cell)}" for label, cell in excerpt.facts]
    if excerpt.compare_url:
        facts.append(_cell(Link("Compare view", excerpt.compare_url)))
    if facts:
        yield " · ".join(facts)
    for section in excerpt.what_if:
        yield from _section(section)
    yield from _criteria(excerpt)
    for section in excerpt.sections:
        yield from _section(section)
    yield f"<sub>{escape(excerpt.colophon)}</sub>"


def _criteria(excerpt: Excerpt) -> Iterator[str]:
    rows, notes = [], []
    lines, folds = in_reading_order(excerpt.criteria)
    for line in lines:
        name, finding = escape(line.name), _words(line.finding)
        if line.implies:
            name, finding = f"**{name}**", f"**{finding}**<br>{_words(line.note)}"
        elif line.note:
            notes.append(f"- {name}: {_words(line.note)}")
        rows.append([f"{line.look.mark}&nbsp;{line.look.word}", name, finding, _words(line.limit)])
    if rows:
        yield _table(["Result", "Criterion", "Observed", "Rule"], rows)
    for fold in folds:
        yield _words(fold.words)
        notes += [f"- {escape(line.name)}: {_words(line.note)}" for line in fold.lines if line.note]
    if notes:
        yield from _folded("How the other criteria were worked out", ["\n".join(notes)])


def _section(section: Section) -> Iterator[str]:
    body = [_words(text) for text in section.sentences]
    if section.rows:
        rows = [map(_cell, row) for row in section.rows]
        body.append(_table([escape(name) for name in section.columns], rows))
    if section.more:
        body.append(section.more)
    if section.code:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", section.code))])
        body.append(f"{fence}diff\n{section.code}\n{fence}")
    if section.folded:
        yield from _folded(section.title, body)
    else:
        yield from (f"#### {escape(section.title)}", *body)


def _folded(title: str, body: list[str]) -> Iterator[str]:
    # Inside an HTML block, Markdown's escapes are not read and need not be written.
    yield f"<details><summary>{_escape_html(title)}</summary>"
    yield from body
    yield "</details>"


def _table(columns: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [columns, [":--"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Cell) -> str:
    text, url = (_words if isinstance(cell, Words) else escape)(text_of(cell)), url_of(cell)
    return f"[{text}](<{url.replace('&', '&amp;')}>)" if url else text
