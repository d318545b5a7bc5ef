"""The explorer without a browser. Its HTML is read, and clicks arrive as comm messages."""

import json
from html.parser import HTMLParser


class _Controls(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.found = []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        if "data-action" in dict(attributes):
            self.found.append(dict(attributes))


class Driver:
    def __init__(self, verdict):
        self.widget = verdict.widget()
        self.header, self.canvas = self.widget.children

    def controls(self, action=None):
        found = _Controls(self.canvas.html).found
        return [control for control in found if action in (None, control["data-action"])]

    def send(self, action, key="", value=None):
        self.canvas._handle_custom_msg({"action": action, "key": key, "value": value}, [])
        return self

    def use(self, action, key="", value=None):
        """Work a control, which must be on show and enabled."""
        usable = [c for c in self.controls(action) if "disabled" not in c]
        control = next(c for c in usable if c["data-key"] == key)
        return self.send(action, key, control.get("data-value") if value is None else value)

    def pick(self, plot, words):
        """Click the mark whose tooltip holds these words."""
        (row,) = (
            row
            for trace in self.canvas.plots[plot]["data"]
            for row, text in zip(
                trace.get("customdata", ()), trace.get("hovertext", ()), strict=True
            )
            if words in text
        )
        return self.send("pick", plot, row)

    @property
    def tab(self):
        return next(c["data-key"] for c in self.controls("tab") if c["aria-selected"] == "true")

    @property
    def ids(self):
        return list(self.widget.selection["item_id"])

    @property
    def state(self):
        """All that a notebook would save of it. Not-a-number would break the browser's parser."""
        parts = (self.widget, self.header, self.canvas)
        return json.dumps([p.get_state() for p in parts], allow_nan=False, ensure_ascii=False)

    def tour(self):
        """The state after each step of a walk through every tab, field and slow part."""
        yield self.state
        for tab in [control["data-key"] for control in self.controls("tab")]:
            self.use("tab", tab)
            if "data-lazy" in self.canvas.html:
                self.send(f"{tab}.load")
            yield self.state
            for plot, figure in self.canvas.plots.items():
                for row in [row for t in figure["data"] for row in t.get("customdata", ())][-1:]:
                    yield self.send("pick", plot, row).state
            for control in self.controls("criterion")[:3] + self.controls("slices.slice")[:1]:
                yield self.use(control["data-action"], control["data-key"]).state
            if self.controls("slices.field"):
                for position in range(self.canvas.html.count("<option") // 2):
                    yield self.use("slices.field", "1", str(position)).state
            for control in self.controls("policy.set"):
                if control["data-key"].startswith("subgroup_key"):
                    yield self.use(
                        "policy.set", control["data-key"], "checked" not in control
                    ).state
        if self.controls("tab"):
            self.use("tab", "items").use("kind", "All")
            for control in self.controls("open")[:2] + self.controls("sort"):
                yield self.use(control["data-action"], control["data-key"]).state
