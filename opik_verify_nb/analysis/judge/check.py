"""People's labels beside the judge's decisions."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.judge import sample
from opik_verify_nb.analysis.judge.agreement import ESTIMATES, estimates
from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.keyed import count_by_item, per_row
from opik_verify_nb.evidence.labels import people_scores, with_people_scores
from opik_verify_nb.evidence.outcomes import is_scored, with_outcomes
from opik_verify_nb.evidence.pair import each_changed
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.schema import RUN_KEYS, SIDES, TEXT
from opik_verify_nb.gate.wording import count

DECISIONS = [*RUN_KEYS, "judge", "people"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Agreement:
    """The judge against people.

    Attributes:
        table: Rows `all`, `baseline` and `candidate`: the `labels` that count, how many `agreed`,
            and `agreement`, `kappa`, `true_positive_rate` and `true_negative_rate`, each with its
            95% interval as `_low` and `_high`. People are the truth, and a pass is a positive.
        labels: One row per labelled decision: `side`, `item_id`, `run` (missing where the label is
            on the item), whether the `judge` and the `people` passed it, and its `weight`.
        flips: One row per item that is labelled on both sides, and flipped for either: the change
            as the `judge` and as the `people` saw it, and `safety`.
        strata: For the explorer's sample, each stratum's `items` and how many were `drawn`.
        notes: What was left out, and why.
    """

    table: pd.DataFrame
    labels: pd.DataFrame
    flips: pd.DataFrame
    strata: pd.DataFrame | None
    notes: tuple[str, ...]

    @property
    def agreement(self) -> float:
        """The share of decisions on which the judge and people agree, over both sides."""
        return float(self.table["agreement"]["all"])

    @property
    def kappa(self) -> float:
        """Cohen's kappa over both sides. It is NaN if the judge and people all gave one answer."""
        return float(self.table["kappa"]["all"])

    @property
    def true_positive_rate(self) -> float:
        """Of what people pass, the share that the judge passes."""
        return float(self.table["true_positive_rate"]["all"])

    @property
    def true_negative_rate(self) -> float:
        """Of what people fail, the share that the judge fails."""
        return float(self.table["true_negative_rate"]["all"])

    @property
    def disagreements(self) -> pd.DataFrame:
        """The `labels` that differ from the judge. Those that only the judge passed come first."""
        rows = self.labels[self.labels["judge"] != self.labels["people"]]
        return rows.sort_values("people", kind="stable", ignore_index=True)

    def with_note(self, note: str) -> Agreement:
        return replace(self, notes=(*self.notes, note))


def judge_alone(comparison: Comparison, names: Collection[str] = ()) -> Comparison:
    """The comparison as it is without people's scores, those in `names` among them."""
    pair, scoring = comparison.pair, comparison.scoring
    names = {*names, *people_scores(pair)}
    if not (comparison.checks["gates"] & comparison.checks["check"].isin(names)).any():
        return comparison
    evaluators = tuple(e for e in scoring.evaluators if e.name not in names)
    pair = each_changed(pair, lambda experiment: with_people_scores(experiment, names))
    return compare(pair, replace(scoring, evaluators=evaluators))


def check(comparison: Comparison, labels: pd.DataFrame) -> Agreement:
    """Compare `LABELS` with the judge. Those with an `output_id` are the explorer's sample.

    Raises:
        VerifyError: No label is on a decision of the judge, or only some have an `output_id`.
    """
    sampled, strata = labels["output_id"].notna(), None
    if sampled.any() and not sampled.all():
        message = "Only some labels have an output_id, as those of the explorer's sample do."
        raise VerifyError("bad_labels", message, "Keep the labels without one in another file.")
    if sampled.any():
        rows, strata, left_out = _on_outputs(comparison, labels)
    else:
        rows, left_out = _on_items(comparison, labels)
    notes = [f"{count(number, 'label')} left out: {why}." for why, number in left_out if number]
    if rows.empty:
        message = " ".join(["No label is on a decision of the judge.", *notes])
        step = "Label outputs of these two experiments, as the explorer's Labels tab offers them."
        raise VerifyError("no_labels", message, step)
    rows = rows.astype({"judge": bool, "people": bool}).sort_values(RUN_KEYS, ignore_index=True)
    counted = rows[rows["weight"] > 0]
    # What people would say of a stratum with no label cannot be told from the others.
    known = strata is None or strata.index.isin(counted["stratum"]).all()
    parts = {"all": counted} | {side: counted[counted["side"] == side] for side in SIDES}
    table = [
        {"labels": len(part), "agreed": int((part["judge"] == part["people"]).sum())}
        | (estimates(part, strata) if known else dict.fromkeys(ESTIMATES, np.nan))
        for part in parts.values()
    ]
    return Agreement(
        table=pd.DataFrame(table, pd.Index(list(parts), name="side")),
        labels=rows[[*DECISIONS, "weight"]].astype(dict.fromkeys(RUN_KEYS, TEXT)),
        flips=_flips(comparison, rows),
        strata=strata,
        notes=tuple(notes),
    )


_LeftOut = list[tuple[str, int]]


