"""The verdict as strict JSON, in the shape that Opik's tooling uses."""

from copy import deepcopy
from typing import Any

import pandas as pd
import pyarrow as pa

from opik_verify_nb.analysis.noise import evidence
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.redaction import shown

CRITERIA = ["name", "threshold", "observed", "passed", "note", "state"]


def criteria_records(decision: Decision) -> list[dict[str, Any]]:
    return [
        {"name": name} | {key: deepcopy(getattr(criterion, key)) for key in CRITERIA[1:]}
        for name, criterion in decision.criteria.items()
    ]


def to_dict(decision: Decision) -> dict[str, Any]:
    """Every key is present in every verdict; what is not known is null."""
    policy, pair, comparison = decision.policy, decision.pair, decision.comparison
    unknown = Info(name="", source="")
    infos = [e.info for e in pair.experiments] if pair is not None else [unknown, unknown]
    sides = {
        name: {
            "experiment_id": info.experiment_id,
            "name": info.name or None,
            "url": info.url,
            "items": None if pair is None else len(pair.experiments[side].items),
            "pass_rate": decision.aggregable.rates[side] if decision.aggregable else None,
        }
        for side, (name, info) in enumerate(zip(SIDES, infos, strict=True))
    }
    lists = {
        name: _records(decision, getattr(decision, name)) if comparison else []
        for name in ("regressions", "flaky", "review_items", "missing")
    }
    return {
        "status": decision.status,
        "reason": decision.reason,
        "hypothetical": decision.hypothetical,
        "error": decision.error.code if decision.error else None,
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
        "criteria": criteria_records(decision),
        **lists,
        "flaky": lists["flaky"] if comparison and comparison.flakiness_known else "not_evaluated",
        "mismatches": [] if pair is None else _records(decision, _mismatches(decision)),
        "evidence": evidence(decision),
        "notes": list(decision.notes),
        "compare_url": decision.compare_url,
        "redacted": decision.redact,
        "recorded": decision.recorded,
        "next_step": decision.next_step,
    }


def _mismatches(decision: Decision) -> pd.DataFrame:
    assert decision.pair is not None
    found = decision.pair.mismatches
    return found.assign(baseline=None, candidate=None) if decision.redact else found


def _records(decision: Decision, frame: pd.DataFrame) -> list[dict[str, Any]]:
    frame = shown(decision, frame).rename(columns={"item_id": "dataset_item_id"})
    return pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
