"""From two sources and a policy to a verdict."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.pair import pair_up
from opik_verify_nb.gate.case.audit import with_cases
from opik_verify_nb.gate.case.policy import CasePolicy
from opik_verify_nb.gate.decision import Caveat, Decision, block, decide
from opik_verify_nb.gate.policies import PolicyLike, read_policy
from opik_verify_nb.sources.cases import as_cases
from opik_verify_nb.sources.load import load, read
from opik_verify_nb.sources.opik.links import experiment_ids
from opik_verify_nb.sources.selection import Selection
from opik_verify_nb.verdict import Verdict

_FILE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


def verify(
    baseline: Any,
    candidate: Any = None,
    policy: PolicyLike = None,
    baseline_reruns: Sequence[Any] = (),
    candidate_reruns: Sequence[Any] = (),
    redact: bool | None = None,
    *,
    project: str | None = None,
    client: Any = None,
    columns: Mapping[str, str] | None = None,
    pass_threshold: int | None = None,
    task_only: bool = False,
) -> Verdict:
    """Apply a policy to two experiments. A fault gives a `blocked` verdict, not an exception.

    Args:
        baseline: Anything that `load` takes. Alone, it is an Opik suite's name (for its two
            newest usable experiments), a compare URL, or the export of a comparison.
        candidate: Anything that `load` takes.
        policy: A path, a dict or a policy. By default the repository's file, else the defaults.
        baseline_reruns: Other runs of the baseline's code. They only mark flaky items.
        candidate_reruns: The same for the candidate.
        redact: Keep content out of every display and export. Off unless the policy is a case
            policy.
        project: The Opik project in which to look for the suite.
        client: The SDK client whose server and key to use.
        columns: As in `load`, for every source.
        pass_threshold: As in `load`, for every source.
        task_only: As in `load`, for every source.
    """
    case = Decision(redact=bool(redact))
    options: dict[str, Any] = {"client": client, "columns": columns, "task_only": task_only}
    reruns = [_listed(baseline_reruns), _listed(candidate_reruns)]
    try:
        applied = read_policy(policy)
        case = replace(case, policy=applied, redact=applied.redacts if redact is None else redact)
        if candidate is None:
            chosen, caveat = _choose(baseline, project, applied.baseline_run_id, options)
            baseline, candidate = chosen.baseline, chosen.candidate
            case = replace(case, context=chosen.notes, caveat=caveat)
        loaded = _load_all([baseline, candidate, *reruns[0], *reruns[1]], pass_threshold, options)
    except VerifyError as error:
        return Verdict(block(case, error))
    if isinstance(applied, CasePolicy):
        loaded = [as_cases(experiment) for experiment in loaded]
    split = 2 + len(reruns[0])
    pair = pair_up(loaded[0], loaded[1], loaded[2:split], loaded[split:], redact=case.redact)
    if isinstance(applied, CasePolicy):
        pair = with_cases(pair, applied)
    return Verdict(decide(replace(case, pair=pair)), client)


def demo(status: str = "hold", *, policy: PolicyLike = None, redact: bool = False) -> Verdict:
    """A verdict on a built-in synthetic support-bot suite. It needs no server or key.

    Args:
        status: `hold`, `ship`, `needs_review`, `insufficient_evidence` or `blocked`.
        policy: A policy to apply in place of the demo's own.
        redact: As in `verify`.
    """
    from opik_verify_nb.sources.demo import demo_inputs

    baseline, candidate, own = demo_inputs(status)
    return verify(baseline, candidate, own if policy is None else policy, redact=redact)


def _listed(sources: Any) -> list[Any]:
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def _is_name(source: Any) -> bool:
    # Unlike `Path.exists`, this answers for text that is too long to be a path.
    return isinstance(source, str) and not os.path.exists(os.path.expanduser(source))  # noqa: PTH110, PTH111


def _choose(
    source: Any, project: str | None, pinned: str | None, options: Mapping[str, Any]
) -> tuple[Selection, Caveat | None]:
    """The two experiments that one argument stands for, and any doubt about the choice."""
    if _is_suite(source):
        from opik_verify_nb.sources.opik.suite import choose_pair

        client, task_only = options["client"], options["task_only"]
        chosen = choose_pair(
            source, project=project, baseline_id=pinned, client=client, task_only=task_only
        )
        if chosen.unverified is None:
            return chosen, None
        return chosen, Caveat(
            f"the newest run was not verified ({chosen.unverified})",
            f"Run {chosen.unverified} again to its end, then verify that run.",
        )
    found = read(source, **options)
    if len(found) != 2:
        code = "too_few_experiments" if len(found) < 2 else "several_experiments"
        message = f"A verdict needs two experiments, and this source holds {len(found)}."
        raise VerifyError(code, message, "Pass the baseline and the candidate, in that order.")
    first, second = found
    if pinned and pinned in (first.experiment_id, second.experiment_id):
        first, second = (first, second) if first.experiment_id == pinned else (second, first)
        return Selection(baseline=first, candidate=second), None
    dates = first.info.created_at, second.info.created_at
    if first.info.source == "opik" and dates[0] and dates[1] and dates[0] > dates[1]:
        # Opik's links name no baseline, and a swapped pair turns regressions into fixes.
        note = f"The link lists the newer experiment first; the older, {second.name}, is taken "
        return Selection(
            baseline=second, candidate=first, notes=(note + "as the baseline.",)
        ), Caveat(
            "the link does not say which experiment is the baseline",
            f"If {second.name} is the baseline, verify the two ids in this order: "
            f"{second.experiment_id} {first.experiment_id}.",
        )
    note = f"The first experiment listed, {first.name}, is taken as the baseline."
    return Selection(baseline=first, candidate=second, notes=(note,)), None


def _is_suite(source: Any) -> bool:
    return (
        _is_name(source)
        and "://" not in source
        and not source.startswith("langfuse:")
        and not source.lower().endswith(_FILE_ENDINGS)
        and experiment_ids(source) is None
    )


def _load_all(
    sources: list[Any], pass_threshold: int | None, options: Mapping[str, Any]
) -> list[Experiment]:
    """Load each source. Those on an Opik server are read together, in one pass."""
    read_once: dict[int, Any] = {id(source): source for source in sources}
    live = {key: source for key, source in read_once.items() if _is_one_opik_experiment(source)}
    if live:
        from opik_verify_nb.sources.opik.live import read_experiments

        client, task_only = options["client"], options["task_only"]
        found = read_experiments(list(live.values()), client=client, task_only=task_only)
        read_once |= dict(zip(live, found, strict=True))
    # One object passed twice must come out as one experiment, so that it is seen as the same.
    loaded = {
        key: load(source, pass_threshold=pass_threshold, **options)
        for key, source in read_once.items()
    }
    return [loaded[id(source)] for source in sources]


def _is_one_opik_experiment(source: Any) -> bool:
    from opik_verify_nb.sources.langfuse import links

    return (
        _is_name(source)
        and links.experiment_ids(source) is None
        and len(experiment_ids(source) or ()) == 1
    )
