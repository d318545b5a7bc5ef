"""A table that is displayed under a sentence on what it shows."""

from html import escape

import pandas as pd

from opik_verify_nb.gate.decision import Decision

_HYPOTHETICAL = "HYPOTHETICAL: these figures are from `what_if`, not from the real verdict."


class Noted(pd.DataFrame):
    """A DataFrame that shows `attrs["note"]` first. Frames derived from it are plain."""

    def __repr__(self) -> str:
        return self.attrs.get("note", "") + (f"\n{super().__repr__()}" if len(self) else "")

    def _repr_html_(self) -> str:
        table = super()._repr_html_() if len(self) else ""
        note = escape(self.attrs.get("note", ""))
        return f'<p class="tex2jax_ignore mathjax_ignore">{note}</p>{table or ""}'


def noted(frame: pd.DataFrame, decision: Decision) -> pd.DataFrame:
    """`frame` under its own note, and under a mark if the decision is hypothetical."""
    notes = [_HYPOTHETICAL * decision.hypothetical, frame.attrs.get("note")]
    if not any(notes):
        return frame
    shown = Noted(frame)
    shown.attrs = frame.attrs | {"note": " ".join(filter(None, notes))}
    return shown
