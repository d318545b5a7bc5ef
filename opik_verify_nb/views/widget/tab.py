"""What a tab of the explorer is. `tabs.TABS` lists them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from opik_verify_nb.analysis.charts import Chart
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.charts.parts import Spec

if TYPE_CHECKING:
    from opik_verify_nb.views.widget.state import State


@dataclass
class Content:
    """A tab's template values, and each of its plots with the chart that it draws."""

    values: dict[str, Any] = field(default_factory=dict)
    plots: dict[str, tuple[Chart, Spec]] = field(default_factory=dict)

    def plot(self, name: str, chart: Chart, draw: Callable[[Chart], Spec]) -> None:
        self.plots[name] = chart, draw(chart)


class Tab:
    """One tab of one verdict, drawn by `templates/widget/NAME.html`, where it is `tab`.

    The action `NAME.ACTION` calls its method `on_ACTION(key, value)`. A form's value is a dict of
    its named fields. A `VerifyError` from an action is shown to the user.

    Attributes:
        criteria: The explorer opens on this tab if one of these decided the verdict.
        decision: The decision as it may be shown, so redacted if the report is.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    criteria: ClassVar[tuple[str, ...]] = ()

    def __init__(self, state: State):
        self.state, self.decision = state, state.decision
        self._content: Content | None = None

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        return not decision.withheld

    @property
    def columns(self) -> list[str]:
        """Keys of the item table's further columns that this tab is about, which stay in view."""
        return self.state.table.deciding

    def build(self) -> Content:
        """What the tab shows. It is kept until one of the tab's own actions has run."""
        return Content()

    @property
    def content(self) -> Content:
        if self._content is None:
            self._content = self.build()
        return self._content

    def act(self, action: str, key: str, value: Any) -> None:
        try:
            getattr(self, f"on_{action}")(key, value)
        finally:
            self._content = None
