"""The runs measured something, against a baseline that can be trusted."""

from collections.abc import Iterator

import pandas as pd

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.check_outcomes import new_failures
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.outcomes import is_scored, passing
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import Criterion, passed_if, review_items, review_suite
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.rule import REVIEW, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import IN_ORDER, count, sentence

# Fewer outputs than this may be alike by chance.
FEWEST_ALIKE = 5
# Nothing, or a structure that holds nothing, such as `{"answer": ""}`.
_EMPTY = r'\s*|\s*[\[{](?:[\s\[\]{},]|""|null|"\w+":)*'
_READ_OUTPUTS = "Check that the candidate's outputs are recorded, and that its checks read them."


def validity(comparison: Comparison, policy: Keys) -> Criterion:
    items = comparison.items
    order, unapproved = [*_of_the_order(comparison)], comparison.pair.choice.unapproved
    findings = [*order, *([unapproved] if unapproved else []), *_of_outputs(comparison)]
    can_pass = comparison.scored.any() and not comparison.scores_only
    if can_pass and not passing(items, "candidate").any():
        remedy = "Check the task and its checks, since they pass nothing, and run both sides again."
        findings.append(("no item passes", remedy))
    concerns = tuple(words for words, _ in findings)
    review = [review_suite(sentence(words)) for words in concerns]
    unknown = _after_a_crash(items)
    if unknown.any():
        words = (
            f"the baseline crashed on {count(int(unknown.sum()), 'item')} that the candidate fails"
        )
        findings.append(
            (words, f"Run the baseline again, to see how it answers {{items}}. {IN_ORDER}")
        )
        why = "The baseline crashed here, so the candidate's failure may be a regression."
        review.append(review_items(comparison.ids(unknown), why))
    crashes = {side: int(items[f"{side}_runs_crashed"].sum()) for side in SIDES}
    note = "Crashed runs: {baseline:,} in the baseline, {candidate:,} in the candidate.".format(
        **crashes
    )
    return Criterion(
        state=passed_if(not findings),
        observed={f"{side}_crashes": number for side, number in crashes.items()},
        limit="real results, an approved baseline",
        finding="; ".join(words for words, _ in findings) or "the runs measured something",
        note=note + (" The baseline crashed on {items}." if unknown.any() else ""),
        remedy=findings[0][1] if findings else "",
        items=comparison.ids(unknown),
        review=tuple(review),
        concerns=concerns,
        acceptable=not order,
    )


def _after_a_crash(items: pd.DataFrame) -> pd.Series:
    """The failures that may be regressions: a crash does not say how the baseline would answer."""
    change = items["change"]
    slipping = items["safety"] & (items["candidate_runs_failed"] > 0) & (change != "regressed")
    return ((change == "still_failing") | slipping) & (items["baseline_runs_crashed"] > 0)


def _of_the_order(comparison: Comparison) -> Iterator[tuple[str, str]]:
    items, pair = comparison.items, comparison.pair
    if not pair.choice.by_date:
        return
    failing = items["safety"] & (items["change"] == "still_failing")
    if (items["safety"] & comparison.fixed).any() or len(
        new_failures(items, comparison.checks, failing, SIDES[::-1])
    ):
        older = pair.baseline.experiment_id or pair.baseline.name
        yield (
            "only dates say which side is the baseline, and the other order fails `safety`",
            f"If {pair.baseline.name} is the baseline, set `baseline_run_id: {older}`, "
            "or verify the two experiments as two arguments, the baseline first.",
        )


def _of_outputs(comparison: Comparison) -> Iterator[tuple[str, str]]:
    runs = comparison.runs
    if not runs["output"].count():
        return
    ran = runs["error"].isna()
    written = ran & runs["output"].notna() & ~_is_empty(runs["output"])
    sides = [runs["side"] == side for side in SIDES]
    before, after = (count_by_item(runs, written & side) > 0 for side in sides)
    emptied = before & ~after & (count_by_item(runs, ran & sides[1]) > 0)
    if not written.any():
        yield "every output is empty", _READ_OUTPUTS
    elif emptied.sum() > before.sum() / 10:
        yield f"the outputs of {count(int(emptied.sum()), 'item')} turned empty", _READ_OUTPUTS
    elif after.sum() >= FEWEST_ALIKE and before.any() and _alike(runs, written & sides[1]):
        # Where every right answer was the same, a candidate that is always right is alike too.
        right = written & sides[0] & truth(runs["passed"])
        if not _alike(runs, right if right.any() else written & sides[0]):
            yield "the candidate gives every item the same output", _READ_OUTPUTS


def _is_empty(output: pd.Series) -> pd.Series:
    # A pattern costs time for every byte, and the first character rules out most outputs.
    first = output.str.slice(0, 1)
    doubtful = output[truth(first.isin(["", "[", "{"])) | truth(first.str.isspace())]
    empty = pd.Series(truth(doubtful.str.fullmatch(_EMPTY)), index=doubtful.index)
    return empty.reindex(output.index, fill_value=False)


def _alike(runs: pd.DataFrame, rows: pd.Series) -> bool:
    first, last = runs["output"][rows.idxmax()], runs["output"][rows[::-1].idxmax()]
    return first == last and bool((runs["output"] == first)[rows].all())


def _simulate(trials: Trials, _: Keys) -> Statuses:
    items = trials.items
    none_passes = trials.any(is_scored(items)) & ~trials.any(passing(items, "candidate"))
    return {REVIEW: (none_passes & (not trials.scores_only)) | trials.any(_after_a_crash(items))}


RULE = Rule("validity", validity, REVIEW, simulate=_simulate, keys=())
