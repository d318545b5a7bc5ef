"""The static part of a verdict's display, which needs no kernel, script or trust."""

from base64 import b64encode

from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.notebook import markdown_block
from opik_verify_nb.views.report import report
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.formats.text import to_text


class Summary:
    """The report and its picture. Display it in a notebook; elsewhere its repr is the text."""

    def __init__(self, decision: Decision):
        self._decision = decision

    def __repr__(self) -> str:
        return to_text(self._decision)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        records = report(self._decision)
        # Markdown and no HTML key: an editor in restricted mode blanks any output that has one.
        block = markdown_block(render("summary.html", report=records))
        display({"text/markdown": block, "text/plain": repr(self)}, raw=True)

        # Imported after the report is out, which need not wait for the plotting library.
        from opik_verify_nb.views.charts.picture import picture

        if png := picture(self._decision):
            words = f"A picture of the verdict. {records.headline}"
            display({"image/png": b64encode(png).decode(), "text/plain": words}, raw=True)
