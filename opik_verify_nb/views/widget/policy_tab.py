"""The Policy tab: a hypothetical verdict beside the real one, and saving its policy."""

import difflib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opik_verify_nb.analysis import what_if
from opik_verify_nb.analysis.chances import chances_of
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.policy import Policy, keys_of
from opik_verify_nb.gate.policy_file import BOM, read_document, write_document
from opik_verify_nb.views import chance_words
from opik_verify_nb.views.names import has_case_policy
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.theme import STATES, status_look
from opik_verify_nb.views.widget.controls import Controls
from opik_verify_nb.views.widget.filters import criterion_filter
from opik_verify_nb.views.widget.tab import Content, Tab

if TYPE_CHECKING:
    from opik_verify_nb.views.widget.state import State

_MOST_LINES = 200


@dataclass(frozen=True)
class _Edit:
    """Putting `text` at `path`, in place of `old` if there is such a file."""

    path: Path
    old: bytes | None
    text: str

    @property
    def lines(self) -> list[str]:
        """The new text, marked against the old."""
        encoding = "utf-16" if (self.old or b"")[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        old, new = (self.old or b"").decode(encoding), self.text.removeprefix(BOM)
        diff = difflib.unified_diff(old.splitlines(), new.splitlines(), n=_MOST_LINES, lineterm="")
        return list(diff)[3:]


class PolicyTab(Tab):
    """The values that the user tries on a release verdict.

    Attributes:
        overrides: The controls that were moved, as arguments of `what_if`.
        report: The report under them; the explorer's own until one is moved.
    """

    name, title = "policy", "Policy"

    def __init__(self, state: State):
        super().__init__(state)
        self.overrides: dict[str, Any] = {}
        self.report = state.report
        self._saved: dict[str, Any] | None = None
        self.on_cancel()

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        return super().offered(decision) and not has_case_policy(decision)

    def build(self) -> Content:
        return Content(self.context())

    def on_set(self, control: str, value: Any) -> None:
        real = self._controls.real
        key, value = self._controls.read(real | self.overrides, control, value)
        self._try({k: v for k, v in (self.overrides | {key: value}).items() if v != real[k]})

    def on_reset(self, *_: Any) -> None:
        self._saved = None
        self._try({})

    def on_criterion(self, name: str, _: Any = None) -> None:
        if isinstance(decision := self.report.outcome, Decision):
            self.state.filters.toggle(criterion_filter(decision, name, hypothetical=True))

    def on_cancel(self, *_: Any) -> None:
        self._offer: _Edit | None = None
        self._written: _Edit | None = None
        self._notice = ""

    def on_offer(self, *_: Any) -> None:
        """Show what saving would write, and where."""
        self.on_cancel()
        path, real = self._policy.target, (self.decision.context.real or self.decision).policy
        assert real is not None
        try:
            old = read_document(path) if path.exists() else None
            text = self._policy.saved_text(path, old or b"", self._saved or real.values)
            self._offer = _Edit(path, old, text)
        except VerifyError as error:
            self._notice = f"{error.message} {error.next_step}"

    def on_save(self, *_: Any) -> None:
        """Write what was offered, unless the file has changed since."""
        if (offered := self._offer) is None:
            return
        self.on_offer()
        if self._offer is None:
            return
        if offered != self._offer:
            self._notice = "Nothing was written, as the file has changed. Check it again."
            return
        self._offer = None
        try:
            write_document(offered.path, offered.text, overwrite=offered.old is not None)
        except VerifyError as error:
            self._notice = f"{error.message} {error.next_step}"
            return
        self._written, self._saved = offered, self._policy.values
        self._notice = f"Wrote {offered.path}. Verify again for a verdict under it."

    def context(self) -> dict[str, Any]:
        outcome = self.report.outcome
        changes = [
            (row.name, STATES[row.real], row.real_finding, STATES[row.hypothetical], row[-1])
            for row in what_if.changes(outcome).itertuples()
            if row.real in STATES
        ]
        edit = self._offer or self._written
        saved = keys_of(edit.text.encode()).values if edit else self._policy.values
        return {
            "groups": self._controls.groups(self._controls.real | self.overrides),
            "real": self._real,
            "hypothetical": _verdict(outcome) if outcome.context.hypothetical else None,
            "blocked": isinstance(outcome, Blocked) and outcome.next_step,
            "changes": changes,
            "diff": what_if.policy_diff(outcome).splitlines()[3:][:_MOST_LINES],
            "moved": bool(self.overrides),
            "threshold": outcome.context.changes.get("pass_threshold"),
            "offer": self._offer,
            "written": self._written,
            "unsaved": [key for key, value in self._policy.values.items() if value != saved[key]],
            "notice": self._notice,
        }

    @cached_property
    def _real(self) -> dict[str, Any]:
        return _verdict(self.decision.context.real or self.decision)

    @cached_property
    def _controls(self) -> Controls:
        return Controls(self.decision)

    @property
    def _policy(self) -> Policy:
        policy = self.report.outcome.policy
        assert isinstance(policy, Policy)
        return policy

    def _try(self, overrides: dict[str, Any]) -> None:
        self.on_cancel()
        self.state.filters.remove("hypothetical")
        self.overrides = overrides
        self.report = self.state.report.what_if(**overrides) if overrides else self.state.report


def _verdict(outcome: Outcome) -> dict[str, Any]:
    look = status_look(outcome.status, outcome.context.hypothetical)
    shown = {"look": look, "reason": one_line(outcome.reason, 400), "chances": [], "basis": ""}
    if isinstance(outcome, Decision):
        found = chances_of(outcome, or_steady=True)
        shown["chances"] = chance_words.side_by_side(found)
        shown["basis"] = chance_words.basis(found) if found and found.suite.same.pairs else ""
    return shown
