"""From runs of one code to a policy that fits their noise."""

from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.pair import Pair, pair_up
from opik_verify_nb.gate.decide import decide
from opik_verify_nb.gate.decision import Blocked, Context, Decision
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.policies import PolicyLike, read_policy
from opik_verify_nb.several import LAST, check_last
from opik_verify_nb.sources.entries import named, read_entries, with_options
from opik_verify_nb.sources.lineups import in_time_order
from opik_verify_nb.sources.options import Columns, Options
from opik_verify_nb.sources.sides import is_suite_name, load_all
from opik_verify_nb.sources.waiting import progress

if TYPE_CHECKING:
    from opik_verify_nb.views.calibration import Calibration

# A thousand trials cannot tell a smaller rate from none.
_RATES = 0.01, 0.5
_SAME_CODE = "Pass two or more runs of the same code, or one that repeats its items."


def calibrate(
    runs: Any,
    policy: PolicyLike = None,
    false_hold: float = 0.05,
    *,
    last: int | None = None,
    project: str | None = None,
    client: Any = None,
    columns: Columns | None = None,
    pass_threshold: int | None = None,
    task_only: bool | None = None,
    data: Any = None,
) -> Calibration:
    """Propose the strictest policy that a suite's noise allows, beside what it would miss.

    Args:
        runs: Experiments that ran the same code, or one that repeats its items. As in `history`:
            a list or `{name: source}`, a folder, a compare link or an Opik suite's name.
        policy: The current policy, as in `verify`. The proposal keeps its other keys.
        false_hold: How often unchanged code may be held, from 0.01 to 0.5.
        last: Take only the newest so many. Of a suite, by default 100.
        project: As in `verify`; so are the rest.

    Raises:
        VerifyError: The runs cannot be read or compared, or do not show any noise.
    """
    from opik_verify_nb.analysis import same_code
    from opik_verify_nb.views.calibration import STEPS, calibration

    if not isinstance(false_hold, float) or not _RATES[0] <= false_hold <= _RATES[1]:
        message = f"`false_hold` is {false_hold!r}, but must be from {_RATES[0]} to {_RATES[1]}."
        raise VerifyError("cannot_calibrate", message, "Pass, for example, 0.05 for 5%.")
    if not isinstance(current := read_policy(policy), Policy):
        message = "A case policy judges each case on its own, so it has no limit to fit."
        raise VerifyError("cannot_calibrate", message, "Pass a release policy, or `{}`.")
    check_last(last)
    options = Options(
        columns=columns or {},
        pass_threshold=pass_threshold,
        data=data,
        client=client,
        task_only=task_only,
    )
    first, *others = _read(runs, options, current, project, last)
    with progress("Calibrating", STEPS, "steps", after=1) as bar:
        pair = pair_up(first, others[0] if others else _twin(first), others[1:])
        decision, start = _decided(pair, current)
        comparison = decision.comparison
        if not (others or same_code.shows_noise(comparison)):
            message = f"{first.name} runs most items once, so it shows no noise."
            raise VerifyError("cannot_calibrate", message, _SAME_CODE)
        same = (same_code.of_experiments if others else same_code.of_repeats)(comparison)
        return calibration(decision, same, current, start, false_hold, bar.update)


def _read(
    runs: Any, options: Options, policy: Policy, project: str | None, last: int | None
) -> list[Experiment]:
    """Every run. To leave out one that cannot be read would be to choose among them."""
    if is_suite_name(runs, in_project=project is not None):
        from opik_verify_nb.sources.opik.suite import read_suite

        where: dict[str, Any] = {"client": options.client, "task_only": options.task_only}
        entries = with_options(
            read_suite(runs, project=project, last=last or LAST, **where), options
        )
    else:
        sources = [] if runs is None else [source for _, source in named(runs)]
        read = read_entries(sources, options, policy.path)
        entries = [entry for found in read for entry in in_time_order(found) or found]
    if not (entries := entries[-(last or 0) :]):
        raise VerifyError("cannot_calibrate", "There are no runs to calibrate on.", _SAME_CODE)
    if error := next((entry.error for entry in entries if entry.error), None):
        raise error
    return load_all([entry.experiment for entry in entries], Options(client=options.client))


def _decided(pair: Pair, current: Policy) -> tuple[Decision, Policy]:
    """The runs under the policy that a proposal starts from, and that policy."""
    # The runs of one code need not be the pinned baseline.
    outcome = decide(pair, current.changed(baseline_run_id=None), Context())
    directed = [e for e in current.evaluators if e.direction != "none"]
    if isinstance(outcome, Blocked) and outcome.error.code == "no_pass_mark":
        if not directed:
            step = "Name each score to gate on, and its `max_drop` will be proposed: "
            step += "`evaluators: [{name: ..., direction: higher or lower}]`."
            raise VerifyError("no_pass_mark", outcome.reason, step)
        limited = [
            replace(e, max_drop=Decimal(0)) if e in directed else e for e in current.evaluators
        ]
        return _decided(pair, current.changed(evaluators=limited))
    if isinstance(outcome, Blocked):
        raise outcome.error
    if not (outcome.comparison.scored.any() or outcome.comparison.has_scores.any()):
        step = "Run the suite again with its checks."
        raise VerifyError("cannot_calibrate", "No item has a result in these runs.", step)
    if (table := outcome.criteria["scores"].table) is not None and (
        table["judged"] & table["too_large"]
    ).any():
        step = "Rescale it, or give it a `minimum` and a `maximum` in `evaluators`."
        raise VerifyError("cannot_calibrate", "A score has values too large to average.", step)
    return outcome, current


def _twin(experiment: Experiment) -> Experiment:
    """A copy to stand on the other side, so that one experiment is scored as any pair is."""
    info = replace(experiment.info, experiment_id=None, path=None)
    return replace(
        experiment,
        info=info,
        runs=experiment.runs.assign(
            trace_id=experiment.runs["trace_id"].where(lambda ids: ids.isna())
        ),
    )
