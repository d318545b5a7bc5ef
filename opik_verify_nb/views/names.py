"""What every view calls a verdict's experiments and its kind of policy."""

from pathlib import PurePath

from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate.decision import Outcome
from opik_verify_nb.guardian.policy import CasePolicy


def side_names(pair: Pair) -> list[str]:
    """The baseline's name and the candidate's. Where they are alike, a folder or id is added."""
    infos = [experiment.info for experiment in pair.experiments]
    names = [_name(info) for info in infos]
    told = [_qualified(name, info) for name, info in zip(names, infos, strict=True)]
    return told if names[0] == names[1] and told[0] != told[1] else names


def has_case_policy(outcome: Outcome) -> bool:
    return isinstance(outcome.policy, CasePolicy)


def guarded(outcome: Outcome) -> str:
    """The policy's word for the items on which nothing is excused."""
    return "critical" if has_case_policy(outcome) else "safety"


def _name(info: Info) -> str:
    if info.path and PurePath(info.path).stem == info.name:
        return PurePath(info.path).name
    if info.name == info.source == "table":
        return info.experiment_id or "unnamed table"
    return info.name


def _qualified(name: str, info: Info) -> str:
    if info.experiment_id:
        return f"{name} ({info.experiment_id})"
    return f"{PurePath(info.path).parent.name}/{name}" if info.path else name
