"""Each static format of a verdict, and a reader's view of the markup in it."""

from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from markdown_it import MarkdownIt

from opik_verify_nb.views.formats import page
from tests.widget.driver import Driver


def displayed(verdict):
    """The outputs that displaying the summary leaves in a notebook."""
    with mock.patch("IPython.display.display") as display:
        verdict.summary()._ipython_display_()
    return [call.args[0] for call in display.call_args_list]


def summary(verdict):
    with mock.patch("opik_verify_nb.views.charts.picture.picture", return_value=None):
        return displayed(verdict)[0]["text/markdown"]


def html(verdict):
    """The page without its picture and the plotting library, which are slow and hold no text."""
    with (
        mock.patch.object(page, "picture", return_value=None),
        mock.patch.object(page, "_plotly_js", return_value=""),
        TemporaryDirectory() as folder,
    ):
        return verdict.to_html(Path(folder, "page.html")).read_text(encoding="utf-8")


def details(verdict, rows=range(4)):
    """The detail that the explorer opens for some rows of `items`; if blocked, all it shows."""
    shown, blocked = Driver(verdict), verdict.status == "blocked"
    found = shown.canvas.html if blocked else ""
    for row in () if blocked else rows:
        shown.use("tab", "items").use("kind", "All")
        for page_number in range(len(verdict.items)):
            if any(control["data-key"] == str(row) for control in shown.controls("open")):
                break
            shown.send("page", "items", page_number)
        opened = shown.use("open", str(row)).canvas.html.partition('<div class="ov-item"')
        found += opened[1] + opened[2].partition('<div class="ovx-')[0]
    shown.widget.close()
    return found


def picture(verdict):
    """The PNG of the summary, if it has one."""
    outputs = [output for output in displayed(verdict) if "image/png" in output]
    return b64decode(outputs[0]["image/png"]) if outputs else None


FORMATS = {
    "text": repr,
    "summary": summary,
    "markdown": lambda verdict: verdict.to_markdown(),
    "junit": lambda verdict: verdict.to_junit(),
    "page": html,
}


class Reading(HTMLParser):
    """The `tags`, `attributes`, `links` and `text` of some HTML."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.links, self.text = [], set(), [], ""
        self.feed(source)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}
        self.links += [value for name, value in attributes if tag == "a" and name == "href"]

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self.text += data


def table_rows(verdict, title):
    """The cells of the Markdown report's table under `title`, without its headings."""
    section = verdict.to_markdown().split(title)[1]
    table = MarkdownIt().enable("table").render(section).partition("<tbody>")[2]
    rows = table.partition("</tbody>")[0].split("<tr>")[1:]
    return [
        [Reading(cell).text.strip().replace("\u2060", "") for cell in row.split("</td>")[:-1]]
        for row in rows
    ]


def rendered(markdown):
    return Reading(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))
