"""The Policy tab: a hypothetical verdict beside the real one, and saving its policy."""

import difflib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from opik_verify_nb.analysis import what_if
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.gate.policy_file import read_document
from opik_verify_nb.views.names import has_case_policy
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.theme import STATES, status_look
from opik_verify_nb.views.widget.controls import Controls
from opik_verify_nb.views.widget.tab import Content, Tab

if TYPE_CHECKING:
    from opik_verify_nb.views.widget.state import State

_MOST_LINES = 200


@dataclass(frozen=True)
class _Offer:
    """What saving would do: put `text` at `path`, in place of `old` if there is such a file."""

    path: Path
    old: bytes | None
    text: str


class PolicyTab(Tab):
    """The values that the user tries on a release verdict.

    Attributes:
        overrides: The controls that were moved, as arguments of `what_if`.
        report: The report under them; the explorer's own until one is moved.
    """

    name, title = "policy", "Policy"

    def __init__(self, state: "State"):
        super().__init__(state)
        self.reset()

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        return super().offered(decision) and not has_case_policy(decision)

    def on_set(self, control: str, value: Any) -> None:
        self.set(control, value)
        self.state.drop_hypothetical_filter()

    def on_step(self, step: str, _: Any = None) -> None:
        steps = {"offer": self.offer, "save": self.save, "cancel": self.cancel}
        steps.get(step, self.reset)()
        if step not in steps:
            self.state.drop_hypothetical_filter()

    def build(self) -> Content:
        return Content(self.context())

    @cached_property
    def _controls(self) -> Controls:
        return Controls(self.decision)

    def reset(self) -> None:
        self.overrides: dict[str, Any] = {}
        self.report = self.state.report
        self.cancel()

    def cancel(self) -> None:
        self._offer: _Offer | None = None
        self._notice = ""

    def set(self, control: str, value: Any) -> None:
        real = self._controls.real
        key, value = self._controls.read(real | self.overrides, control, value)
        overrides = {k: v for k, v in (self.overrides | {key: value}).items() if v != real[k]}
        self.reset()
        if overrides:
            self.overrides, self.report = overrides, self.state.report.what_if(**overrides)

    def offer(self) -> None:
        """Show what saving would write, and where."""
        self.cancel()
        try:
            self._offer = _rehearse(self._policy)
        except VerifyError as error:
            self._notice = f"{error.message} {error.next_step}"

    def save(self) -> None:
        """Write what was offered, unless the file has changed since."""
        if (offered := self._offer) is None:
            return
        self.offer()
        if self._offer is None:
            return
        if offered != self._offer:
            self._notice = "Nothing was written, as the file has changed. Check it again."
            return
        self._offer = None
        try:
            self._policy.save(offered.path, overwrite=offered.old is not None)
            self._notice = f"Wrote {offered.path}. Verify again for a verdict under it."
        except VerifyError as error:
            self._notice = f"{error.message} {error.next_step}"

    def context(self) -> dict[str, Any]:
        outcome = self.report.outcome
        changes = [
            (row.name, STATES[row.real], row.real_finding, STATES[row.hypothetical], row[-1])
            for row in what_if.changes(outcome).itertuples()
            if row.real in STATES
        ]
        return {
            "groups": self._controls.groups(self._controls.real | self.overrides),
            "real": _verdict(outcome.context.real or outcome),
            "hypothetical": _verdict(outcome) if outcome.context.hypothetical else None,
            "blocked": isinstance(outcome, Blocked) and outcome.next_step,
            "changes": changes,
            "diff": what_if.policy_diff(outcome).splitlines()[3:][:_MOST_LINES],
            "moved": bool(self.overrides),
            "threshold": outcome.context.changes.get("pass_threshold"),
            "offer": self._offer and self._offered(self._offer),
            "notice": self._notice,
        }

    @property
    def _policy(self) -> Policy:
        policy = self.report.outcome.policy
        assert isinstance(policy, Policy)
        return policy

    def _offered(self, offer: _Offer) -> dict[str, Any]:
        old = (offer.old or b"").decode("utf-8-sig", errors="replace").splitlines()
        new = offer.text.splitlines()
        lines = list(difflib.unified_diff(old, new, n=_MOST_LINES, lineterm=""))[3:]
        return {
            "path": str(offer.path),
            "replaces": offer.old is not None,
            "lines": lines,
            "validated": self._policy.judge_validated,
        }


def _verdict(outcome: Outcome) -> dict[str, Any]:
    look = status_look(outcome.status, outcome.context.hypothetical)
    return {"look": look, "reason": one_line(outcome.reason, 400)}


def _rehearse(policy: Policy) -> _Offer:
    """Save over a scratch copy of the file, so that what is shown is what `save` writes."""
    path = policy.target
    old = read_document(path) if path.exists() else None
    with TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        if old is not None:
            copy.write_bytes(old)
        return _Offer(path, old, policy.save(copy, overwrite=True).read_text(encoding="utf-8"))
