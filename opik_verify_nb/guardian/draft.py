"""A case policy for a person to finish. Every judgement in it is left empty."""

from collections.abc import Iterable
from typing import Any

from pandas.api.types import is_list_like

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.text import original, storable
from opik_verify_nb.gate.wording import listing
from opik_verify_nb.guardian.finding_codes import IDENTITY_CODES
from opik_verify_nb.guardian.manifest import ALL_REQUIRED, CASES, EXCEPTIONS, LIMITS


def draft(experiment: Experiment, critical: Iterable[Any] | str | None) -> dict[str, Any]:
    """The keys of a case policy, with None for what the experiment cannot say."""
    info, ids = experiment.info, experiment.items["item_id"].tolist()
    marked = None if critical is None else _known(critical, ids)
    hashes = experiment.items["content_sha256"].to_numpy(object, na_value=None)
    names = sorted({*experiment.checks["check"].cat.categories, *info.evaluator_versions})
    return {
        "mode": ALL_REQUIRED,
        **{key: getattr(info, fact) for key, fact in IDENTITY_CODES.values()},
        "baseline_run_id": None,
        "baseline_review_ref": None,
        "evaluators": [
            {"name": original(name), "version": info.evaluator_versions.get(name)}
            | dict.fromkeys((*LIMITS, "direction"))
            for name in names
        ],
        CASES: [
            {
                "case_id": original(case_id),
                "content_sha256": digest,
                "critical": None if marked is None else case_id in marked,
            }
            for case_id, digest in zip(ids, hashes, strict=True)
        ],
        EXCEPTIONS: [],
    }


def _known(critical: Iterable[Any] | str, ids: list[str]) -> set[str]:
    marked = {storable(str(each)) for each in (critical if is_list_like(critical) else [critical])}
    if unknown := sorted(marked.difference(ids)):
        message = f"`critical` names cases that the source lacks: {listing(unknown)}."
        raise VerifyError("unknown_item", message, "Pass values of `item_id`.")
    return marked
