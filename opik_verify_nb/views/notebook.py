"""A report as the Markdown output of a notebook cell.

It holds no HTML, which some viewers escape. It is made of tight lists alone, because nbconvert's
sanitiser prints the tags of paragraphs, headings and table heads as text.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

from opik_verify_nb.views.excerpt import Excerpt, Line, in_reading_order
from opik_verify_nb.views.plain import Words, one_line, with_code
from opik_verify_nb.views.section import Cell, Link, Section, fitted, text_of, url_of

_ROWS, _WIDTH = 50, 400
# Criteria whose finding, even when it is met, leaves out figures that a reviewer needs.
_FIGURES_IN_NOTE = ("pass_rate", "latency", "cost", "validity")
# Entities, since JupyterLab takes a backslash for maths and `@@0@@` for a marker of its own.
_MARKUP = re.compile(
    r"[`*\[\]<>&~|@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?=[ -]|$)|^\d+[.)](?= |$)",
    re.IGNORECASE,
)
# MathJax reads the page after the Markdown is rendered, and leaves only code alone.
_MATHS = re.compile(r"((?:[$\\]+(?:[.,]?\d)*)+)")


def markdown(heading: Sequence[str], sections: Iterable[Section]) -> str:
    """Sections under a heading, whose first line is bold."""
    heading = [one_line(text, 4 * _WIDTH) for text in heading]
    lines = [*(_bold(text) for text in heading[:1]), *map(_words, heading[1:])]
    return _lists(lines, (_section(fitted(section, _ROWS, _WIDTH)) for section in sections))


def report_markdown(excerpt: Excerpt) -> str:
    facts = [f"{escape(label)}: {_cell(cell)}" for label, cell in excerpt.facts]
    facts += [_cell(Link("Compare view", excerpt.compare_url))] if excerpt.compare_url else []
    heading = [
        _bold(f"{excerpt.look.mark} {excerpt.headline}"),
        f"**Next step:** {_words(excerpt.next_step)}",
        " · ".join(facts),
    ]
    colophon = f"*{escape(excerpt.colophon)}*"
    if excerpt.criteria and not excerpt.what_if and not any(c.implies for c in excerpt.criteria):
        return _all_met([" · ".join(heading[:2]), heading[2]], excerpt, colophon)
    return _lists(
        heading,
        [
            *map(_section, excerpt.what_if),
            _criteria(excerpt.criteria),
            *map(_section, excerpt.sections),
            [colophon],
        ],
    )


def escape(text: str) -> str:
    """One line of text, such that it can make no link, maths or markup."""
    return "".join(
        f"`{part}`" if n % 2 else _MARKUP.sub(lambda found: _entity(found[0]), part)
        for n, part in enumerate(_MATHS.split(text))
    )


def _entity(text: str) -> str:
    return f"{text[:-1]}&#{ord(text[-1])};"


def _lists(heading: list[str], parts: Iterable[Iterable[str]]) -> str:
    """Each part is a list of one entry. With one bullet, they would join into a loose list."""
    blocks = ["\n".join(f"> - {line}" for line in heading if line)]
    entries = filter(None, ("\n  ".join(part) for part in parts))
    blocks += [f"{bullet} {entry}" for bullet, entry in zip(cycle("*+"), entries)]
    return "\n\n".join(filter(None, blocks))


def _all_met(heading: list[str], excerpt: Excerpt, colophon: str) -> str:
    """With nothing to act on, the same facts in one list of as few lines as they need."""
    lines, folds = in_reading_order(excerpt.criteria)
    shared = [line for line in lines if line.state == "passed" and not _shows_note(line)]
    criteria = [_criterion(line) for line in lines if line not in shared]
    criteria += [" · ".join(map(_criterion, shared))] * bool(shared)
    criteria += [_words(fold.words) for fold in folds]
    parts = [*([text] for text in criteria), *map(_short_section, excerpt.sections), [colophon]]
    return _lists(heading, []) + "\n" + "".join("\n* " + "\n  ".join(part) for part in parts)


def _criteria(criteria: Sequence[Line]) -> Iterator[str]:
    lines, folds = in_reading_order(criteria)
    if criteria:
        yield "**Criteria**"
    for line in lines:
        yield f"- {_criterion(line)}"
        if line.implies and line.note:
            yield f"  - {_words(line.note)}"
    yield from (f"- {_words(fold.words)}" for fold in folds)


def _criterion(line: Line) -> str:
    found = (_bold if line.implies else _words)(line.finding)
    text = f"{line.look.mark} {_bold(line.name)}: {found}"
    text += f" ({_words(line.rule)})" * bool(line.rule)
    if line.implies:
        return f"{text}, which implies {line.implies.word.lower()}"
    return f"{text}. {_words(line.note)}" if _shows_note(line) else text


def _shows_note(line: Line) -> bool:
    return bool(line.note) and (line.name in _FIGURES_IN_NOTE or line.state == "not_applicable")


def _short_section(section: Section) -> Iterable[str]:
    """A section on its title's line, if it has little to say."""
    entries = [_words(text) for text in section.sentences if text]
    entries += [" · ".join(_row(section, row)) for row in section.rows]
    if section.code or section.more or len(entries) > (3 if section.folded else 1):
        return _section(section)
    return [" · ".join([_bold(section.title), *entries])]


def _section(section: Section) -> Iterator[str]:
    yield _bold(section.title)
    yield from (f"- {_words(text)}" for text in section.sentences if text)
    rows = [_row(section, row) for row in section.rows]
    # Nothing here can be folded, so short rows that could wait share a line.
    if rows and section.folded and not section.prose:
        rows = [["; ".join(row[0] for row in rows)]]
    for first, *others in rows:
        yield from (f"- {first}", *(f"  - {text}" for text in others))
    if section.more:
        yield f"- {section.more}"
    if section.code:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", section.code))])
        yield from (fence, *filter(str.strip, section.code.splitlines()), fence)


def _row(section: Section, row: tuple[Cell, ...]) -> list[str]:
    """A row's name and short cells in one line, and then a line for each long cell."""
    brief = [f"**{_cell(row[0])}**"] * bool(row[0])
    long: list[str] = []
    for n, (name, cell) in enumerate(zip(section.columns, row, strict=True)):
        if n and cell:
            label = "" if url_of(cell) or not name else f"*{escape(name.lower())}* "
            (long if n in section.prose_in(row) else brief).append(label + _cell(cell))
    return [" · ".join(brief), *long] if long[1:] else [" · ".join([*brief, *long])]


def _cell(cell: Cell) -> str:
    text, url = (_words if isinstance(cell, Words) else escape)(text_of(cell)), url_of(cell)
    return f"[{text}]({url.replace('&', '&amp;').replace('@', '%40')})" if url else text


def _bold(text: str) -> str:
    return f"**{_words(text)}**"


def _words(text: str) -> str:
    return with_code(text, escape, "`{}`".format)
