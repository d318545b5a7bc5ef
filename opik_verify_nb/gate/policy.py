"""The release policy, as the engine applies it and as users save it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from opik_verify_nb.evidence.changed_items import is_changed
from opik_verify_nb.evidence.comparison import Comparison, Scoring
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.labels import with_people_scores
from opik_verify_nb.evidence.pair import Pair, each_changed
from opik_verify_nb.gate import blockers, policy_file
from opik_verify_nb.gate.criteria import RULES, changed_items, regressions
from opik_verify_nb.gate.key_kinds import known_keys
from opik_verify_nb.gate.keys import KEYS, Keys
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT, REVIEW, SHIP, Rule
from opik_verify_nb.gate.score_names import with_score_names


@dataclass(frozen=True, kw_only=True)
class Policy(Keys):
    """A release policy. Every key is optional.

    Attributes:
        source: `file`, `defaults` or `inline`.
        path: The file that it came from, or that it was changed from.
        document: That file's content, whose comments and order `save` keeps.
        stated: The keys that the user gave, in a dict or to `changed`. `None` for a policy that
            was made whole, as `Policy(...)`, and so states every key.
    """

    source: Literal["file", "defaults", "inline"] = field(default="inline", compare=False)
    path: Path | None = field(default=None, compare=False)
    document: bytes = field(default=b"", compare=False, repr=False)
    stated: frozenset[str] | None = field(default=None, compare=False, repr=False)

    # A known regression outranks thin evidence.
    precedence = (HOLD, INSUFFICIENT, REVIEW, SHIP)
    undecided = REVIEW
    redacts = False
    discounts_crashes = True
    beyond_what_if = ()

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (*RULES, changed_items.RULE) if self.changed_items == "review" else RULES

    @property
    def scoring(self) -> Scoring:
        return Scoring(evaluators=self.evaluators, safety_tags=self.safety_tags)

    def prepare(self, pair: Pair) -> Pair:
        if self.label_names:
            pair = each_changed(pair, lambda e: with_people_scores(e, self.label_names))
        return with_score_names(pair, [evaluator.name for evaluator in self.evaluators])

    def check(self, pair: Pair) -> None:
        blockers.check(pair, self)

    def examine(self, comparison: Comparison) -> Comparison:
        changed = is_changed(comparison.pair)
        return comparison.leaving_out(changed) if changed.any() else comparison

    def counted(self, comparison: Comparison) -> pd.Series:
        return regressions.counted(comparison.items, self)

    def changed(self, **values: Any) -> Self:
        """The policy with other values. It no longer counts as the file's."""
        values = known_keys(values, KEYS)
        stated = None if self.stated is None else self.stated.union(values)
        policy = replace(self, **values, stated=stated)
        return policy if policy == self else replace(policy, source="inline")

    def to_yaml(self) -> str:
        """The policy as a file, with the comments and key order of the one that it came from."""
        return _edited(self.document, self.values).removeprefix(policy_file.BOM)

    def save(self, path: str | Path | None = None, *, overwrite: bool = False) -> Path:
        """Write the policy, by default to its own file or to the root of the repository.

        In that file only the keys that the user changed are set, so edits made since it was read
        stay. Any other `path` gets the whole policy. Only a person turns `judge_validated` on: it
        is written as true only where the file being replaced already says so.

        Raises:
            VerifyError: The file exists and `overwrite` is false.
        """
        target = user_path(path) if path else self.target
        old = policy_file.read_document(target) if target.exists() and overwrite else b""
        own = self.stated is not None and target.resolve() == self.target.resolve()
        since = keys_of(self.document).values if own else None
        text = self.saved_text(target, old, since, self.stated or ())
        return policy_file.write_document(target, text, overwrite)

    def saved_text(
        self, path: Path, old: bytes, since: Mapping[str, Any] | None, stated: Collection[str] = ()
    ) -> str:
        """What the file at `path` is to hold in place of `old`.

        Args:
            since: Earlier values. Only what differs from them is set; with `None`, everything.
            stated: Keys to set even where they do not differ.
        """
        values, written = self.values, keys_of(old).values
        if old and since is not None:
            values = {
                key: value
                if key in stated and value == since[key]
                else _merged(since[key], value, written[key])
                for key, value in values.items()
            }
        values["judge_validated"] &= written["judge_validated"]
        return _edited(old or self.document, values, as_json=path.suffix.lower() == ".json")

    @property
    def target(self) -> Path:
        """Where `save` writes unless told otherwise."""
        found = self.path or policy_file.find_policy_file()
        return found or policy_file.repository_root() / policy_file.FILE_NAME


def keys_of(content: bytes) -> Keys:
    """The values that a policy file holds."""
    return Keys(**known_keys(policy_file.parse_document(content, "The policy file"), KEYS))


def _merged(earlier: Any, ours: Any, written: Any) -> Any:
    """`written`, with the change from `earlier` to `ours`. Evaluators change part by part."""
    if ours == earlier:
        return written
    sides = earlier, ours, written
    if all(isinstance(side, dict) for side in sides):
        parts = {name: _merged(*(side.get(name) for side in sides)) for name in written | ours}
        return {name: part for name, part in parts.items() if part is not None}
    if all(isinstance(side, list) and all(isinstance(e, dict) for e in side) for side in sides):
        return list(_merged(*({e["name"]: e for e in side} for side in sides)).values())
    return ours


def _edited(content: bytes, values: Mapping[str, Any], as_json: bool = False) -> str:
    document = policy_file.parse_document(content, "The policy file")
    written, defaults = keys_of(content).values, Keys().values
    spellings = {str(key).strip().casefold(): key for key in document}
    changes, removed = {}, []
    for key, value in Keys(**values).values.items():
        if not KEYS[key].in_opik and value == defaults[key] != written[key]:
            removed.append(spellings[key])
        elif value != written[key] or (not document and KEYS[key].in_opik):
            changes[spellings.get(key, key)] = value
    return policy_file.edit_document(content, changes, removed, as_json=as_json)
