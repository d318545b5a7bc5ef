"""The case policy, as the engine applies it and as users save it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import pandas as pd

from opik_verify_nb.evidence.arrays import positions
from opik_verify_nb.evidence.comparison import Comparison, Scoring
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.pair import Pair, pair_up
from opik_verify_nb.evidence.text import original
from opik_verify_nb.gate import policy_file
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.key_kinds import known_keys
from opik_verify_nb.gate.rule import Rule
from opik_verify_nb.gate.wording import count
from opik_verify_nb.guardian import criteria
from opik_verify_nb.guardian.audit import Audit, audit
from opik_verify_nb.guardian.manifest import ALL_REQUIRED, CASES, EXCEPTIONS, KEYS, Manifest

INCONCLUSIVE, FAIL, PASS = "inconclusive", "fail", "pass"


def _rule(name: str, criterion: Callable[[Audit], Criterion], on_failure: str) -> Rule:
    """A rule that reads the audit, which `CasePolicy.examine` makes once for all of them."""
    return Rule(name, lambda audit, _: criterion(cast(Audit, audit)), on_failure)


RULES = (
    _rule("reviewed_baseline", criteria.BASELINE, INCONCLUSIVE),
    _rule("distinct_runs", criteria.DISTINCT, INCONCLUSIVE),
    _rule("dataset", criteria.DATASET, INCONCLUSIVE),
    _rule("export", criteria.EXPORT, INCONCLUSIVE),
    _rule("application_ref", criteria.APPLICATION, INCONCLUSIVE),
    _rule("evaluator_versions", criteria.VERSIONS, INCONCLUSIVE),
    _rule("coverage", criteria.CASES, INCONCLUSIVE),
    _rule("content", criteria.CONTENT, INCONCLUSIVE),
    _rule("tasks", criteria.TASKS, INCONCLUSIVE),
    _rule("scores", criteria.SCORES, INCONCLUSIVE),
    _rule("baseline_failures", criteria.baseline_failures, INCONCLUSIVE),
    _rule("critical_cases", criteria.critical_cases, FAIL),
    _rule("required_cases", criteria.required_cases, FAIL),
)

# About 15,000 cases. The YAML parser takes seconds over that many, and JSON has no such limit.
MAX_YAML_BYTES = 2 * 2**20

# JSON may hold these as they are; YAML needs them escaped.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class CasePolicy(Manifest):
    """A case policy, made from its keys: `CasePolicy(mode="all-required", ...)`.

    Attributes:
        source: `file` or `inline`. A receipt's policy is inline.
        path: The file that it came from.

    Raises:
        VerifyError: A key is unknown, or a value is missing or wrong.
    """

    rules = RULES
    # Without complete evidence, not even a failure is a verdict on the candidate.
    precedence = (INCONCLUSIVE, FAIL, PASS)
    undecided = INCONCLUSIVE
    redacts = True
    # Any crash makes a case inconclusive already.
    discounts_crashes = False
    # Which cases count, and that each takes its worst run, is what was reviewed.
    beyond_what_if = ("without", "pass_threshold", CASES, EXCEPTIONS)

    def __init__(self, path: Path | None = None, /, **values: Any):
        super().__init__(known_keys(values, KEYS))
        self.path, self.source = path, "file" if path else "inline"

    @classmethod
    def of_receipt(cls, values: Mapping[str, Any]) -> Self:
        """A receipt's policy. As everywhere in a receipt, unknown fields are ignored."""
        return cls(**{key: values[key] for key in KEYS if key in values})

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every key, for reports. The two lists, whose ids may be content, are summed up."""
        cases = f"{count(len(self.cases), 'case')}, {self.cases['critical'].sum():,} critical"
        exceptions = count(len(self.exceptions), "exception")
        names = pd.Series([evaluator.name for evaluator in self.evaluators])
        # By position, as saved reports and their digests have it.
        targets = self.exceptions.assign(
            case_id=positions(self.exceptions["case_id"], self.cases["case_id"]),
            evaluator=positions(self.exceptions["evaluator"], names),
        )
        return self.heading() | {
            CASES: f"{cases}, fingerprint {_digest(self.cases)}",
            EXCEPTIONS: f"{exceptions}, fingerprint {_digest(targets)}",
        }

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(
            evaluators=self.evaluators,
            assertions=False,
            pass_threshold="all",
            safety_ids=frozenset(self.cases["case_id"][self.cases["critical"]].tolist()),
        )

    def prepare(self, pair: Pair) -> Pair:
        """The pair with an item for each required case, also where neither side has it."""
        required = self.cases["case_id"]
        absent = required[positions(required, pair.ids) < 0]
        reruns = ([rerun.candidate for rerun in side] for side in pair.reruns)
        return pair if absent.empty else pair_up(*pair.experiments, *reruns, required=absent)

    def check(self, pair: Pair) -> None:
        if any(pair.reruns):
            message = "A case policy excuses no failure as flaky, so it has no use for reruns."
            raise VerifyError("bad_option", message, "Verify each rerun as a candidate of its own.")
        # The versions of evaluators are only stated. A judge model that changed contradicts them.
        before, after = (experiment.info.judge_model for experiment in pair.experiments)
        if before and after and before != after:
            message = f"The baseline's judge model is {before}, but the candidate's is {after}."
            raise VerifyError("different_judge", message, "Score both with the same judge.")

    def examine(self, comparison: Comparison) -> Audit:
        return audit(comparison, self)

    def counted(self, comparison: Comparison) -> pd.Series:
        """The cases that newly fail on any evaluator."""
        scores = cast(Audit, comparison).scores
        return count_by_item(scores[scores["new_failure"]]) > 0

    def changed(self, **values: Any) -> Self:
        """The policy with other values. It no longer counts as the file's."""
        if not (values := known_keys(values, KEYS)):
            return self
        keys = self.to_dict() | values
        if isinstance(keys["evaluators"], list | tuple):
            keys["evaluators"] = [self._filled_in(entry) for entry in keys["evaluators"]]
        bare = type(self)(**keys | {EXCEPTIONS: []})
        # An exception lapses with its mode or its evaluator.
        names = {evaluator["name"] for evaluator in keys["evaluators"]}
        kept = [entry for entry in keys[EXCEPTIONS] if entry["evaluator"] in names]
        if bare.mode == ALL_REQUIRED or not kept:
            return bare
        return type(self)(**keys | {EXCEPTIONS: kept})

    def _filled_in(self, entry: Any) -> Any:
        """An evaluator's entry, with the policy's own values for the keys that it leaves out."""
        name = entry.get("name") if isinstance(entry, dict) else None
        return next(
            (own | entry for own in self.heading(original)["evaluators"] if own["name"] == name),
            entry,
        )

    def to_yaml(self) -> str:
        """`values`, for a report's diff, which must name no case. `save` writes every case."""
        return _text(self.values, as_json=False)

    def save(self, path: str | Path | None = None, *, overwrite: bool = False) -> Path:
        """Write the policy, by default to its own file. A name that ends in `.json` gets JSON.

        Raises:
            VerifyError: There is no path, the file exists and `overwrite` is false, or the policy
                is too long for YAML.
        """
        if not (target := path or self.path):
            raise VerifyError("bad_option", "This policy has no file of its own.", "Pass a path.")
        return write_manifest(self.to_dict(), target, overwrite)

    def __repr__(self) -> str:
        return f"CasePolicy({self.mode!r}, {len(self.cases):,} cases)"


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def check_yaml_size(content: bytes, path: Path) -> None:
    """Refuse a YAML policy that would be slow to read."""
    if len(content) > MAX_YAML_BYTES and not is_json(path):
        raise VerifyError(
            "bad_policy",
            f"{path.name} takes more than {MAX_YAML_BYTES // 2**20} MiB, the limit for YAML.",
            "Keep the policy as JSON, in a file whose name ends in `.json`.",
        )


def write_manifest(values: Mapping[str, Any], path: str | Path, overwrite: bool) -> Path:
    target = user_path(path)
    text = _text(values, is_json(target))
    check_yaml_size(text.encode(), target)
    return policy_file.write_document(target, text, overwrite)


def _text(values: Mapping[str, Any], as_json: bool) -> str:
    """A case policy as JSON or YAML, with a line for each case, so that a diff is easy to read."""
    encode, parts = json.JSONEncoder(ensure_ascii=False).encode, []
    for key, value in values.items():
        entries = list(map(encode, value)) if isinstance(value, list) else []
        if not entries:
            parts.append(f'  "{key}": {encode(value)}' if as_json else f"{key}: {encode(value)}")
        elif as_json:
            parts.append(f'  "{key}": [\n    ' + ",\n    ".join(entries) + "\n  ]")
        else:
            parts.append("\n  - ".join([f"{key}:", *entries]))
    text = "{\n" + ",\n".join(parts) + "\n}" if as_json else "\n".join(parts)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def _digest(frame: pd.DataFrame) -> str:
    """A fingerprint of a list, by which two reports show that they used the same."""
    columns = [frame[name].tolist() for name in frame]
    return hashlib.sha256(json.dumps(columns).encode()).hexdigest()[:16]
