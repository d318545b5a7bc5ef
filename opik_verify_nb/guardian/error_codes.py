"""Why a receipt or a case policy is refused, by Guardian's codes. No message quotes content."""

from opik_verify_nb.evidence.errors import VerifyError

MAX_BYTES = 128 * 2**20
MAX_ROWS = 200_000
MAX_EVALUATORS = 32
MAX_EVALUATIONS = 128
MAX_ID = 256
MAX_NUMBER = 128
MAX_EXPONENT = 100

_NUMBER = "Write a number, such as 0.8."
_ONCE = "Keep one of the two."
_CASES = f"is not a list of 1 to {MAX_ROWS:,} cases"
_FAULTS = {
    "input-too-large": (
        f"is larger than {MAX_BYTES // 2**20} MiB",
        "Leave out prompts and outputs, which are not read.",
    ),
    "unreadable-or-invalid-json": ("cannot be read as JSON", "Check the path, and write it again."),
    "duplicate-json-field": ("has an object that repeats a key", _ONCE),
    "nonstandard-json-number": ("holds NaN or Infinity", "Write a missing score as null."),
    "unsupported-receipt-schema": (
        "is not an object whose `schema_version` is 1",
        "Pass a receipt, such as one from `write_receipt`.",
    ),
    "missing-policy": ("is not an object", "Add the reviewed case policy."),
    "invalid-identity": (
        f"is not text of 1 to {MAX_ID} characters",
        "Fill it in, with quotes around a number or a date.",
    ),
    "invalid-release-policy": (
        "is not a mode",
        "Write `all-required` or `preserve-baseline-passes`.",
    ),
    "missing-or-excessive-required-cases": (_CASES, "List the cases; `draft_manifest` does it."),
    "invalid-required-case": (
        "is not an object",
        "Give it `case_id`, `content_sha256` and `critical`.",
    ),
    "duplicate-required-case": ("repeats an earlier case", _ONCE),
    "invalid-case-content-hash": (
        "is not 64 lower-case hex digits",
        "Take the hash from `draft_manifest`, on a source that holds the item's content.",
    ),
    "missing-critical-case-classification": (
        "is neither true nor false",
        "Decide for each case whether it is critical.",
    ),
    "missing-or-excessive-evaluators": (
        f"is not a list of 1 to {MAX_EVALUATORS} evaluators",
        "List the evaluators that gate the release.",
    ),
    "invalid-evaluator-definition": (
        "is not an object",
        "Give it `name`, `version`, `minimum`, `maximum`, `threshold` and `direction`.",
    ),
    "duplicate-evaluator-definition": ("repeats an earlier evaluator", _ONCE),
    "invalid-score-type": ("lacks a number where one is due", _NUMBER),
    "score-too-large": (f"has a number of more than {MAX_NUMBER} characters", "Round it."),
    "invalid-score": ("has text that is no number", _NUMBER),
    "nonfinite-or-unbounded-score": (
        f"has a number that is not finite, or whose exponent is beyond {MAX_EXPONENT}",
        "Rescale or round it; write a missing score as null.",
    ),
    "invalid-score-range-or-threshold": (
        "has an empty range, or a threshold outside it",
        "Put `minimum` below `maximum`, and `threshold` from one to the other.",
    ),
    "invalid-score-direction": ("is not a direction", "Write `higher` or `lower`."),
    "invalid-baseline-exceptions": (
        f"is not a list of at most {MAX_ROWS:,} exceptions",
        "Write `[]`, or leave the key out, where there are none.",
    ),
    "invalid-baseline-exception": (
        "is not an object",
        "Give it `case_id`, `evaluator` and `review_ref`.",
    ),
    "invalid-exception-target": (
        "names a case or an evaluator that the policy lacks, or repeats an exception",
        "Name one of the policy's cases and one of its evaluators, once.",
    ),
    "exceptions-require-preserve-policy": (
        "has entries, but `all-required` excuses nothing",
        "Remove them, or use the mode `preserve-baseline-passes`.",
    ),
    "missing-run-receipt": ("is not an object", "Add that run's results."),
    "missing-evaluator-versions": ("is not an object", "Map each evaluator's name to its version."),
    "invalid-case-results": (
        f"is not a list of at most {MAX_ROWS:,} results",
        "List one result for each case.",
    ),
    "invalid-case-result": (
        "is not an object",
        "Give it `case_id`, `content_sha256`, `task_state` and `evaluations`.",
    ),
    "duplicate-result-case": ("repeats an earlier case", "Keep the case's worst run."),
    "invalid-task-state": ("is not a task state", "Write `ok`, `error` or `unknown`."),
    "invalid-evaluations": (
        f"is not a list of at most {MAX_EVALUATIONS} evaluations",
        "List the case's evaluations, or write `[]`.",
    ),
    "invalid-evaluation": ("has an entry that is not an object", "Give each a `name` and `value`."),
    "duplicate-selected-evaluation": ("names one of the policy's evaluators twice", _ONCE),
    "score-outside-declared-range": (
        "has a score outside its evaluator's range",
        "Check the evaluator's scale against the policy's `minimum` and `maximum`.",
    ),
}


def refusal(code: str, where: str) -> VerifyError:
    """The error for a code. `where` is a path such as `baseline.cases[3]`, or a file."""
    fault, next_step = _FAULTS[code]
    return VerifyError(code, f"{where} {fault}.", next_step)
