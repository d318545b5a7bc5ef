"""A part of a report, in a form that every format can draw."""

from dataclasses import dataclass, replace
from functools import cached_property

from opik_verify_nb.gate.wording import count
from opik_verify_nb.views.plain import Words, clip, one_line, visible
from opik_verify_nb.views.templating import safe_url

_SHORT = 28


@dataclass(frozen=True)
class Link:
    """A cell whose text leads to `url`. Without an http(s) address it is only text."""

    text: str
    url: str | None = None


Cell = str | Link


@dataclass(frozen=True, kw_only=True)
class Section:
    """A title, some sentences and a table, all plain text. Each format escapes it.

    Attributes:
        columns: The table's headings. A column with no text in any row is dropped.
        left_out: How many more rows there are.
        items: The `item_id` of each row, where rows are items, for the page to show its detail.
        code: Lines to show as they are, such as a diff.
        folded: Whether a format that can fold it starts with the title alone.
        whole: Whether a short format keeps all its rows.
    """

    title: str
    sentences: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    rows: tuple[tuple[Cell, ...], ...] = ()
    left_out: int = 0
    items: tuple[str, ...] = ()
    code: str = ""
    folded: bool = False
    whole: bool = False

    @cached_property
    def prose(self) -> tuple[int, ...]:
        """The positions of the columns whose text is too long to keep on one line."""
        columns = enumerate(zip(*self.rows, strict=True))
        return tuple(n for n, cells in columns if any(len(text_of(c)) > _SHORT for c in cells))

    def prose_in(self, row: tuple[Cell, ...]) -> tuple[int, ...]:
        """`prose`, or none for a row that is short throughout."""
        return self.prose if any(len(text_of(cell)) > _SHORT for cell in row[1:]) else ()

    @property
    def more(self) -> str:
        """What was left out, in words; empty if nothing was."""
        return f"{count(self.left_out, 'more row')} left out." if self.left_out else ""


def text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


def url_of(cell: Cell) -> str | None:
    return None if isinstance(cell, str) else cell.url


def trace(url: str | None) -> Cell:
    """The cell for a trace's address; empty where there is none to follow."""
    return Link("trace", url) if safe_url(url) else ""


def fitted_cell(cell: Cell, width: int) -> Cell:
    text, url = one_line(text_of(cell), width), safe_url(url_of(cell))
    return Link(text, url) if url else Words(text) if isinstance(cell, Words) else text


def fitted(section: Section, rows: int, width: int) -> Section:
    """The section cut to `rows` rows of `width` characters a cell, with only safe links."""
    kept = section.rows if section.whole and rows else section.rows[:rows]
    table = [[fitted_cell(cell, width) for cell in row] for row in kept]
    used = [n for n in range(len(section.columns)) if any(text_of(row[n]) for row in table)]
    sentences = _first(list(section.sentences), 2 * rows + 4, "more")
    code = _first(section.code.splitlines(), 4 * rows + 8, "more lines")
    return replace(
        section,
        title=one_line(section.title, width),
        sentences=tuple(one_line(text, 4 * width) for text in sentences),
        columns=tuple(one_line(section.columns[n], width) for n in used),
        rows=tuple(tuple(row[n] for n in used) for row in table),
        left_out=section.left_out + len(section.rows) - len(table),
        items=section.items[:rows],
        code="\n".join(clip(visible(line), width) for line in code),
    )


def _first(lines: list[str], most: int, more: str) -> list[str]:
    rest = len(lines) - most
    return [*lines[:most], f"{rest:,} {more} left out."] if rest > 0 else lines
