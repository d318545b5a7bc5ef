"""What a case policy says, checked in Guardian's order."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import positions
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import original
from opik_verify_nb.guardian.error_codes import MAX_EVALUATORS, MAX_ROWS, refusal
from opik_verify_nb.guardian.values import (
    ObjectList,
    is_list,
    read_id,
    read_number,
    text_values,
)

ALL_REQUIRED, PRESERVE = MODES = ("all-required", "preserve-baseline-passes")
IDENTITIES = (
    "project_id",
    "dataset_id",
    "dataset_version",
    "baseline_run_id",
    "baseline_review_ref",
)
CASES, EXCEPTIONS = "expected_cases", "accepted_baseline_failures"
KEYS = ("mode", *IDENTITIES, "evaluators", CASES, EXCEPTIONS)
LIMITS = ("minimum", "maximum", "threshold")

_HASH = re.compile("[0-9a-f]{64}")


class Manifest:
    """The values of a case policy, checked when it is made. `docs/case-policy.md` explains each.

    Attributes:
        cases: One row per required case, in the policy's order: `case_id`, `content_sha256` and
            `critical`.
        exceptions: One row per accepted failure of the baseline: `case_id`, `evaluator` and
            `review_ref`.
    """

    def __init__(self, values: Mapping[str, Any]):
        ids = [read_id(values.get(key), f"`policy.{key}`") for key in IDENTITIES]
        self.project_id, self.dataset_id, self.dataset_version = ids[:3]
        self.baseline_run_id, self.baseline_review_ref = ids[3:]
        if values.get("mode") not in MODES:
            raise refusal("invalid-release-policy", "`policy.mode`")
        self.mode = str(values["mode"])
        self.cases = _cases(values.get(CASES))
        self.evaluators = _evaluators(values.get("evaluators"))
        self.exceptions = _exceptions(values.get(EXCEPTIONS, ()), self.cases, self.evaluators)
        if len(self.exceptions) and self.mode == ALL_REQUIRED:
            raise refusal("exceptions-require-preserve-policy", f"`policy.{EXCEPTIONS}`")

    def to_dict(self) -> dict[str, Any]:
        """The whole policy as JSON values, with every case. Limits are text, to stay exact."""
        ids = [original(case_id) for case_id in self.cases["case_id"].tolist()]
        hashes, critical = (self.cases[key].tolist() for key in ("content_sha256", "critical"))
        return self.heading(original) | {
            CASES: [
                {"case_id": case_id, "content_sha256": digest, "critical": flag}
                for case_id, digest, flag in zip(ids, hashes, critical, strict=True)
            ],
            EXCEPTIONS: [
                dict(zip(self.exceptions, map(original, entry), strict=True))
                for entry in self.exceptions.to_numpy(object)
            ],
        }

    def heading(self, spell: Callable[[str], str] = str) -> dict[str, Any]:
        """Every key but the two long lists."""
        evaluators = [
            {"name": spell(e.name), "version": spell(e.version or "")}
            | {key: str(getattr(e, key)) for key in LIMITS}
            | {"direction": e.direction}
            for e in self.evaluators
        ]
        identities = {key: spell(getattr(self, key)) for key in IDENTITIES}
        return {"mode": self.mode, **identities, "evaluators": evaluators}


def _cases(written: Any) -> pd.DataFrame:
    if not is_list(written, 1, MAX_ROWS):
        raise refusal("missing-or-excessive-required-cases", f"`policy.{CASES}`")
    rows = ObjectList(written, f"policy.{CASES}", "invalid-required-case")
    ids = rows.unique_ids("case_id", "duplicate-required-case")
    hashes, critical = rows.column("content_sha256"), rows.column("critical")
    sound = (isinstance(text, str) and bool(_HASH.fullmatch(text)) for text in hashes)
    rows.require(sound, "invalid-case-content-hash", "content_sha256")
    sound = (isinstance(flag, (bool, np.bool_)) for flag in critical)
    rows.require(sound, "missing-critical-case-classification", "critical")
    rows.finish()
    return pd.DataFrame(
        {"case_id": ids, "content_sha256": pd.array(hashes, TEXT), "critical": np.array(critical)}
    )


def _evaluators(written: Any) -> tuple[Evaluator, ...]:
    if not is_list(written, 1, MAX_EVALUATORS):
        raise refusal("missing-or-excessive-evaluators", "`policy.evaluators`")
    found: dict[str, Evaluator] = {}
    for number, entry in enumerate(written):
        where = f"policy.evaluators[{number}]"
        if not isinstance(entry, dict):
            raise refusal("invalid-evaluator-definition", f"`{where}`")
        if (name := read_id(entry.get("name"), f"`{where}.name`")) in found:
            raise refusal("duplicate-evaluator-definition", f"`{where}`")
        version = read_id(entry.get("version"), f"`{where}.version`")
        low, high, threshold = (read_number(entry.get(key), f"`{where}.{key}`") for key in LIMITS)
        if not (low < high and low <= threshold <= high):
            raise refusal("invalid-score-range-or-threshold", f"`{where}`")
        if entry.get("direction") not in ("higher", "lower"):
            raise refusal("invalid-score-direction", f"`{where}.direction`")
        found[name] = Evaluator(
            name=name,
            version=version,
            minimum=low,
            maximum=high,
            threshold=threshold,
            direction="higher" if entry["direction"] == "higher" else "lower",
        )
    return tuple(found.values())


def _exceptions(
    written: Any, cases: pd.DataFrame, evaluators: tuple[Evaluator, ...]
) -> pd.DataFrame:
    if not is_list(written, 0, MAX_ROWS):
        raise refusal("invalid-baseline-exceptions", f"`policy.{EXCEPTIONS}`")
    rows = ObjectList(written, f"policy.{EXCEPTIONS}", "invalid-baseline-exception")
    ids, names = rows.ids("case_id"), rows.ids("evaluator")
    targets = pd.DataFrame(
        {"case_id": text_values(ids[: len(names)]), "evaluator": text_values(names)}
    )
    known = targets["evaluator"].isin([evaluator.name for evaluator in evaluators])
    known &= positions(targets["case_id"], cases["case_id"]) >= 0
    sound = (known & ~targets.duplicated()).to_numpy()
    rows.require(sound, "invalid-exception-target")
    reviews = rows.ids("review_ref")
    rows.finish()
    return targets.assign(review_ref=text_values(reviews))
