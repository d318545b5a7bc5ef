"""A way into each of several verdicts' explorers."""

from typing import Any

import ipywidgets

from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.several.report import SeveralReport
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.widget.explorer import Explorer


class Picker(ipywidgets.VBox):
    """The table and a list of verdicts, over the chosen one's explorer. Only that one is built.

    Attributes:
        choice: The list. Its `value` is a verdict's name.
        explorer: The chosen verdict's explorer; None if there are no verdicts.
    """

    def __init__(self, several: SeveralReport):
        self._reports = dict(several.verdicts)
        self._table = ipywidgets.HTML(
            render("several_table.html", parts_shown=several.excerpt().sections[:1])
        )
        options = [
            (f"{report.look.mark} {one_line(name, 80)} · {report.look.word.lower()}", name)
            for name, report in self._reports.items()
        ]
        self.choice = ipywidgets.Dropdown(
            options=options, description="Explore", layout={"width": "max-content"}
        )
        self.explorer: Explorer | None = None
        self._shown = ""
        super().__init__([self._table, self.choice], layout={"width": "100%", "min_width": "0"})
        self.choice.observe(self._open, "value")
        self._open()

    def close(self) -> None:
        """Close its parts too, so that none stays in the kernel or in saved widget state."""
        if self.comm:
            own = (part for each in self.children[:2] for part in (each.layout, each.style))
            for part in (*own, *self.children, self.layout):
                part.close()
        super().close()

    def __repr__(self) -> str:
        return "Explorers of the verdicts. Run this cell to choose one."

    def _open(self, _: Any = None) -> None:
        if (name := self.choice.value) is not None:
            if replaced := self.explorer:
                # A finding that was accepted there has given it a new verdict.
                self._reports[self._shown] = replaced._report
            self._shown, self.explorer = name, Explorer(self._reports[name])
            self.children = (self._table, self.choice, self.explorer)
            if replaced:
                replaced.close()
