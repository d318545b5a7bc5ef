"""A checkable release verdict from two LLM-evaluation experiments."""

from opik_verify_nb.api import demo, verify
from opik_verify_nb.calibrating import calibrate
from opik_verify_nb.candidates import Candidates, compare
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.version import __version__
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.guardian.policy import CasePolicy
from opik_verify_nb.receipts import draft_manifest, verify_receipt, write_receipt
from opik_verify_nb.sources.langfuse.tracking import track_task
from opik_verify_nb.sources.load import load
from opik_verify_nb.suite_history import History, history
from opik_verify_nb.verdict import Verdict

__all__ = [
    "Candidates",
    "CasePolicy",
    "Experiment",
    "History",
    "Policy",
    "Verdict",
    "VerifyError",
    "__version__",
    "calibrate",
    "compare",
    "demo",
    "draft_manifest",
    "history",
    "load",
    "track_task",
    "verify",
    "verify_receipt",
    "write_receipt",
]