def _on_outputs(
    comparison: Comparison, labels: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, _LeftOut]:
    offered = sample.outputs(comparison)
    drawn = sample.in_sample(offered, labels["output_id"])
    strata = sample.stratum_sizes(offered, drawn)
    # A person who labels an output again has changed their mind.
    labels = labels.drop_duplicates(["output_id", "by"], keep="last")
    current = labels["output_id"].isin(offered["output_id"])
    votes, ties = _majority(labels[current], ["output_id"])
    weight = offered["stratum"].map(strata["items"] / strata["drawn"]).where(drawn, 0)
    judged = sample.decisions(comparison)[[*RUN_KEYS, "passed"]].rename(columns={"passed": "judge"})
    rows = offered.assign(weight=weight.astype(float)).merge(votes).merge(judged, on=RUN_KEYS)
    left_out = [
        ("neither side gave that output", int((~current).sum())),
        ("the labeller could not tell", int(labels["passed"][current].isna().sum())),
        ties,
    ]
    return rows, strata, left_out


def _on_items(comparison: Comparison, labels: pd.DataFrame) -> tuple[pd.DataFrame, _LeftOut]:
    labels = labels.dropna(subset="passed")
    ids = _true_ids(comparison, labels["item_id"])
    labels = labels.assign(item_id=ids, run=labels["run"].str.removesuffix(".0"))[ids.notna()]
    votes, ties = _majority(labels, RUN_KEYS)
    runs, items = sample.decisions(comparison), comparison.items
    judged = [runs[[*RUN_KEYS, "passed"]]]
    edits = comparison.runs[sample.edited(comparison)]
    for side in SIDES:
        answered = count_by_item(runs[runs["side"] == side]) > 0
        answered &= count_by_item(edits[edits["side"] == side]) == 0
        own = items[["item_id"]].assign(side=side, run=None, passed=items[f"{side}_passed"])
        judged.append(own[answered].dropna(subset="passed"))
    keyed = pd.concat([frame.astype(dict.fromkeys(RUN_KEYS, TEXT)) for frame in judged])
    rows = votes.merge(keyed.rename(columns={"passed": "judge"}), on=RUN_KEYS)
    unjudged = len(votes) - len(rows)
    # Labels on an item's runs say more than one on the item, and must not be counted again by it.
    by_run = rows["run"].notna()
    rows = rows[by_run | ~by_run.groupby([rows["side"], rows["item_id"]]).transform("any")]
    left_out = [
        ("neither side has an item with that id", int(ids.isna().sum())),
        ("the task crashed, or the judge's own result is missing or was edited", unjudged),
        ties,
    ]
    return rows.astype({"item_id": items["item_id"].dtype}).assign(weight=1.0), left_out


def _true_ids(comparison: Comparison, written: pd.Series) -> pd.Series:
    """Ids as the pair has them, or missing. A redacted report shows some as hashes."""
    ids = comparison.pair.ids.astype(TEXT)
    known = written.isin(ids)
    if known.all():
        return written
    shown = ids.set_axis(redacted_ids(comparison.pair))
    return written.where(known, written.map(shown[~shown.index.duplicated()])).astype(TEXT)


def _majority(labels: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, tuple[str, int]]:
    """One row per `keys`, with what most of its `people` said; and the labels in ties."""
    labels = labels.dropna(subset="passed")
    votes = labels.groupby(keys, dropna=False)["passed"].agg(["mean", "size"]).reset_index()
    tied = votes["mean"] == 0.5
    decided = votes.loc[~tied, keys].assign(people=votes["mean"][~tied] > 0.5)
    return decided, ("people split evenly on that output", int(votes["size"][tied].sum()))


def _flips(comparison: Comparison, rows: pd.DataFrame) -> pd.DataFrame:
    """People's labels go through the same pass thresholds as the judge's results."""
    items = comparison.items
    tallies = items[["runs_needed", "baseline_runs_total", "candidate_runs_total"]].copy()
    for side in SIDES:
        own, total = rows[rows["side"] == side], items[f"{side}_runs_total"]
        runs = per_row(total, own).where(own["run"].isna(), 1)
        for kind, said in (("passed", own["people"]), ("failed", ~own["people"])):
            sums = runs.where(said, 0).groupby(own["item_id"], observed=False).sum()
            tallies[f"{side}_runs_{kind}"] = sums.to_numpy()
        tallies[f"{side}_runs_failed"] += items[f"{side}_runs_crashed"]
    people = with_outcomes(tallies)
    flips = items[["item_id"]].assign(judge=items["change"], people=people["change"])
    flipped = flips[["judge", "people"]].isin(sample.FLIPS).any(axis=1)
    flips = flips.astype(TEXT).assign(safety=items["safety"])
    flips = flips[flipped & is_scored(people) & (count_by_item(rows) > 0)]
    # Worst first: a regression that the judge did not see.
    order = flips.assign(
        fell=flips["people"] == "regressed", differs=flips["judge"] != flips["people"]
    ).sort_values(["fell", "differs", "safety"], ascending=False)
    return flips.loc[order.index].reset_index(drop=True)
