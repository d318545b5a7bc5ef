"""The static part of a verdict's display, which needs no kernel, script or trust."""

from base64 import b64encode

from opik_verify_nb.views.formats.text import to_text
from opik_verify_nb.views.notebook import report_markdown
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.several.report import SeveralReport


class Summary:
    """The report and its picture. Display it in a notebook; elsewhere its repr is the text."""

    def __init__(self, report: Report | SeveralReport):
        self._report = report

    def __repr__(self) -> str:
        return to_text(self._report)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        excerpt = self._report.excerpt()
        # Markdown and no HTML key: an editor in restricted mode blanks any output that has one.
        block = report_markdown(excerpt)
        display({"text/markdown": block, "text/plain": repr(self)}, raw=True)

        if png := self._picture():
            words = f"A picture of the verdict. {excerpt.headline}"
            display({"image/png": b64encode(png).decode(), "text/plain": words}, raw=True)

    def _picture(self) -> bytes | None:
        # Imported after the report is out, which need not wait for the plotting library.
        from opik_verify_nb.views.charts.picture import picture
        from opik_verify_nb.views.several.picture import picture as of_several

        if isinstance(self._report, Report):
            return picture(self._report.outcome)
        return of_several(self._report.panels, self._report.title)
