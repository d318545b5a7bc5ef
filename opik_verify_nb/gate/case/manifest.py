"""What a case policy says, checked in Guardian's order."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import positions
from opik_verify_nb.evidence.guardian.held import MAX_EVALUATORS, MAX_ROWS, held
from opik_verify_nb.evidence.guardian.values import (
    Rows,
    is_list,
    original,
    read_id,
    read_number,
    stored_column,
)
from opik_verify_nb.evidence.results import Evaluator
from opik_verify_nb.evidence.schema import TEXT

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
        exceptions: One row per accepted failure of the baseline: `case` and `evaluator`, as
            positions, and `review_ref`.
    """

    def __init__(self, values: Mapping[str, Any]):
        ids = [read_id(values.get(key), f"`policy.{key}`") for key in IDENTITIES]
        self.project_id, self.dataset_id, self.dataset_version = ids[:3]
        self.baseline_run_id, self.baseline_review_ref = ids[3:]
        if values.get("mode") not in MODES:
            raise held("invalid-release-policy", "`policy.mode`")
        self.mode = str(values["mode"])
        self.cases = _cases(values.get(CASES))
        self.evaluators = _evaluators(values.get("evaluators"))
        self.exceptions = _exceptions(values.get(EXCEPTIONS, ()), self.cases, self.evaluators)
        if len(self.exceptions) and self.mode == ALL_REQUIRED:
            raise held("exceptions-require-preserve-policy", f"`policy.{EXCEPTIONS}`")

    def to_dict(self) -> dict[str, Any]:
        """The whole policy as JSON values, with every case. Limits are text, to stay exact."""
        ids = [original(case_id) for case_id in self.cases["case_id"].tolist()]
        hashes, critical = (self.cases[key].tolist() for key in ("content_sha256", "critical"))
        return self._heading(original) | {
            CASES: [
                {"case_id": case_id, "content_sha256": digest, "critical": flag}
                for case_id, digest, flag in zip(ids, hashes, critical, strict=True)
            ],
            EXCEPTIONS: [
                {
                    "case_id": ids[case],
                    "evaluator": original(self.evaluators[evaluator].name),
                    "review_ref": original(review_ref),
                }
                for case, evaluator, review_ref in self.exceptions.itertuples(index=False)
            ],
        }

    def _heading(self, spell: Callable[[str], str] = str) -> dict[str, Any]:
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
        raise held("missing-or-excessive-required-cases", f"`policy.{CASES}`")
    rows = Rows(written, f"policy.{CASES}", "invalid-required-case")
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
        raise held("missing-or-excessive-evaluators", "`policy.evaluators`")
    found: dict[str, Evaluator] = {}
    for number, entry in enumerate(written):
        where = f"policy.evaluators[{number}]"
        if not isinstance(entry, dict):
            raise held("invalid-evaluator-definition", f"`{where}`")
        if (name := read_id(entry.get("name"), f"`{where}.name`")) in found:
            raise held("duplicate-evaluator-definition", f"`{where}`")
        version = read_id(entry.get("version"), f"`{where}.version`")
        low, high, threshold = (read_number(entry.get(key), f"`{where}.{key}`") for key in LIMITS)
        if not (low < high and low <= threshold <= high):
            raise held("invalid-score-range-or-threshold", f"`{where}`")
        if entry.get("direction") not in ("higher", "lower"):
            raise held("invalid-score-direction", f"`{where}.direction`")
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
        raise held("invalid-baseline-exceptions", f"`policy.{EXCEPTIONS}`")
    rows = Rows(written, f"policy.{EXCEPTIONS}", "invalid-baseline-exception")
    ids, names = rows.ids("case_id"), rows.ids("evaluator")
    known = pd.Series([evaluator.name for evaluator in evaluators], dtype=TEXT)
    targets = pd.DataFrame(
        {
            "case": positions(stored_column(ids[: len(names)]), cases["case_id"]),
            "evaluator": positions(stored_column(names), known),
        }
    )
    sound = (targets.to_numpy() >= 0).all(axis=1) & ~targets.duplicated().to_numpy()
    rows.require(sound, "invalid-exception-target")
    reviews = rows.ids("review_ref")
    rows.finish()
    return targets.assign(review_ref=stored_column(reviews))
