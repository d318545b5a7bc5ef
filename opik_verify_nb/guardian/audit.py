"""A comparison checked against a manifest: every finding, in Guardian's order."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column, positions, truth
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import count_by_item, key_of, lookup, per_row
from opik_verify_nb.evidence.pair import aligned
from opik_verify_nb.evidence.schema import CHECK_KEYS, SIDES, TEXT
from opik_verify_nb.gate.blockers import same_experiment
from opik_verify_nb.gate.decision import Decision, Outcome
from opik_verify_nb.guardian.finding_codes import IDENTITY_CODES, Code
from opik_verify_nb.guardian.manifest import PRESERVE, Manifest

FINDINGS = ["code", "side", "item_id", "evaluator", "critical"]
SCORE_KEYS = ["item_id", "evaluator"]

_UNREAD_FACTS = (Fact.TAGS, Fact.ITEM_TAGS, Fact.THRESHOLDS, Fact.LATENCY, Fact.COST)


@dataclass(frozen=True, kw_only=True, eq=False)
class Audit(Comparison):
    """A comparison, with what a manifest finds in it. With repeats, the worst run counts.

    Attributes:
        cases: One row per required `item_id`, in the manifest's order: its `entry` there,
            counted from 1, its reviewed `content_sha256`, and whether it is `critical`.
        scores: One row per case and `evaluator`, with `critical` and the `review_ref` of any
            exception. For each side, `_complete` says that every run has a usable score and
            `_failed` that any run's misses the threshold. `_with_failures` adds the rest.
        gaps: The findings about the evidence, as `FINDINGS`; null where a column does not apply.
    """

    manifest: Manifest
    cases: pd.DataFrame
    scores: pd.DataFrame
    gaps: pd.DataFrame

    @property
    def comparable(self) -> bool:
        return self.gaps.empty

    @cached_property
    def findings(self) -> pd.DataFrame:
        """`gaps` if there are any, else the findings about scores."""
        if not self.comparable:
            return self.gaps
        both = [self.failures("unreviewed"), self.failures("blocking")]
        found = pd.concat(both).sort_index(kind="stable")
        return found.sort_values("evaluator", kind="stable", ignore_index=True)

    @cached_property
    def totals(self) -> pd.DataFrame:
        """By `evaluator`, each side's passes and the new failures. Empty if not comparable."""
        counts = {f"{side}_passes": ~self.scores[f"{side}_failed"] for side in SIDES}
        frame = pd.DataFrame(counts | {"new_failures": self.scores["new_failure"]})
        totals = frame.groupby(self.scores["evaluator"]).sum()
        return totals if self.comparable else totals[:0]

    def failures(self, kind: str) -> pd.DataFrame:
        """The rows of `scores` that have the flag `kind`, as `FINDINGS`."""
        rows = self.scores.loc[self.scores[kind], [*SCORE_KEYS, "critical"]]
        if kind == "unreviewed":
            return rows.assign(code=Code.UNREVIEWED_FAILURE.value, side="baseline")[FINDINGS]
        return rows.assign(code=Code.FAILED.value, side="candidate")[FINDINGS]

    def shown_ids(self, rows: pd.DataFrame) -> pd.Series:
        """The `item_id` of some rows as text, as `items` has it: a report's copy may hash ids."""
        ids = self.items["item_id"].array.take(rows["item_id"].array.codes, allow_fill=True)
        return as_text_column(pd.Series(ids, rows.index))


def audit(comparison: Comparison, manifest: Manifest) -> Audit:
    """Check a comparison that has an item for each case, scored by the manifest's evaluators."""
    cases = _keyed(manifest.cases, comparison).assign(entry=manifest.cases.index + 1)
    scores = score_states(comparison, cases[["item_id", "critical"]])
    exceptions = _keyed(manifest.exceptions, comparison)
    exceptions = exceptions.astype({"evaluator": _evaluators(comparison)})
    scores["review_ref"] = lookup(exceptions, "review_ref", scores, SCORE_KEYS)
    scores = _with_failures(scores, manifest.mode)
    return Audit(
        **{field.name: getattr(comparison, field.name) for field in fields(Comparison)},
        manifest=manifest,
        cases=cases,
        scores=scores,
        gaps=_gaps(comparison, manifest, cases, scores),
    )


