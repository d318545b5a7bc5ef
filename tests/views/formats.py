"""Each static format of a verdict, and a reader's view of the markup in it."""

from html.parser import HTMLParser
from unittest import mock

from markdown_it import MarkdownIt

from opik_verify_nb.views import page
from opik_verify_nb.views.item_detail import item_detail


def displayed(verdict):
    """The outputs that displaying the summary leaves in a notebook."""
    with mock.patch("IPython.display.display") as display:
        verdict.summary()._ipython_display_()
    return [call.args[0] for call in display.call_args_list]


def summary(verdict):
    with mock.patch("opik_verify_nb.views.picture.picture", return_value=None):
        return displayed(verdict)[0]["text/markdown"]


def html(verdict):
    """The page without its picture and the plotting library, which are slow and hold no text."""
    with (
        mock.patch.object(page, "picture", return_value=None),
        mock.patch.object(page, "_plotly_js", return_value=""),
    ):
        return page.to_html(verdict._decision)


def details(verdict):
    """The detail of the first few items."""
    return "".join(item_detail(verdict._decision, n) for n in range(4))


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


def rendered(markdown):
    return Reading(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))
