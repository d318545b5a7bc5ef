"""The report as plain text, for a terminal, a log or a repr."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from opik_verify_nb.views.excerpt import Line, Reportable, in_reading_order
from opik_verify_nb.views.section import Cell, Section, text_of, url_of

WIDTH = 100
ROWS = 6
# One character for another, so that columns stay aligned.
_MARKS = {"✓": "+", "✗": "x", "–": "-", "·": "-", "−": "-", "×": "x"}
_SIGNS = {"→": "->", "≤": "<=", "≥": ">=", "…": "...", "±": "+/-"}
# GitHub Actions runs a line of a log that starts with `::` as a command, however it is indented.
_LOG_COMMAND = re.compile(r"^(\s*)::")


def to_text(report: Reportable, encoding: str = "utf-8") -> str:
    """The report within 100 columns, links aside, in characters that `encoding` can hold."""
    excerpt = report.excerpt(ROWS)
    layout = _Layout(encoding or "ascii")
    facts = " · ".join(f"{label}: {text_of(cell)}" for label, cell in excerpt.facts)
    ending = [f"Compare: {excerpt.compare_url}"] if excerpt.compare_url else []
    blocks = [
        [*layout.wrap(f"{excerpt.look.mark} {excerpt.headline}", 0, 2), *layout.wrap(facts, 2)],
        *(layout.section(section) for section in excerpt.what_if),
        layout.criteria(excerpt.criteria),
        *(layout.section(section) for section in excerpt.sections),
        [*ending, *layout.wrap(excerpt.colophon)],
        layout.wrap(f"Next step: {excerpt.next_step}", 0, 2),
    ]
    return "\n\n".join(filter(None, ("\n".join(block) for block in blocks)))


def sections_text(sections: Iterable[Section], encoding: str = "utf-8") -> str:
    """Some sections alone, laid out as in the report."""
    layout = _Layout(encoding or "ascii")
    return "\n\n".join("\n".join(layout.section(section)) for section in sections)


class _Layout:
    """Lines of text. Characters are replaced before they are measured."""

    def __init__(self, encoding: str):
        self._encoding = encoding
        lacking = {
            sign: plain
            for sign, plain in (_MARKS | _SIGNS).items()
            if not sign.encode(encoding, "ignore")
        }
        self._plain = str.maketrans(lacking)

    def spell(self, text: str) -> str:
        encoded = text.translate(self._plain).encode(self._encoding, "backslashreplace")
        return encoded.decode(self._encoding)

    def wrap(self, text: str, indent: int = 0, hang: int = 0) -> list[str]:
        lines = textwrap.wrap(
            self.spell(text),
            WIDTH,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_on_hyphens=False,
        )
        return [_LOG_COMMAND.sub(r"\1\\::", line) for line in lines]

    def criteria(self, criteria: tuple[Line, ...]) -> Iterator[str]:
        lines, folds = in_reading_order(criteria)
        words = max((len(line.look.word) for line in lines), default=0)
        names = max((len(line.name) for line in lines), default=0)
        margin = words + names + 8
        for line in lines:
            label = f"{line.look.mark} {line.look.word:{words}}  {line.name:{names}}"
            yield from self.wrap(f"{label}  {line.measured}", 2, margin - 2)
            if line.state != "reported":
                yield from self.wrap(line.note, margin + 2)
        for fold in folds:
            yield from self.wrap(fold.words, 2, 2)

    def section(self, section: Section) -> Iterator[str]:
        yield from self.wrap(section.title)
        for text in section.sentences:
            yield from self.wrap(text, 2, 2)
        yield from self._table(section)
        yield from self.wrap(section.more, 2)
        for line in section.code.splitlines():
            yield from self.wrap(line, 2, 4)

    def _table(self, section: Section) -> Iterator[str]:
        """Aligned columns where they fit, else one record per row."""
        cells = [[self.spell(url_of(cell) or text_of(cell)) for cell in r] for r in section.rows]
        grid = [[self.spell(name) for name in section.columns], *cells]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        margin = sum(width + 2 for width in widths[:-1])
        # The last column may wrap if it has room and holds no address.
        wraps = margin <= WIDTH // 2 and not any(url_of(c) for row in section.rows for c in row)
        named = any(url_of(row[0]) for row in section.rows)
        if cells and not named and (wraps or 2 + margin + widths[-1] <= WIDTH):
            for texts in grid:
                yield from self.wrap(
                    "  ".join(map(str.ljust, texts, widths, strict=True)), 2, margin
                )
            return
        for row in section.rows:
            yield from self._record(section, row)

    def _record(self, section: Section, row: tuple[Cell, ...]) -> Iterator[str]:
        brief, long = [text_of(row[0])], []
        for n, (name, cell) in enumerate(zip(section.columns[1:], row[1:], strict=True), 1):
            if url := url_of(cell):
                label = name if name.lower() == text_of(cell) else f"{name} ({text_of(cell)})"
                long.append(self.spell(f"    {label}: {url}"))
            elif cell and n not in section.prose_in(row) and not long:
                brief.append(f"{name.lower()}: {cell}")
            elif cell:
                long += self.wrap(f"{name}: {cell}", 4, 2)
        yield from self.wrap(" · ".join(brief), 2, 4)
        if url := url_of(row[0]):
            yield f"    {url}"
        yield from long