def audit_of(outcome: Outcome) -> Audit | None:
    """What a case policy found; None under another policy, or if blocked."""
    if isinstance(outcome, Decision) and isinstance(outcome.comparison, Audit):
        return outcome.comparison
    return None


def findings(outcome: Outcome) -> pd.DataFrame:
    """The findings as users read them; no rows under another policy, or if blocked."""
    types = dict.fromkeys(FINDINGS, TEXT) | {"critical": bool}
    if (found := audit_of(outcome)) is None:
        return pd.DataFrame(columns=FINDINGS).astype(types)
    return found.findings.assign(item_id=found.shown_ids(found.findings)).astype(types)


def steps_to_complete(info: Info) -> list[str]:
    """How to supply what the source has lost, of what a case policy reads."""
    return [gap.next_step for gap in info.gaps if gap.lost and gap.fact not in _UNREAD_FACTS]


def is_complete(info: Info) -> bool:
    """Whether the source vouches that no run or result is left out."""
    finished = info.status in (None, "completed")
    return finished and info.export_complete and not steps_to_complete(info)


def cases_run(comparison: Comparison, side: str) -> pd.DataFrame:
    """One row per `item_id` that a side ran, in the source's order, as a receipt would list it.

    It has `content_sha256`, and whether any run `crashed` or has its `state_unknown`.
    """
    runs = comparison.runs
    runs = runs.loc[runs["side"] == side, ["item_id", "error", "state_unknown"]]
    ids = runs[["item_id"]]
    rows = ids[~key_of(ids, ["item_id"]).duplicated()].reset_index(drop=True)
    experiment = comparison.pair.experiments[SIDES.index(side)]
    columns = {
        "content_sha256": aligned(experiment.items, "content_sha256", ids["item_id"].dtype),
        "crashed": count_by_item(ids[runs["error"].notna()]) > 0,
        "state_unknown": count_by_item(ids[runs["state_unknown"]]) > 0,
    }
    return rows.assign(**{name: per_row(column, rows) for name, column in columns.items()})


def evaluator_results(comparison: Comparison, columns: list[str]) -> pd.DataFrame:
    """Keys and `columns` of the results that an `evaluator` of the policy grades."""
    checks = comparison.checks[[*CHECK_KEYS, *columns]]
    evaluator = checks["check"].cat.set_categories(_evaluators(comparison).categories)
    results = checks.assign(evaluator=evaluator)
    return results[evaluator.notna()] if evaluator.hasnans else results


def _evaluators(comparison: Comparison) -> pd.CategoricalDtype:
    """The type of `evaluator`, which sorts in the policy's order."""
    names = [evaluator.name for evaluator in comparison.scoring.evaluators]
    return pd.CategoricalDtype(pd.Index(names, dtype=TEXT))


