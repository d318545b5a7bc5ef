"""Guardian's two documents: its answer, which holds no plain id, and a receipt."""

import hashlib
import json
from decimal import ROUND_HALF_EVEN, Context
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.guardian.values import original
from opik_verify_nb.evidence.pair import SIDES
from opik_verify_nb.gate.case import worst
from opik_verify_nb.gate.case.audit import NONE, Audit, in_source_order, is_complete
from opik_verify_nb.gate.case.codes import CODES, IDENTITY_CODES
from opik_verify_nb.gate.case.policy import audit_of
from opik_verify_nb.gate.decision import Decision

SHOWN_FINDINGS = 100
LIMITS = (
    "The results, ids and review references are taken as given; nothing shows who produced them.",
    "A pass says that these cases meet this policy. It does not approve a deployment, and says "
    "nothing of cases outside the manifest.",
    "Only recorded scores were compared. No task, model or evaluator was run.",
)

_FRACTION = Context(prec=32, rounding=ROUND_HALF_EVEN)


def guardian_answer(decision: Decision) -> dict[str, Any]:
    """What the Guardian script prints for this decision.

    Raises:
        VerifyError: The receipt is held, or the decision is hypothetical.
    """
    if decision.hypothetical:
        message = "Guardian's JSON cannot mark a verdict as hypothetical."
        raise VerifyError("bad_option", message, "Use `to_dict()`.")
    found = _audit(decision)
    findings = found.findings
    # An id that has no hash holds the receipt even if its finding is not among those shown.
    ids = _digests(found.pair.ids, findings["item"])
    written = pd.Series([evaluator.name for evaluator in found.manifest.evaluators])
    names = _digests(written, findings["evaluator"], found.tallies.index)
    cases = len(found.manifest.cases)
    return {
        "schema_version": 1,
        "mode": "supplied-experiment-receipts",
        "decision": decision.status,
        "summaries": [
            {"evaluator_sha256": names[number], "required_cases": cases, **tally}
            | {"candidate_pass_fraction": str(_FRACTION.divide(tally["candidate_passes"], cases))}
            for number, tally in enumerate(found.tallies.to_dict("records"))
        ],
        "finding_count": len(findings),
        "findings": [
            {"code": CODES[code]}
            | ({} if side == NONE else {"run": SIDES[side]})
            | ({} if item == NONE else {"case_id_sha256": ids[item]})
            | ({} if evaluator == NONE else {"evaluator_sha256": names[evaluator]})
            for code, side, item, evaluator in findings[:SHOWN_FINDINGS].to_numpy().tolist()
        ],
        "findings_truncated": len(findings) > SHOWN_FINDINGS,
        "limits": list(LIMITS),
        "input_sha256": decision.input_sha256,
    }


def receipt_text(decision: Decision) -> str:
    """The policy and both experiments as a receipt: ids, hashes, states and scores alone."""
    found, (comparison, _) = _audit(decision), decision.applied
    runs = {name: _run(found, comparison, number) for number, name in enumerate(SIDES)}
    return json.dumps({"schema_version": 1, "policy": found.manifest.to_dict(), **runs}) + "\n"


def _audit(decision: Decision) -> Audit:
    if decision.error:
        raise decision.error
    if (found := audit_of(decision)) is None:
        message = "A receipt needs a case policy, and this is a release policy."
        raise VerifyError("bad_policy", message, "Pass a policy that has `mode`.")
    return found


def _digests(texts: pd.Series, *wanted: Any) -> dict[int, str]:
    at = np.setdiff1d(np.concatenate(wanted), NONE)
    try:
        return {
            number: hashlib.sha256(original(text).encode()).hexdigest()
            for number, text in zip(at.tolist(), texts.take(at).tolist(), strict=True)
        }
    except UnicodeEncodeError:
        message = "An id in the findings holds half a surrogate pair, so it has no hash."
        raise VerifyError("unreadable-or-invalid-json", message, "Correct that id.") from None


def _run(found: Audit, comparison: Comparison, number: int) -> dict[str, Any]:
    side, pair = comparison.sides[number], found.pair
    info, items = side.experiment.info, in_source_order(side)
    names = [evaluator.name for evaluator in found.manifest.evaluators]
    scores = []
    for at, complete in enumerate(found.marks[number].complete[items].T):
        rows = worst.worst_results(comparison, side, items, np.full(len(items), at))
        scores.append(worst.score_values(side, np.where(complete, rows, NONE)))
    hashes = pair.align(number, side.experiment.items["content_sha256"])
    columns = (pair.ids, hashes, worst.task_states(found, side, number))
    cases = zip(
        *(column.take(items).to_numpy(object, na_value=None) for column in columns),
        zip(*scores, strict=True),
        strict=True,
    )
    return {
        "run_id": info.experiment_id,
        **{key: getattr(info, fact) for key, fact in IDENTITY_CODES.values()},
        "application_ref": info.application_ref,
        "export_complete": is_complete(info),
        "evaluator_versions": {n: v for n, v in info.evaluator_versions.items() if n in names},
        "cases": [
            {
                "case_id": original(case_id),
                "content_sha256": digest,
                "task_state": state,
                "evaluations": [
                    {"name": name, "value": value}
                    for name, value in zip(names, values, strict=True)
                ],
            }
            for case_id, digest, state, values in cases
        ],
    }
