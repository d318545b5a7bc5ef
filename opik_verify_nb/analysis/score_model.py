"""How far each score moves between two runs of one code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.same_code import SameCode
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.arrays import Floats
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.keyed import per_row
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.paired import LARGEST, Changes
from opik_verify_nb.gate.score_table import SIGNS, score_gaps, score_span, score_table, worst_gains
from opik_verify_nb.gate.trials import ScoreTrials


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreModel:
    """One judged score, or one label of it. Unchanged code moves an item either way alike.

    Attributes:
        sign: 1 if higher is better, -1 if lower is, else 0.
        moves: The changes that an item's mean can have.
        chances: How often it has each.
        safety_moves: For each safety item, the size of its own change.
        shortfalls: How much lower an item's gain can be with its missing values at their worst,
            and how often it is; `None` without a `max_drop`, or if none is missing.
    """

    name: str
    is_label: bool
    sign: int
    span: float
    items: int
    moves: Floats
    chances: Floats
    safety_moves: Floats
    shortfalls: tuple[Floats, Floats] | None

    def draw(self, rng: np.random.Generator, drops: Sequence[float], count: int) -> ScoreTrials:
        """`count` trials of each drop, in the score's units. A drop lowers every item alike."""
        shifts = np.repeat(drops, count)
        changes = drawn_changes(rng, self.moves, self.chances, self.items, len(shifts))
        falls = self.safety_moves * rng.choice([-1, 1], (count, len(self.safety_moves)))
        changes, worst = replace(changes, mean=changes.mean - self.sign * shifts), None
        if self.shortfalls:
            gain, less = (
                changes.times(self.sign),
                drawn_changes(rng, *self.shortfalls, self.items, len(shifts)),
            )
            # The first three moments of independent amounts add up.
            worst = replace(
                gain,
                mean=gain.mean - less.mean,
                variance=gain.variance + less.variance,
                third=gain.third - less.third,
            )
        return ScoreTrials(
            name=self.name,
            is_label=self.is_label,
            changes=changes,
            worst=worst,
            span=self.span,
            safety_move=np.tile(falls.max(axis=1, initial=-np.inf), len(drops)) + shifts,
        )


def drawn_changes(
    rng: np.random.Generator, moves: Floats, chances: Floats, items: int, count: int
) -> Changes:
    """`count` trials in which each of `items` has one of `moves`."""
    draws = rng.multinomial(items, chances, count).astype(float)
    sums = (draws @ values for values in (moves != 0, moves, moves**2, moves**3))
    return Changes.from_means(np.full(count, items), next(sums), *(s / items for s in sums))


def fit_scores(comparison: Comparison, same: SameCode) -> tuple[ScoreModel, ...]:
    """A model of each score that `scores` judges, and that the runs of one code both have."""
    if comparison.item_scores.empty or not same.pairs:
        return ()
    declared = {evaluator.name: evaluator for evaluator in comparison.scoring.evaluators}
    table = score_table(comparison, comparison.scoring.evaluators)
    sizes = table[table["judged"] & table["of_items"] & ~table["too_large"]].set_index("name")[
        "items"
    ]
    rows = pd.concat(_moves(comparison, pair, same) for pair in same.pairs)
    models = []
    for name, of_score in rows[rows["check"].isin(sizes.index[sizes > 0])].groupby("check"):
        evaluator = declared.get(name, Evaluator(name=name, direction="none"))
        labels = [each for _, each in of_score.groupby("label", dropna=False)]
        # Of two labels, one's rise is the other's fall.
        for each in labels[:1] if len(labels) == 2 else labels:
            is_label, size = bool(each["label"].count()), each["move"].abs()
            moves, chances = _binned(size)
            safety = size[each["safety"]]
            model = ScoreModel(
                name=name,
                is_label=is_label,
                sign=0 if is_label else SIGNS.get(evaluator.direction, 0),
                span=1 if is_label else score_span(comparison, evaluator),
                items=int(sizes[name]),
                moves=np.concatenate([-moves, moves]),
                chances=np.tile(chances / 2, 2),
                safety_moves=safety.to_numpy()[: int(comparison.items["safety"].sum())],
                shortfalls=None if is_label else _shortfalls(comparison, same, evaluator),
            )
            models.append(model)
    return tuple(models)


def _binned(size: pd.Series) -> tuple[Floats, Floats]:
    """Sizes and their shares. Those within a fifth of each other are drawn as one."""
    steps = (size**2).groupby((4 * np.log2(size.where(size > 0))).round(), dropna=False)
    return np.sqrt(steps.mean().to_numpy()), steps.size().to_numpy() / len(size)


def _shortfalls(
    comparison: Comparison, same: SameCode, evaluator: Evaluator
) -> tuple[Floats, Floats] | None:
    if evaluator.max_drop is None:
        return None
    pairs = [comparison] if same.halved else same.pairs
    gaps = [score_gaps(pair, evaluator) for pair in pairs]
    if not any(each[list(SIDES)].any(axis=None) for each in gaps):
        return None
    sizes, sign = [], SIGNS[evaluator.direction]
    for pair, own in zip(pairs, gaps, strict=True):
        rows = pair.item_scores
        rows = rows[(rows["check"] == evaluator.name) & rows["label"].isna()]
        known = (rows["candidate"] - rows["baseline"]).fillna(0) * sign
        size = known - per_row(worst_gains(pair, evaluator, own), rows)
        sizes.append(size.where(per_row(own[list(SIDES)].any(axis=1), rows), 0))
    # A missing value with no known end is further out than any limit allows.
    return _binned(pd.concat(sizes).fillna(LARGEST).clip(0, LARGEST))


def _moves(comparison: Comparison, pair: Comparison, same: SameCode) -> pd.DataFrame:
    rows = pair.item_scores
    rows = rows[(rows["baseline"].abs() <= LARGEST) & (rows["candidate"].abs() <= LARGEST)]
    move = (rows["candidate"] - rows["baseline"]) * same.scale
    if not same.known:
        # A score that really moved would pass its shift off as noise.
        by_score = move.groupby([rows["check"], rows["label"]], dropna=False)
        move -= by_score.transform(lambda own: own.mean() * (Changes.of(own).p <= ALPHA))
    safety = per_row(comparison.items["safety"], rows)
    return rows[["check", "label"]].assign(move=move, safety=safety)
