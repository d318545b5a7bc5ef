"""The case policy's own entry points: receipts in and out, and a manifest to review."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opik_verify_nb.api import evaluate
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.pair import pair_up
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.decide import decide
from opik_verify_nb.gate.decision import Blocked, Context, Outcome
from opik_verify_nb.gate.policy_file import write_document
from opik_verify_nb.guardian.cases import as_cases
from opik_verify_nb.guardian.draft import draft
from opik_verify_nb.guardian.policy import CasePolicy, write_manifest
from opik_verify_nb.guardian.receipt_in import ReceiptSource, parse_receipt, read_content, read_run
from opik_verify_nb.guardian.receipt_out import receipt_text
from opik_verify_nb.policies import PolicyLike
from opik_verify_nb.sources.datasets import read_dataset
from opik_verify_nb.sources.load import load
from opik_verify_nb.verdict import Verdict


def verify_receipt(path: ReceiptSource, redact: bool | None = None) -> Verdict:
    """Decide a Guardian receipt. One that is held gives a `blocked` verdict with Guardian's code.

    Args:
        path: The receipt's path, its bytes, or an open file.
        redact: Show ids that are a prompt's text as hashes. On unless it is False.
    """
    return Verdict(_decide_receipt(path), redact=redact is None or redact)


def write_receipt(baseline: Any, candidate: Any, policy: PolicyLike, path: str | Path) -> Path:
    """Write two experiments and a case policy as a receipt, which holds no input or output.

    A case with repeats gets its worst run. A file at `path` is replaced.

    Raises:
        VerifyError: `verify` would be blocked, or no receipt would give the same decision.
    """
    decision = evaluate(baseline, candidate, policy)
    text = receipt_text(decision)
    again = _decide_receipt(text.encode())
    if again.status != decision.status:
        cause = again.reason if isinstance(again, Blocked) else f"{decision.reason}."
        raise VerifyError(
            "unwritable",
            f"These experiments do not fit a receipt: {cause}",
            "Load each run once, with its own `experiment_id`, and with case ids of at most 256 "
            "characters.",
        )
    return write_document(user_path(path), text, overwrite=True)


def draft_manifest(
    source: Any,
    path: str | Path | None = None,
    *,
    critical: Iterable[Any] | str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Draft a case policy for a person to review. Until they fill it in, it blocks.

    It lists every case with its content hash, and what the source records of its dataset and
    evaluators. The baseline, its review, the pass marks and what is critical are left as None.

    Args:
        source: A Langfuse dataset or list of items, an Opik dataset or suite, or anything that
            `load` takes.
        path: Also write it there, as JSON if the name ends in `.json`, else as YAML.
        critical: The ids of all the critical cases, if you have decided which they are.
        overwrite: Replace a file at `path`.
        **options: As in `load`.
    """
    dataset = read_dataset(source)
    values = draft(as_cases(load(source if dataset is None else dataset, **options)), critical)
    if path is not None:
        write_manifest(values, path, overwrite)
    return values


def _decide_receipt(source: ReceiptSource) -> Outcome:
    """The first fault wins: the envelope's, the policy's, the baseline's, then the candidate's."""
    policy, context = None, Context()
    try:
        content = read_content(source)
        receipt = parse_receipt(content)
        policy = CasePolicy.of_receipt(receipt.document["policy"])
        context = Context(input_sha256=hashlib.sha256(content).hexdigest())
        baseline, candidate = (
            read_run(receipt, side, policy.cases["case_id"], policy.evaluators) for side in SIDES
        )
    except VerifyError as error:
        # Its traceback would keep the whole document in memory.
        return Blocked(error=VerifyError(*error.args), policy=policy, context=context)
    return decide(pair_up(baseline, candidate), policy, context)
