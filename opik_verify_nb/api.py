"""From two sources and a policy to a verdict."""

from collections.abc import Iterable, Iterator, ValuesView
from dataclasses import replace
from os import PathLike
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.pair import Choice, pair_up
from opik_verify_nb.gate.decide import decide
from opik_verify_nb.gate.decision import Blocked, Caveat, Context, Outcome
from opik_verify_nb.gate.review.file import ReviewFile, read_review, review_path
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.guardian.cases import as_cases
from opik_verify_nb.guardian.policy import CasePolicy
from opik_verify_nb.policies import PolicyLike, read_policy
from opik_verify_nb.sources.labels import labels_beside
from opik_verify_nb.sources.options import Columns, Options
from opik_verify_nb.sources.selection import as_given
from opik_verify_nb.sources.sides import choose, load_all
from opik_verify_nb.verdict import Verdict


def verify(
    baseline: Any,
    candidate: Any = None,
    policy: PolicyLike = None,
    baseline_reruns: Iterable[Any] | None = (),
    candidate_reruns: Iterable[Any] | None = (),
    redact: bool | None = None,
    *,
    project: str | None = None,
    client: Any = None,
    columns: Columns | None = None,
    pass_threshold: int | None = None,
    task_only: bool | None = None,
    data: Any = None,
    review: str | PathLike[str] | None = None,
) -> Verdict:
    """Apply a policy to two experiments. A fault gives a `blocked` verdict, not an exception.

    Args:
        baseline: Anything that `load` takes. Alone, it is an Opik suite's name (for its two
            newest usable experiments), a compare URL, the export of a comparison, or a folder.
        candidate: Anything that `load` takes.
        policy: A path, a dict or a policy. By default the repository's file, else the defaults.
        baseline_reruns: Other runs of the baseline's code. They mark items as flaky, and
            regressions as reproduced or not. A rerun may hold only some of the items.
        candidate_reruns: The same for the candidate.
        redact: Keep content out of every display and export. Off unless the policy is a case
            policy.
        project: The Opik project in which to look for the suite.
        client: The SDK client whose server and key to use.
        columns: As in `load`, for every source.
        pass_threshold: As in `load`, for every source.
        task_only: As in `load`, for every source.
        data: As in `load`, for every source.
        review: The file of accepted findings. By default `opik-release-review.yaml`, beside the
            policy's file or else at the root of the repository.
    """
    outcome = evaluate(
        baseline,
        candidate,
        policy,
        baseline_reruns,
        candidate_reruns,
        project=project,
        review=review,
        client=client,
        columns=columns or {},
        pass_threshold=pass_threshold,
        task_only=task_only,
        data=data,
    )
    if redact is None:
        redact = outcome.policy is not None and outcome.policy.redacts
    return Verdict(outcome, redact=bool(redact), client=client)


def evaluate(
    baseline: Any,
    candidate: Any = None,
    policy: PolicyLike = None,
    baseline_reruns: Iterable[Any] | None = (),
    candidate_reruns: Iterable[Any] | None = (),
    *,
    project: str | None = None,
    review: str | PathLike[str] | None = None,
    **reading: Any,
) -> Outcome:
    """What `verify` finds, before anything is shown. `reading` holds the fields of `Options`."""
    reruns = [listed(baseline_reruns), listed(candidate_reruns)]
    applied, context, chosen = None, Context(), None
    try:
        applied = read_policy(policy)
        reviewed = review_for(applied, review)
        labels = labels_beside(reviewed.path) if reviewed else None
        context = Context(review=reviewed, labels=labels)
        options = Options(**reading)
        if candidate is None:
            chosen = choose(baseline, options, project=project, baseline_id=applied.baseline_run_id)
            baseline, candidate = chosen.baseline, chosen.candidate
            caveat = Caveat(*chosen.caveat) if chosen.caveat else None
            context = replace(context, notes=chosen.notes, caveat=caveat)
        loaded = load_all([baseline, candidate, *reruns[0], *reruns[1]], options)
    except VerifyError as error:
        return Blocked(error=error, policy=applied, context=context)
    if isinstance(applied, CasePolicy):
        loaded = [as_cases(experiment) for experiment in loaded]
    split = 2 + len(reruns[0])
    pair = pair_up(loaded[0], loaded[1], loaded[2:split], loaded[split:])
    if chosen is None:
        notes = as_given(*pair.experiments).notes
        pair = replace(pair, choice=Choice(newer=bool(notes)))
        return decide(pair, applied, replace(context, notes=notes))
    return decide(replace(pair, choice=Choice(chosen.unapproved, chosen.by_date)), applied, context)


def review_for(policy: AnyPolicy, given: str | PathLike[str] | None) -> ReviewFile | None:
    """The review file that goes with a policy. A case policy has its manifest instead."""
    if not isinstance(policy, CasePolicy):
        return read_review(review_path(given, policy.path))
    if given is not None:
        message = "A case policy takes no review file."
        raise VerifyError("bad_review", message, "Leave `review` out.")
    return None


def demo(
    status: str = "hold",
    *,
    policy: PolicyLike = None,
    redact: bool = False,
    review: str | PathLike[str] | None = None,
) -> Verdict:
    """A verdict on a built-in synthetic support-bot suite. It needs no server or key.

    Args:
        status: `hold`, `ship`, `needs_review`, `insufficient_evidence` or `blocked`.
        policy: A policy to apply in place of the demo's own.
        redact: As in `verify`.
        review: As in `verify`.
    """
    from opik_verify_nb.sources.demo import demo_inputs

    baseline, candidate, own = demo_inputs(status)
    applied = own if policy is None else policy
    return verify(baseline, candidate, applied, redact=redact, review=review)


def listed(sources: Any) -> list[Any]:
    """Reruns as a list. One may stand alone, and text and frames are iterable too."""
    if isinstance(sources, list | tuple | set | Iterator | ValuesView):
        return list(sources)
    return [] if sources is None else [sources]
