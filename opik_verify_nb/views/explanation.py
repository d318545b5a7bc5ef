"""A verdict explained: is it noise, how close is it, where is it, and what would settle it."""

import textwrap
from dataclasses import dataclass, replace

import pandas as pd

from opik_verify_nb.analysis.chances import UNCHANGED, chances_of
from opik_verify_nb.analysis.checks import broken_checks
from opik_verify_nb.analysis.margins import margins, measure
from opik_verify_nb.analysis.noise import RUN_TESTS, run_tests
from opik_verify_nb.analysis.power import RERUN, detectable_drop, items_to_rerun
from opik_verify_nb.analysis.resampling import RATIOS, ratio_intervals
from opik_verify_nb.analysis.slices import find_slices
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.views import sentences
from opik_verify_nb.views.captioned import captioned
from opik_verify_nb.views.notebook import markdown
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.rerun_advice import advice, rerun_lines
from opik_verify_nb.views.section import Section
from opik_verify_nb.views.theme import Look, status_look

_LONGEST = 900


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation:
    """Display it, or read its frames. Those of a blocked verdict are empty.

    Attributes:
        look: The status as a heading.
        reason: Why the status is what it is.
        sections: Each question as a `title`, with its answer in plain `sentences`.
        margins: One row per gate, with its distance from the limit.
        checks: The checks that broke, with the number of regressed items.
        run_tests: The run-level test of the candidate, and of each rerun.
        unchanged: How often each criterion, and `any`, would hold unchanged code, and how often
            it would keep it from shipping in any way.
        ratios: The candidate's p90 latency and mean cost over the baseline's, with intervals.
        slices: The slices that fell. Under `redact`, only by tags and the subgroup key.
        rerun: The items that more runs could settle.
        detectable_drop: The smallest fall in the share of runs passed that this suite would
            detect 4 times in 5, if any.
    """

    look: Look
    reason: str
    sections: tuple[Section, ...]
    margins: pd.DataFrame
    checks: pd.DataFrame
    run_tests: pd.DataFrame
    unchanged: pd.DataFrame
    ratios: pd.DataFrame
    slices: pd.DataFrame
    rerun: pd.DataFrame
    detectable_drop: float | None = None

    def __repr__(self) -> str:
        lines = textwrap.wrap(f"{self.look.word}: {self.reason}", 100, subsequent_indent="  ")
        bullet = textwrap.TextWrapper(100, "  - ", "    ", break_on_hyphens=False)
        for section in self.sections:
            lines += ["", section.title, *map(bullet.fill, section.sentences)]
            lines += textwrap.indent(section.code, "      ").splitlines()
        return "\n".join(lines)

    def _repr_markdown_(self) -> str:
        return markdown([f"{self.look.mark} {self.look.word}: {self.reason}"], self.sections)


def explanation(decision: Outcome) -> Explanation:
    """The explanation of a decision, or of why there is none."""
    why_blank, distances, gates = "Nothing was compared", [], None
    if isinstance(decision, Decision):
        why_blank, measured = "Figures are withheld", measure(decision)
        gates = margins(decision, measured)
        # An unmet gate is named even where rates are withheld.
        distances = [*sentences.gates(decision, gates, measured)]
    blank = Explanation(
        look=status_look(decision.status, decision.context.hypothetical),
        reason=one_line(decision.reason, _LONGEST),
        sections=(_section(why_blank, [*distances, decision.next_step]),),
        margins=margins(decision) if gates is None else gates,
        checks=pd.DataFrame(columns=["check", "items"]),
        run_tests=pd.DataFrame(columns=RUN_TESTS),
        unchanged=pd.DataFrame(columns=UNCHANGED),
        ratios=pd.DataFrame(columns=RATIOS),
        slices=captioned(find_slices(decision), decision),
        rerun=pd.DataFrame(columns=RERUN),
    )
    if isinstance(decision, Blocked) or decision.withheld:
        return blank
    comparison = decision.gated
    tests, held, checks = run_tests(comparison), chances_of(decision), broken_checks(comparison)
    rerun, drop = items_to_rerun(decision), detectable_drop(comparison)
    ratios = ratio_intervals(decision.comparison)
    # Two figures that the gate could not compare have no meaningful ratio either.
    unlike = [name for name, c in decision.criteria.items() if c.state == "not_evaluated"]
    ratios = ratios[~ratios["name"].isin(unlike)].reset_index(drop=True)
    differ = bool(tests["p"].iloc[0] <= ALPHA or blank.slices["stands_out"].any())
    answers = {
        "Is it noise?": [
            *sentences.noise(decision, tests, blank.slices),
            *sentences.scores(decision),
            *sentences.hold_rate(decision, held),
            *sentences.ratios(decision, ratios),
        ],
        "How close is it?": distances,
        "Where is it?": [*sentences.places(decision, blank.slices, checks)],
        "What would settle it?": [
            *advice(decision),
            *sentences.smallest_drop(decision, drop, differ),
        ],
    }
    *sections, last = (_section(*answer) for answer in answers.items() if answer[1])
    return replace(
        blank,
        sections=(*sections, replace(last, code=rerun_lines(decision))),
        checks=checks,
        run_tests=tests,
        unchanged=held.unchanged if held else blank.unchanged,
        ratios=ratios,
        rerun=rerun.reset_index(drop=True),
        detectable_drop=drop[0] / drop[1] if drop else None,
    )


def _section(title: str, answer: list[str]) -> Section:
    return Section(title=title, sentences=tuple(one_line(text, _LONGEST) for text in answer))
