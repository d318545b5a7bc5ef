"""The one place that takes content out of a verdict. Views get the copy, and read no flag."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from opik_verify_nb.analysis.configs import ConfigDifference
from opik_verify_nb.evidence.arrays import text_column
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.groups import find_key, usable_keys
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.private_ids import redacted_ids, redacted_labels
from opik_verify_nb.evidence.schema import (
    CHECKS,
    ITEM_COLUMNS,
    ITEM_LISTS,
    ITEMS,
    KEYS,
    RUN_COLUMNS,
    RUNS,
    SIDES,
    TEXT,
    column_for,
)
from opik_verify_nb.evidence.secrets import SECRET
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.decision import Blocked, Context, Decision, Outcome
from opik_verify_nb.gate.wording import listing

REDACTED = "(redacted)"
CONTENT = ("input", "expected", "task_input", "output", "reason")


def redacted(outcome: Outcome, real: Outcome | None = None) -> Outcome:
    """A copy with the same results and no content.

    Content columns are missing, and a crash has empty text. Ids that are content are hashed, in
    their old order, and text run labels and scores' free text are numbered. Of the data fields only
    the policy's subgroup keys are left. Configs are empty: `redacted_configs` gives their
    differences. `real` is the copy of a hypothetical outcome's real one, if that has been made.
    """
    context = _context(outcome, real)
    keys = getattr(outcome.policy, "subgroup_keys", ())
    if isinstance(outcome, Blocked):
        error = VerifyError(outcome.error.code, outcome.error.redacted, outcome.next_step)
        pair = None if outcome.pair is None else _Redactor(outcome.pair, keys).pair
        return replace(outcome, error=error, pair=pair, context=context)
    redactor = _Redactor(outcome.pair, keys)
    return _RedactedDecision(
        policy=outcome.policy,
        chosen_regressions=redactor.listing(outcome.regressions),
        review=replace(outcome.review, accepted=redactor.listing(outcome.review.accepted)),
        comparison=redactor.comparison(outcome.comparison),
        results={name: redactor.criterion(found) for name, found in outcome.results.items()},
        context=context,
    )


def redacted_configs(differences: Sequence[ConfigDifference]) -> list[ConfigDifference]:
    """Only numbers, switches and model names. A key stops where the rest may be content."""
    shown = []
    for path, *values in differences:
        before, after = (_setting(path, value) for value in values)
        private = REDACTED in (before, after) or " " in "".join(path)
        shown.append(ConfigDifference(path[:1] if private else path, before, after))
    return shown


@dataclass(frozen=True, kw_only=True, eq=False)
class _RedactedDecision(Decision):
    """Reasons choose which failed run stands for a regression, and the copy has none."""

    chosen_regressions: pd.DataFrame

    @cached_property
    def regressions(self) -> pd.DataFrame:
        return self.chosen_regressions


class _Redactor:
    """Redacts a pair, and whatever is keyed by its ids."""

    def __init__(self, whole: Pair, subgroup_keys: Collection[str]):
        self._ids = whole.ids.cat.categories
        self._shown_ids = pd.CategoricalDtype(pd.Index(redacted_ids(whole).array))
        self._hashed = not self._shown_ids.categories.equals(self._ids)
        self._runs = whole.runs["run"].cat.categories
        self._labels = redacted_labels(whole.checks)
        self._reruns = [[_Redactor(rerun, ()) for rerun in side] for side in whole.reruns]
        names = dict.fromkeys(find_key(whole, key) for key in subgroup_keys)
        # A subgroup key's values are in its criterion's words, even where it is `expected`.
        data = {
            name: whole.field(name) if name in whole.fields else whole.items[name]
            for name in names
            if name not in (None, "tags")
        }
        before, after = ([rerun.pair for rerun in side] for side in self._reruns)
        self.pair: Pair = Pair(
            baseline=self._experiment(whole.baseline),
            candidate=self._experiment(whole.candidate),
            items=self._frame(whole.items),
            data=pd.DataFrame(data or None, index=whole.items.index),
            runs=self._frame(whole.runs, ["side", *KEYS, *RUN_COLUMNS]),
            checks=self._frame(whole.checks),
            fields=tuple(data),
            differences=self.listing(whole.differences),
            reruns=(tuple(before), tuple(after)),
            choice=whole.choice,
            fields_withheld=len({*usable_keys(whole)} - {*data, "tags", "input"}),
        )

    def comparison(self, whole: Comparison) -> Comparison:
        data = self.pair.data.rename(columns=lambda name: column_for(name, ITEMS))
        return replace(
            whole,
            pair=self.pair,
            items=pd.concat([self._frame(whole.items, ITEMS), data], axis=1),
            runs=self._frame(whole.runs, RUNS),
            checks=self._frame(whole.checks, CHECKS),
            own_checks=self._frame(whole.own_checks),
            reruns=tuple(
                tuple(redactor.comparison(rerun) for redactor, rerun in zip(*side, strict=True))
                for side in zip(self._reruns, whole.reruns, strict=False)
            ),
        )

    def criterion(self, whole: Criterion) -> Criterion:
        return replace(
            whole,
            items=self._item_ids(whole.items),
            mentions={name: self._item_ids(ids) for name, ids in whole.mentions.items()},
            review=tuple(map(self._frame, whole.review)),
            finding=self._words(whole.finding),
            note=self._words(whole.note),
            table=None if self._labels else whole.table,
        )

    def _words(self, text: str) -> str:
        """A criterion's words, in which a label stands as `score=label`."""
        if not self._labels or "=" not in text:
            return text
        quoted = {f"={listing([label])}": f"={shown}" for label, shown in self._labels.items()}
        found = sorted((each for each in quoted if each in text), key=len, reverse=True)
        pattern = "|".join(map(re.escape, found))
        return re.sub(pattern, lambda match: quoted[match[0]], text) if found else text

    def listing(self, whole: pd.DataFrame) -> pd.DataFrame:
        """A list of items whose ids are text, such as the regressions or the mismatches."""
        ids = whole["item_id"]
        if self._hashed:
            ids = self._item_ids(ids.astype("category"))
        return self._frame(whole, content=(*CONTENT, *SIDES), ids=ids.astype(TEXT))

    def _experiment(self, whole: Experiment) -> Experiment:
        return Experiment(
            info=replace(
                whole.info, config={}, item_url=None if self._hashed else whole.info.item_url
            ),
            items=self._frame(whole.items, [*KEYS, *ITEM_COLUMNS, *ITEM_LISTS]),
            runs=self._frame(whole.runs, [*KEYS, *RUN_COLUMNS]),
            checks=self._frame(whole.checks),
        )

    def _frame(
        self,
        whole: pd.DataFrame,
        kept: Collection[str] | None = None,
        *,
        content: Collection[str] = CONTENT,
        ids: pd.Series | None = None,
    ) -> pd.DataFrame:
        columns = {
            name: _missing(whole) if name in content else whole[name].array
            for name in whole
            if kept is None or name in kept
        }
        columns["item_id"] = (self._item_ids(whole["item_id"]) if ids is None else ids).array
        if self._labels and "is_score" in columns:
            labels = whole["label"].map(self._labels).fillna(whole["label"])
            columns["label"] = labels.astype(TEXT).array
        if self._labels and "why" in columns:
            columns["why"] = whole["why"].map(self._words).astype(TEXT).array
        if "error" in columns:
            columns["error"] = whole["error"].str[:0].array
        if "run" in columns and not pd.api.types.is_numeric_dtype(self._runs):
            numbers = self._runs.get_indexer(whole["run"].cat.categories.astype(TEXT)) + 1
            columns["run"] = columns["run"].rename_categories(numbers)
        return pd.DataFrame(columns, whole.index, copy=False)

    def _item_ids(self, ids: pd.Series) -> pd.Series:
        """Ids in the type of the copy's, or in as much of it as they had of the pair's."""
        if not self._hashed:
            return ids
        own, shown = ids.cat.categories, self._shown_ids
        if own is not self._ids and not own.equals(self._ids):
            shown = pd.CategoricalDtype(shown.categories.take(self._ids.get_indexer(own)))
        renamed = pd.Categorical.from_codes(ids.array.codes, dtype=shown, validate=False)
        return pd.Series(renamed, ids.index, name=ids.name)


def _context(outcome: Outcome, copy: Outcome | None) -> Context:
    context, changes = outcome.context, dict(outcome.context.changes)
    real = context.real
    if real is not None and real.pair is not None and "without" in changes:
        ids = real.pair.ids
        changes["without"] = redacted_ids(real.pair, ids[ids.isin(changes["without"])]).tolist()
    if real is not None:
        copy = copy or redacted(real)
    # Some notes say which side records content, which the copy can no longer tell.
    return replace(context, notes=outcome.notes, real=copy, changes=changes)


def _missing(frame: pd.DataFrame) -> pd.api.extensions.ExtensionArray:
    return text_column(pa.nulls(len(frame), pa.large_string())).array


def _setting(path: tuple[str, ...], value: Any) -> Any:
    if value is None or value == SECRET or isinstance(value, bool | int | float):
        return value
    names_model = path[-1].casefold().endswith(("model", "model_name")) and " " not in str(value)
    return value if names_model else REDACTED