def _keyed(listed: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    """One of the manifest's lists, with the comparison's `item_id` for its `case_id`."""
    ids = comparison.items["item_id"]
    item_id = ids.array.take(positions(listed["case_id"], ids))
    return listed.drop(columns="case_id").assign(item_id=item_id)


def score_states(comparison: Comparison, cases: pd.DataFrame) -> pd.DataFrame:
    """One row for each of `cases` and `evaluator`, with each side's `_complete` and `_failed`."""
    names = _evaluators(comparison)
    evaluators = pd.DataFrame({"evaluator": pd.Categorical(names.categories, dtype=names)})
    scores = cases.merge(evaluators, how="cross")
    results = evaluator_results(comparison, ["passed"])
    # A run with two results from one evaluator counts once, and not at all if either is missing.
    run = key_of(results, CHECK_KEYS)
    usable = ~run.duplicated() & ~run.isin(run[results["passed"].isna()])
    flags = pd.DataFrame({"usable": usable, "failed": truth(~results["passed"])})
    key, wanted = key_of(results, SCORE_KEYS), key_of(scores, SCORE_KEYS)
    for side in SIDES:
        own = results["side"] == side
        runs = flags[own].groupby(key[own], sort=False).sum().reindex(wanted, fill_value=0)
        runs = runs.set_axis(scores.index)
        due = per_row(comparison.items[f"{side}_runs_total"], scores)
        scores[f"{side}_complete"] = runs["usable"] == due
        scores[f"{side}_failed"] = runs["failed"] > 0
    return scores


def _with_failures(scores: pd.DataFrame, mode: str) -> pd.DataFrame:
    before, after = scores["baseline_failed"], scores["candidate_failed"]
    new = scores["baseline_complete"] & ~before & after
    critical = scores["critical"] & after
    return scores.assign(
        new_failure=new,
        critical_failure=critical,
        # A failure of the baseline that needs an exception and lacks one.
        unreviewed=before & scores["review_ref"].isna() & (mode == PRESERVE),
        # A failure of the candidate that nothing excuses.
        blocking=new | critical if mode == PRESERVE else after,
    )


def _gaps(
    comparison: Comparison, manifest: Manifest, cases: pd.DataFrame, scores: pd.DataFrame
) -> pd.DataFrame:
    parts = []
    for side, experiment in zip(SIDES, comparison.pair.experiments, strict=True):
        whole = list(_experiment_gaps(experiment.info, side, manifest))
        found = [pd.DataFrame(whole, columns=["code", "evaluator"])] if whole else []
        found += _case_gaps(comparison, side, cases, scores)
        parts += [part.assign(side=side) for part in found]
    if same_experiment(*comparison.pair.experiments):
        parts.append(pd.DataFrame({"code": [Code.SAME_RUN.value], "side": None}))
    types = {"code": TEXT, "side": TEXT, "evaluator": _evaluators(comparison)}
    types["item_id"] = comparison.items["item_id"].dtype
    if not parts:
        return scores[:0].assign(code="", side="")[FINDINGS]
    gaps = pd.concat(
        [part.reindex(columns=list(types)).astype(types) for part in parts], ignore_index=True
    )
    critical = gaps["item_id"].notna() & per_row(comparison.items["safety"], gaps)
    return gaps.assign(critical=critical)[FINDINGS]


def _experiment_gaps(info: Info, side: str, manifest: Manifest) -> Iterator[tuple[str, str | None]]:
    """The code, and any evaluator, of each finding about a side as a whole."""
    faults = {Code.BASELINE: side == "baseline" and info.experiment_id != manifest.baseline_run_id}
    for code, (key, fact) in IDENTITY_CODES.items():
        faults[code] = getattr(info, fact) != getattr(manifest, key)
    faults[Code.EXPORT] = not is_complete(info)
    faults[Code.APPLICATION] = not (info.application_ref or "").strip()
    yield from ((code.value, None) for code, found in faults.items() if found)
    for evaluator in manifest.evaluators:
        if info.evaluator_versions.get(evaluator.name) != evaluator.version:
            yield Code.VERSION.value, evaluator.name


def _case_gaps(
    comparison: Comparison, side: str, cases: pd.DataFrame, scores: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """The findings on each case that a side ran, in its order; then the cases that it lacks."""
    ran = cases_run(comparison, side)
    reviewed = lookup(cases, "content_sha256", ran, ["item_id"])
    listed = reviewed.notna()
    faults = {
        Code.UNEXPECTED: ~listed,
        Code.CONTENT: listed & ~truth(ran["content_sha256"] == reviewed),
        Code.TASK: listed & (ran["crashed"] | ran["state_unknown"]),
    }
    found = {code: ran.loc[mask, ["item_id"]] for code, mask in faults.items() if mask.any()}
    has_run = count_by_item(ran) > 0
    if (unscored := ~scores[f"{side}_complete"] & per_row(has_run, scores)).any():
        found[Code.NO_SCORE] = scores.loc[unscored, SCORE_KEYS]
    if found:
        rows = pd.concat([r.assign(code=c.value) for c, r in found.items()], ignore_index=True)
        order = lookup(ran.assign(order=ran.index), "order", rows, ["item_id"])
        yield rows.assign(order=order).sort_values("order", kind="stable")
    if (absent := ~per_row(has_run, cases)).any():
        yield cases.loc[absent, ["item_id"]].assign(code=Code.NO_CASE.value)
