"""Guardian's two documents: its answer, which holds no plain id, and a receipt."""

import hashlib
import json
from decimal import ROUND_HALF_EVEN, Context
from itertools import islice
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.evidence.text import original
from opik_verify_nb.gate.decision import Blocked, Outcome
from opik_verify_nb.guardian.audit import (
    SCORE_KEYS,
    Audit,
    audit_of,
    cases_run,
    is_complete,
    score_states,
)
from opik_verify_nb.guardian.finding_codes import IDENTITY_CODES
from opik_verify_nb.guardian.worst import worst_scores

SHOWN_FINDINGS = 100
LIMITS = (
    "The results, ids and review references are taken as given; nothing shows who produced them.",
    "A pass says that these cases meet this policy. It does not approve a deployment, and says "
    "nothing of cases outside the manifest.",
    "Only recorded scores were compared. No task, model or evaluator was run.",
)

_FRACTION = Context(prec=32, rounding=ROUND_HALF_EVEN)


def guardian_answer(outcome: Outcome) -> dict[str, Any]:
    """What the Guardian script prints for this outcome.

    Raises:
        VerifyError: The receipt is held, or the outcome is hypothetical.
    """
    if outcome.context.hypothetical:
        message = "Guardian's JSON cannot mark a verdict as hypothetical."
        raise VerifyError("bad_option", message, "Use `to_dict()`.")
    audit = _audit(outcome)
    findings, cases = audit.findings, len(audit.cases)
    ids = audit.shown_ids(findings)
    # An id that has no hash holds the receipt even if its finding is not among those shown.
    hashes = _hashes(ids.dropna().unique().tolist())
    hashes |= _hashes([*findings["evaluator"].dropna().unique(), *audit.totals.index])
    shown = findings.assign(item_id=ids)[:SHOWN_FINDINGS][["code", "side", *SCORE_KEYS]]
    return {
        "schema_version": 1,
        "mode": "supplied-experiment-receipts",
        "decision": outcome.status,
        "summaries": [
            {"evaluator_sha256": hashes[name], "required_cases": cases, **totals}
            | {"candidate_pass_fraction": str(_FRACTION.divide(totals["candidate_passes"], cases))}
            for name, totals in audit.totals.to_dict("index").items()
        ],
        "finding_count": len(findings),
        "findings": [
            {"code": code}
            | ({} if pd.isna(side) else {"run": side})
            | ({} if pd.isna(item_id) else {"case_id_sha256": hashes[item_id]})
            | ({} if pd.isna(evaluator) else {"evaluator_sha256": hashes[evaluator]})
            for code, side, item_id, evaluator in shown.itertuples(index=False)
        ],
        "findings_truncated": len(findings) > SHOWN_FINDINGS,
        "limits": list(LIMITS),
        "input_sha256": outcome.context.input_sha256,
    }


def receipt_text(outcome: Outcome) -> str:
    """The policy and both experiments as a receipt: ids, hashes, states and scores alone."""
    audit = _audit(outcome)
    runs = {side: _run(audit, side) for side in SIDES}
    return _json_object({"schema_version": 1, "policy": audit.manifest.to_dict()}, runs) + "\n"


def _audit(outcome: Outcome) -> Audit:
    if isinstance(outcome, Blocked):
        raise outcome.error
    if (audit := audit_of(outcome)) is None:
        message = "A receipt needs a case policy, and this is a release policy."
        raise VerifyError("bad_policy", message, "Pass a policy that has `mode`.")
    return audit


def _hashes(texts: list[str]) -> dict[str, str]:
    try:
        return {text: hashlib.sha256(original(text).encode()).hexdigest() for text in texts}
    except UnicodeEncodeError:
        message = "An id in the findings holds half a surrogate pair, so it has no hash."
        raise VerifyError("unreadable-or-invalid-json", message, "Correct that id.") from None


def _json_object(values: dict[str, Any], texts: dict[str, str]) -> str:
    """An object of some `values`, and then of some that are JSON `texts` already."""
    members = {key: json.dumps(value) for key, value in values.items()} | texts
    return "{" + ", ".join(f'"{key}": {text}' for key, text in members.items()) + "}"


def _run(audit: Audit, side: str) -> str:
    info, ran = audit.pair.experiments[SIDES.index(side)].info, cases_run(audit, side)
    scores = score_states(audit, ran[["item_id"]])
    worst = worst_scores(audit, side, scores)
    scores["score"] = worst["score"].where(scores[f"{side}_complete"], None)
    values = {
        original(name): rows.tolist()
        for name, rows in scores.groupby("evaluator", observed=False)["score"]
    }
    states = pd.Series("ok", ran.index).mask(ran["state_unknown"], "unknown")
    columns = (audit.shown_ids(ran), ran["content_sha256"], states.mask(ran["crashed"], "error"))
    cases = zip(
        *(column.to_numpy(object, na_value=None) for column in columns),
        zip(*values.values(), strict=True),
        strict=True,
    )
    facts = {"run_id": info.experiment_id}
    facts |= {key: getattr(info, fact) for key, fact in IDENTITY_CODES.values()}
    facts |= {"application_ref": info.application_ref}
    versions = {original(n): original(v) for n, v in info.evaluator_versions.items()}
    heading = {
        **{key: text and original(text) for key, text in facts.items()},
        "export_complete": is_complete(info),
        "evaluator_versions": {name: v for name, v in versions.items() if name in values},
    }
    rows = (
        {
            "case_id": original(case_id),
            "content_sha256": digest,
            "task_state": state,
            "evaluations": [
                {"name": name, "value": value} for name, value in zip(values, row, strict=True)
            ],
        }
        for case_id, digest, state, row in cases
    )
    # A hundred rows at a time, so that a long receipt never exists as objects.
    batches = iter(lambda: json.dumps(list(islice(rows, 100)))[1:-1], "")
    return _json_object(heading, {"cases": f"[{', '.join(batches)}]"})
