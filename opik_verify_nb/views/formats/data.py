"""The verdict as strict JSON, in the shape that Opik's tooling uses."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from opik_verify_nb.analysis.noise import evidence
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome, with_figures
from opik_verify_nb.gate.review.coverage import Reviewed
from opik_verify_nb.views.report import Report

CRITERIA = ["name", "threshold", "observed", "passed", "note", "state"]


def criteria_records(report: Report) -> list[dict[str, Any]]:
    return [
        {"name": name} | {key: deepcopy(getattr(criterion, key)) for key in CRITERIA[1:]}
        for name, criterion in report.criteria.items()
    ]


def to_dict(report: Report) -> dict[str, Any]:
    """Every key is present in every verdict; what is not known is null."""
    outcome = report.outcome
    policy, pair, figures = outcome.policy, outcome.pair, with_figures(outcome)
    comparison = outcome.comparison if isinstance(outcome, Decision) else None
    unknown = Info(name="", source="")
    infos = [e.info for e in pair.experiments] if pair is not None else [unknown, unknown]
    sides = {
        name: {
            "experiment_id": info.experiment_id,
            "name": info.name or None,
            "url": info.url,
            "items": None if pair is None else len(pair.experiments[side].items),
            "pass_rate": figures.gated.rates[side] if figures else None,
        }
        for side, (name, info) in enumerate(zip(SIDES, infos, strict=True))
    }
    lists = {
        name: _records(getattr(outcome, name)) if comparison else []
        for name in ("regressions", "flaky", "review_items", "missing")
    }
    return {
        "status": outcome.status,
        "reason": report.reason,
        "hypothetical": outcome.context.hypothetical,
        "error": outcome.error.code if isinstance(outcome, Blocked) else None,
        "policy": {
            "source": policy.source if policy else None,
            "path": str(policy.path) if policy and policy.path else None,
            "values": dict(policy.values) if policy else None,
        },
        "suite": {
            key: getattr(infos[1], f"suite_{key}") or getattr(infos[0], f"suite_{key}")
            for key in ("name", "id", "version")
        },
        **sides,
        "criteria": criteria_records(report),
        **lists,
        "flaky": lists["flaky"] if comparison and comparison.flakiness_known else "not_evaluated",
        **review_records(outcome),
        "mismatches": [] if pair is None else _records(pair.mismatches),
        "scores": _records(figures.scores.replace([np.inf, -np.inf], np.nan)) if figures else [],
        "evidence": evidence(outcome),
        "notes": list(outcome.notes),
        "compare_url": report.compare_url,
        "redacted": report.redacted,
        "recorded": report.recorded,
        "next_step": report.next_step,
    }


def review_records(outcome: Outcome) -> dict[str, Any]:
    """What was accepted, the findings without it, and the entries that no longer apply."""
    review = outcome.review if isinstance(outcome, Decision) else Reviewed()
    return {
        "accepted": _records(review.accepted),
        "before_acceptance": dict(review.before),
        "lapsed": _records(review.lapsed),
    }


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    frame = frame.rename(columns={"item_id": "dataset_item_id"})
    return pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
