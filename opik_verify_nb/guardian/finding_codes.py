"""The case policy's findings: Guardian's code for each, and what it means."""

from enum import StrEnum

_WHERE = "in the receipt or as an option of `load`."


class Code(StrEnum):
    """A finding, by Guardian's code for it.

    Attributes:
        meaning: What was found, with `{side}` for the baseline or the candidate.
        remedy: The smallest step that would settle it, with `{side}`, `{case}` and `{evaluator}`.
    """

    meaning: str
    remedy: str

    def __new__(cls, text: str, meaning: str = "", remedy: str = "") -> Code:
        member = str.__new__(cls, text)
        member._value_, member.meaning, member.remedy = text, meaning, remedy
        return member

    BASELINE = (
        "baseline-does-not-match-reviewed-policy",
        "the baseline is not the reviewed run",
        "Use the run that `baseline_run_id` names; a file takes its id from "
        "`load(..., experiment_id=...)`.",
    )
    PROJECT = (
        "unknown-or-mismatched-project-id",
        "the {side}'s project is unknown or not the policy's",
        "Check which project the {side} ran in, and give it as `project_id`, " + _WHERE,
    )
    DATASET = (
        "unknown-or-mismatched-dataset-id",
        "the {side}'s dataset is unknown or not the policy's",
        "Check which dataset the {side} ran on, and give it as `dataset_id`, " + _WHERE,
    )
    DATASET_VERSION = (
        "unknown-or-mismatched-dataset-version",
        "the {side}'s dataset version is unknown or not the policy's",
        "Check which version the {side} ran on, and give it as `dataset_version`, " + _WHERE,
    )
    EXPORT = (
        "export-completeness-not-established",
        "the {side}'s results are not known to be complete",
        "Export the {side} again, whole, once it has finished.",
    )
    APPLICATION = (
        "application-revision-unavailable",
        "the {side} names no application revision",
        "Give the commit that the {side} ran as `application_ref`, " + _WHERE,
    )
    VERSION = (
        "evaluator-version-not-comparable",
        "the {side}'s evaluator version is unknown or not the policy's",
        "Check which version of {evaluator} scored the {side}, and give it in "
        f"`evaluator_versions`, {_WHERE} If it is another, score it again.",
    )
    UNEXPECTED = (
        "unexpected-case",
        "the {side} has a case that the manifest does not list",
        "Have {case} reviewed into the manifest, or run the {side} without it.",
    )
    CONTENT = (
        "case-content-not-comparable",
        "the {side}'s case content is unknown or not the reviewed one",
        "Compare {case} in the {side} with the reviewed dataset, and run it on that content.",
    )
    TASK = (
        "task-execution-not-successful",
        "the {side}'s task failed, or nothing recorded that it succeeded",
        "Run {case} again in the {side}, and record how its task ends (in Langfuse, with "
        "`track_task`).",
    )
    NO_SCORE = (
        "required-evaluation-missing",
        "the {side} lacks a usable score",
        "Score every run of {case} in the {side} with {evaluator}.",
    )
    NO_CASE = (
        "required-case-missing",
        "the {side} lacks a required case",
        "Run {case} in the {side}.",
    )
    SAME_RUN = (
        "baseline-and-candidate-are-the-same-run",
        "the baseline and the candidate are the same run",
        "Give another run as the candidate.",
    )
    UNREVIEWED_FAILURE = (
        "baseline-failure-has-no-reviewed-exception",
        "the baseline has a failure that no reviewed exception covers",
        "Have the baseline's failure of {case} on {evaluator} reviewed, and list it in "
        "`accepted_baseline_failures` only if it is accepted.",
    )
    FAILED = (
        "candidate-required-case-failed",
        "the candidate fails a required case",
        "Find why the candidate fails {case} on {evaluator}, fix it, and run the suite again.",
    )


# The policy's key, and the field of `Info` that must equal it.
IDENTITY_CODES = {
    Code.PROJECT: ("project_id", "project_id"),
    Code.DATASET: ("dataset_id", "suite_id"),
    Code.DATASET_VERSION: ("dataset_version", "suite_version"),
}
