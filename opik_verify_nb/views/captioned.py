"""A table that is displayed under a sentence on what it shows."""

from collections.abc import Iterable
from html import escape

import pandas as pd

from opik_verify_nb.gate.decision import Outcome
from opik_verify_nb.views.plain import visible

_HYPOTHETICAL = "HYPOTHETICAL: these figures are from `what_if`, not from the real verdict."

# The rows at each end that pandas prints.
_PRINTED = 30


class CaptionedFrame(pd.DataFrame):
    """A DataFrame that displays `attrs["note"]` first. Frames derived from it are plain.

    Its display spells out control characters, and leaves out the columns in `attrs["hidden"]`.
    """

    def __repr__(self) -> str:
        note = visible(self.attrs.get("note", ""))
        table = repr(self._displayed()) if len(self) or not note else ""
        return "\n".join(filter(None, [note, table]))

    def _repr_html_(self) -> str:
        note = escape(visible(self.attrs.get("note", "")))
        table = self._displayed()._repr_html_() if len(self) or not note else ""
        caption = f'<p class="tex2jax_ignore mathjax_ignore">{note}</p>' if note else ""
        return caption + (table or "")

    def _displayed(self) -> pd.DataFrame:
        frame = pd.DataFrame(self).drop(columns=self.attrs.get("hidden", []), errors="ignore")
        texts = frame.select_dtypes(["object", "string", "category"])
        for name, column in texts.items():
            frame[name] = column.map(_spelled_out, na_action="ignore")
        return frame.rename(columns=_spelled_out)


def captioned(frame: pd.DataFrame, outcome: Outcome, hidden: Iterable[str] = ()) -> pd.DataFrame:
    """`frame` under its own note, and under a mark if the outcome is hypothetical.

    The columns `hidden` stay in the frame, and out of its display.
    """
    shown = CaptionedFrame(frame)
    shown.attrs = dict(frame.attrs)
    notes = [_HYPOTHETICAL * outcome.context.hypothetical, frame.attrs.get("note")]
    if (hidden := list(hidden)) and len(frame):
        shown.attrs["hidden"] = hidden
        notes.append(f"Redacted here, and whole in the frame: {', '.join(hidden)}.")
    if any(notes):
        shown.attrs["note"] = " ".join(filter(None, notes))
    return shown


def printable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame itself or, if printing it would emit control characters, one that spells them."""
    ends = (
        frame.iloc[[*range(_PRINTED), *range(-_PRINTED, 0)]] if len(frame) > 2 * _PRINTED else frame
    )
    texts = ends.select_dtypes(["object", "string", "category"]).items()
    cells = (cell for _, column in texts for cell in column.array if isinstance(cell, str))
    return (
        frame
        if all(cell.isprintable() or visible(cell) == cell for cell in cells)
        else CaptionedFrame(frame)
    )


def _spelled_out(value: object) -> object:
    return visible(value) if isinstance(value, str) else value
