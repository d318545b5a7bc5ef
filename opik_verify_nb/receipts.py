"""The case policy's own entry points: receipts in and out, and a manifest to review."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from opik_verify_nb.api import verify
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.guardian.document import without_collection
from opik_verify_nb.evidence.pair import SIDES, pair_up
from opik_verify_nb.gate.case.draft import draft
from opik_verify_nb.gate.case.policy import CasePolicy, write_manifest
from opik_verify_nb.gate.decision import Decision, block, decide
from opik_verify_nb.gate.policies import PolicyLike
from opik_verify_nb.gate.policy_file import write_document
from opik_verify_nb.sources.cases import as_cases
from opik_verify_nb.sources.datasets import read_dataset
from opik_verify_nb.sources.load import load
from opik_verify_nb.sources.receipt import ReceiptSource, parse_receipt, read_content, read_run
from opik_verify_nb.verdict import Verdict
from opik_verify_nb.views.receipt import receipt_text


def verify_receipt(path: ReceiptSource, redact: bool | None = None) -> Verdict:
    """Decide a Guardian receipt. One that is held gives a `blocked` verdict with Guardian's code.

    Args:
        path: The receipt's path, its bytes, or an open file.
        redact: Show ids that are a prompt's text as hashes. On unless it is False.
    """
    return Verdict(_decided(path, redact is None or redact))


def write_receipt(baseline: Any, candidate: Any, policy: PolicyLike, path: str | Path) -> Path:
    """Write two experiments and a case policy as a receipt, which holds no input or output.

    A case with repeats gets its worst run. A file at `path` is replaced.

    Raises:
        VerifyError: `verify` would be blocked, or no receipt would give the same decision.
    """
    decision = verify(baseline, candidate, policy)._decision
    text = receipt_text(decision)
    again = _decided(text.encode(), redact=True)
    if again.status != decision.status:
        cause = again.reason if again.error else f"{decision.reason}."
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


@without_collection()
def _decided(source: ReceiptSource, redact: bool) -> Decision:
    """The first fault wins: the envelope's, the policy's, the baseline's, then the candidate's."""
    case = Decision(redact=redact)
    try:
        content = read_content(source)
        receipt = parse_receipt(content)
        policy = CasePolicy.of_receipt(receipt["policy"])
        case = replace(case, policy=policy, input_sha256=hashlib.sha256(content).hexdigest())
        baseline, candidate = (
            read_run(receipt, side, policy.cases["case_id"], policy.evaluators) for side in SIDES
        )
    except VerifyError as error:
        # Its traceback would keep the whole document in memory.
        return block(case, VerifyError(*error.args))
    pair = pair_up(baseline, candidate, redact=redact)
    return decide(replace(case, pair=pair))
