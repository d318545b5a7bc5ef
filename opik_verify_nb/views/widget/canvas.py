"""The browser's half of the explorer: it shows HTML and plots, and reports what is clicked."""

import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from opik_verify_nb.views.templating import static

# Requests for plotly.js queue up while the kernel is busy, and one answer serves them all.
_QUIET_SECONDS = 3


class Canvas(anywidget.AnyWidget):
    """Its traits hold only what is on show, so saved state does not grow with the suite.

    Attributes:
        html: The open tab, escaped by its templates.
        plots: The plotly figure for each `data-plot` element.
        picked: The row of the mark that is selected, by plot.
        model: The model's id, by which the browser asks whether its kernel is still there.
    """

    _esm = static("plot.js") + files(__package__).joinpath("explorer.js").read_text(
        encoding="utf-8"
    )
    _css = files(__package__).joinpath("explorer.css").read_text(encoding="utf-8")

    html = traitlets.Unicode().tag(sync=True)
    plots = traitlets.Dict().tag(sync=True)
    picked = traitlets.Dict().tag(sync=True)
    model = traitlets.Unicode().tag(sync=True)

    def __init__(self, act: Callable[[str, str, Any], None], **traits: Any):
        super().__init__(**traits)
        self._act, self.model = act, self.model_id
        self._answered = -float("inf")
        self.on_msg(self._receive)

    def _receive(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if message["action"] == "plotly":
            self._send_plotly()
            return
        try:
            self._act(message["action"], message.get("key", ""), message.get("value"))
        finally:
            self.send({"done": message.get("sender")})

    def _send_plotly(self) -> None:
        from plotly.offline import get_plotlyjs

        # A message is not saved with the notebook; a trait would add 5 MB to it.
        if time.monotonic() - self._answered > _QUIET_SECONDS:
            self.send({"plotly": True}, [get_plotlyjs().encode()])
            self._answered = time.monotonic()

    def __repr__(self) -> str:
        return "Canvas()"
