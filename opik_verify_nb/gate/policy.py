"""The release policy, as the engine applies it and as users save it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison, Scoring
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate import blockers, policy_file
from opik_verify_nb.gate.criteria import RULES, regressions
from opik_verify_nb.gate.key_kinds import known_keys
from opik_verify_nb.gate.keys import KEYS, Keys
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT, REVIEW, SHIP
from opik_verify_nb.gate.score_names import with_score_names


@dataclass(frozen=True, kw_only=True)
class Policy(Keys):
    """A release policy. Every key is optional.

    Attributes:
        source: `file`, `defaults` or `inline`.
        path: The file that it came from, or that it was changed from.
        document: That file's content, whose comments and order `save` keeps.
    """

    source: Literal["file", "defaults", "inline"] = field(default="inline", compare=False)
    path: Path | None = field(default=None, compare=False)
    document: bytes = field(default=b"", compare=False, repr=False)

    rules = RULES
    # A known regression outranks thin evidence.
    precedence = (HOLD, INSUFFICIENT, REVIEW, SHIP)
    undecided = REVIEW
    redacts = False
    discounts_crashes = True
    beyond_what_if = ()

    @property
    def scoring(self) -> Scoring:
        return Scoring(evaluators=self.evaluators, safety_tags=self.safety_tags)

    def prepare(self, pair: Pair) -> Pair:
        return with_score_names(pair, [evaluator.name for evaluator in self.evaluators])

    def check(self, pair: Pair) -> None:
        blockers.check(pair, self)

    def examine(self, comparison: Comparison) -> Comparison:
        return comparison

    def counted(self, comparison: Comparison) -> pd.Series:
        return regressions.counted(comparison.items, self)

    def changed(self, **values: Any) -> Self:
        """The policy with other values. It no longer counts as the file's."""
        policy = replace(self, **known_keys(values, KEYS), source="inline")
        return self if policy == self else policy

    def to_yaml(self) -> str:
        """The policy as a file, with the comments and key order of the one that it came from."""
        return self._edit(self.document).removeprefix(policy_file.BOM)

    def save(self, path: str | Path | None = None, *, overwrite: bool = False) -> Path:
        """Write the policy, by default to its own file or to the root of the repository.

        Only a person turns `judge_validated` on: it is written as true only where the file
        being replaced already says so.

        Raises:
            VerifyError: The file exists and `overwrite` is false.
        """
        target = user_path(path) if path else self.target
        replaced = policy_file.read_document(target) if target.exists() and overwrite else b""
        validated = self.judge_validated and _keys_of(replaced).judge_validated
        as_json = target.suffix.lower() == ".json"
        text = replace(self, judge_validated=validated)._edit(replaced or self.document, as_json)
        return policy_file.write_document(target, text, overwrite)

    @property
    def target(self) -> Path:
        """Where `save` writes unless told otherwise."""
        found = self.path or policy_file.find_policy_file()
        return found or policy_file.repository_root() / policy_file.FILE_NAME

    def _edit(self, content: bytes, as_json: bool = False) -> str:
        document = policy_file.parse_document(content, "The policy file")
        written, defaults = Keys(**known_keys(document, KEYS)).values, Keys().values
        spellings = {str(key).strip().casefold(): key for key in document}
        changes, removed = {}, []
        for key, value in self.values.items():
            if not KEYS[key].in_opik and value == defaults[key] != written[key]:
                removed.append(spellings[key])
            elif value != written[key] or (not document and KEYS[key].in_opik):
                changes[spellings.get(key, key)] = value
        return policy_file.edit_document(content, changes, removed, as_json=as_json)


def _keys_of(content: bytes) -> Keys:
    return Keys(**known_keys(policy_file.parse_document(content, "The policy file"), KEYS))
