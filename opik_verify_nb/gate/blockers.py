"""What stops the release policy from being applied at all. The first fault found is raised."""

from itertools import combinations

import pandas as pd

from opik_verify_nb.evidence.arrays import positions
from opik_verify_nb.evidence.changed_items import changed_items, versions_differ
from opik_verify_nb.evidence.differences import EXECUTION
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.groups import find_key, usable_keys
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.safety import has_tag, words
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.evidence.tags import split_tags
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.wording import IN_ORDER, LISTED, count, item_listing, listing, nearest

# These forms hold an item as the task left it, or as a CSV file spells it.
_NOT_AS_STORED = {"opik_report", "opik_result", "opik_ui"}


def check(pair: Pair, policy: Keys) -> None:
    """Raise a `VerifyError` for the first blocker. Reruns face the same ones as the pair."""
    roles = dict(zip(SIDES, pair.experiments, strict=True))
    pairs = {SIDES: pair}
    for side, reruns in zip(SIDES, pair.reruns, strict=True):
        for number, rerun in enumerate(reruns, 1):
            role = f"{side}'s rerun {number}"
            roles[role], pairs[side, role] = rerun.candidate, rerun
    _check_distinct(roles)
    _check_pinned(pair.baseline, policy)
    for role, experiment in roles.items():
        _check_finished(role, experiment)
        if policy.judge == "none":
            _check_no_judge(role, experiment)
    for names, each in pairs.items():
        _check_comparable(each, names, policy.changed_items == "review" and each is pair)
    _check_equal_runs(pair)
    for names, each in pairs.items():
        _check_judged(
            each,
            names,
            any(e.threshold is not None or e.max_drop is not None for e in policy.evaluators),
        )
    _check_names(pair, policy)


def same_experiment(first: Experiment, second: Experiment) -> bool:
    """By id, path or object. Equal content is two experiments that agree."""
    if first.experiment_id and second.experiment_id and first.experiment_id == second.experiment_id:
        return True
    return first.runs is second.runs or bool(
        first.info.path
        and first.info.path == second.info.path
        # A report that is overwritten on each run holds a new id each time.
        and not (first.experiment_id and second.experiment_id)
    )


def _same_traces(first: Experiment, second: Experiment) -> bool:
    """Whether most runs of one are the other's: the same trace, with the same output and time."""
    one, other = (e.runs["trace_id"].dropna() for e in (first, second))
    if (
        one.empty
        or not (positions(other, one.sample(min(len(one), 64), random_state=0)) >= 0).any()
    ):
        return False
    columns = ["trace_id", "output", "duration_ms"]
    shared = first.runs.loc[one.index, columns].drop_duplicates().merge(second.runs[columns])
    return 2 * len(shared) > min(len(one), len(other))


def _check_distinct(roles: dict[str, Experiment]) -> None:
    for (role, first), (other, second) in combinations(roles.items(), 2):
        if same_experiment(first, second) or _same_traces(first, second):
            message = f"The {role} and the {other} are the same experiment, {first.name}."
            raise VerifyError(
                "same_experiment", message, f"Give another experiment as the {other}."
            )


def _check_pinned(baseline: Experiment, policy: Keys) -> None:
    if policy.baseline_run_id and policy.baseline_run_id not in (
        baseline.experiment_id,
        baseline.name,
    ):
        known = baseline.experiment_id
        raise VerifyError(
            "unreviewed_baseline",
            f"The policy pins the baseline {policy.baseline_run_id}, but this one "
            + (f"is {known}." if known else "records no id."),
            f"Use {policy.baseline_run_id} as the baseline."
            if known
            else "If this is the reviewed run, say so with `load(..., experiment_id=...)`.",
        )


def _check_finished(role: str, experiment: Experiment) -> None:
    if (status := experiment.info.status or "completed") != "completed":
        message = f"The {role}, {experiment.name}, is not finished: its status is {status}."
        raise VerifyError("unfinished_experiment", message, "Verify once it has run to its end.")


def _check_no_judge(role: str, experiment: Experiment) -> None:
    info = experiment.info
    # A model judges the assertions of an Opik test suite, though not every form names it.
    asserted = info.source.startswith("opik") and not experiment.checks["is_score"].all()
    if info.judge_model or asserted:
        raise VerifyError(
            "has_judge",
            f"The policy says `judge: none`, but the {role} was judged by "
            f"{info.judge_model or 'a model, as the assertions of an Opik test suite are'}.",
            "Take `judge: none` out, and check the judge with `v.check_judge()`.",
        )


def _check_comparable(pair: Pair, roles: tuple[str, str], reviews_changes: bool) -> None:
    sides = f"The {roles[0]} and the {roles[1]}"
    before, after = (experiment.info for experiment in pair.experiments)

    def differ(fact: str, code: str, what: str, next_step: str, detail: str = "") -> None:
        values = getattr(before, fact), getattr(after, fact)
        if all(values) and values[0] != values[1]:
            message = f"{sides} used different {what}: {values[0]} and {values[1]}.{detail}"
            raise VerifyError(code, message, next_step)

    suite = "suite_id" if before.suite_id and after.suite_id else "suite_name"
    differ(suite, "different_suite", "suites", "Choose two experiments on one suite.")
    again = f"Run the {roles[0]} again on the same version of the suite as the {roles[1]}."
    again += f" {IN_ORDER}" if roles == SIDES else ""
    _check_ids(pair, sides)
    found = pair.differences
    changed = f" They differ in {count(found['item_id'].nunique(), 'item')}." if len(found) else ""
    offer = ""
    if roles == SIDES and _can_review_changes(pair):
        offer = " Or set `changed_items: review`, to decide on the items that did not change."
    if offer and reviews_changes:
        found = found[~found["item_id"].isin(changed_items(pair)["item_id"])]
    elif versions_differ(pair):
        step = again + offer
        differ("suite_version", "different_version", "versions of the suite", step, changed)
    absent, executed = found["field"] == "item", found["field"].isin(EXECUTION)
    for code, what, rows in (
        ("different_items", "do not hold the same items", absent),
        ("different_content", "differ in what their items say", ~absent & ~executed),
        ("different_execution", "ran under different execution policies", executed),
    ):
        if rows.any():
            ids = found["item_id"][rows].drop_duplicates()
            fields = sorted(found["field"][rows].unique())
            how = "on one side only" if rows is absent else f"with a different {listing(fields)}"
            message = f"{sides} {what}: {count(len(ids), 'item')} {how} ({{items}})."
            if rows is executed:
                again += " Use the same number of runs or trials, and the same pass threshold."
            elif rows is not absent and _NOT_AS_STORED & {before.source, after.source}:
                again += " If the suite was not edited, load each side with `data=suite`."
            elif rows is absent and roles != SIDES:
                again = f"Give a rerun that holds only items of the {roles[0]}."
            raise about_items(pair, ids, code, message, again + offer * (rows is not executed))
    _check_run_counts(pair, roles)
    differ("judge_model", "different_judge", "judge models", "Score both with the same judge.")


def _can_review_changes(pair: Pair) -> bool:
    """Whether some item is unchanged, and the suite may really have changed."""
    before, after = (experiment.info.suite_version for experiment in pair.experiments)
    # On one version of a suite, an item that a side lacks was not removed: it is missing.
    if (before and before == after) or (pair.differences.empty and not versions_differ(pair)):
        return False
    return len(changed_items(pair)) < len(pair)


def _check_ids(pair: Pair, sides: str) -> None:
    """The same inputs under other ids, as after a suite was uploaded again."""
    if not (pair.differences["field"] == "item").any():
        return
    before, after = (e.items["input"].sort_values(ignore_index=True) for e in pair.experiments)
    if not before.hasnans and before.is_unique and before.equals(after):
        raise VerifyError(
            "different_ids",
            f"{sides} hold the same {count(len(before), 'input')}, and only the ids differ.",
            'Pair them by input: pass `columns={"item_id": "input"}`, or `--column item_id=input`.',
        )


def _check_equal_runs(pair: Pair) -> None:
    """More runs are more chances to pass, so the sides must have had as many."""
    counts = pair.run_counts
    before, after = (counts[side] for side in SIDES)
    uneven = pair.items["runs_per_item"].isna() & (before > 0) & (after > 0) & (before != after)
    if 2 * uneven.sum() > len(pair):
        before, after = counts[uneven].value_counts().sort_index().idxmax()
        fewer = SIDES[int(after < before)]
        raise VerifyError(
            "different_run_counts",
            f"On most items the baseline has {count(before, 'run')} and the candidate {after:,}, "
            "and more runs are more chances to pass.",
            f"Run the {fewer} with {count(max(before, after), 'run')} an item. {IN_ORDER}",
        )


def _check_run_counts(pair: Pair, roles: tuple[str, str]) -> None:
    declared, threshold = pair.items["runs_per_item"], pair.items["pass_threshold"].fillna(1)
    if not declared.count() and not (threshold > 1).any():
        return
    recorded = [pair.run_counts[side] for side in SIDES]
    for role, runs in zip(roles, recorded, strict=True):
        if (extra := ((runs > declared) & pair.items["repeats"].fillna(True)).fillna(False)).any():
            message = f"The {role} has more runs than were declared for {{items}}."
            step = "Run it again as a new experiment, so that no earlier runs are mixed in."
            raise about_items(pair, pair.ids[extra], "too_many_runs", message, step)
    possible = declared.fillna(recorded[0].clip(lower=recorded[1]))
    if len(pair.runs) and (threshold > possible).all():
        raise VerifyError(
            "unreachable_threshold",
            f"No item can pass: the pass threshold is {threshold.min()}, above its number of runs.",
            f"Set the pass threshold to {possible.max()} or less.",
        )


def about_items(pair: Pair, ids: pd.Series, code: str, message: str, step: str) -> VerifyError:
    """An error whose message lists some items at `{items}`."""
    hidden = listing(redacted_ids(pair, ids.head(LISTED)).tolist(), len(ids))
    whole, redacted = (message.replace("{items}", names) for names in (item_listing(ids), hidden))
    return VerifyError(code, whole, step, redacted)


def _check_judged(pair: Pair, roles: tuple[str, str], has_marks: bool) -> None:
    asserted = not pair.checks["is_score"].all() or any(
        e.info.declared_checks or len(e.declared) for e in pair.experiments
    )
    for role, experiment in zip(roles, pair.experiments, strict=True):
        checks, runs = experiment.checks, experiment.runs
        scores_gate = has_marks or not asserted
        if checks["passed"].notna().any() or (
            scores_gate and checks[["value", "label"]].count().any()
        ):
            continue
        if (runs["output"].notna() & runs["error"].isna()).any():
            raise VerifyError(
                "judge_failed",
                f"The {role}, {experiment.name}, has outputs but no check result at all: "
                "its judge failed, or it has no checks.",
                "Check the judge's model and key, then run that experiment again.",
            )
    if not asserted and not has_marks and any(len(e.checks) for e in pair.experiments):
        raise VerifyError(
            "no_pass_mark",
            "The experiments have only numeric scores, and none has a pass mark: "
            f"{', '.join(_result_names(pair))}.",
            "Add `evaluators: [{name: ..., threshold: ..., direction: higher or lower}]` "
            "to the policy, or a `max_drop` in place of the `threshold`.",
        )


def _result_names(pair: Pair) -> list[str]:
    return sorted({name for e in pair.experiments for name in e.checks["check"].cat.categories})


def _check_names(pair: Pair, policy: Keys) -> None:
    for key in policy.subgroup_keys:
        if find_key(pair, key) is None:
            raise _unknown("subgroup_key", "field", key, usable_keys(pair))
    if policy.evaluators:
        seen = _result_names(pair)
        for name in {name for e in pair.experiments for name in e.info.scores}:
            seen.append(f"{name} (experiment)" if name in seen else name)
        for evaluator in policy.evaluators:
            if evaluator.name not in seen and evaluator.direction != "none":
                raise _unknown("evaluators", "score", evaluator.name, seen)
    wanted, tags = set(split_tags(",".join(policy.safety_tags))), set(pair.tag_names)
    for tag in sorted(wanted - tags):
        if any(has_tag(seen, [words(tag)]) for seen in tags):
            continue
        if tags - wanted and (near := nearest(tag, tags - wanted, slips=1)):
            raise VerifyError(
                "unknown_safety_tag",
                f"No item has the safety tag `{tag}`, but some have `{near}`.",
                f"Spell it alike in the suite and in `safety_tags`; did you mean `{near}`?",
            )


def _unknown(key: str, kind: str, name: str, known: list[str]) -> VerifyError:
    if near := nearest(name, known):
        step = f"Change it to `{near}`, if that is what you meant."
    elif known:
        step = f"Change it to one of: {listing(known)}."
    else:
        step = f"Load experiments that have this {kind}, or take it out of `{key}`."
    message = f"The policy's `{key}` names the {kind} `{name}`, which neither side has."
    return VerifyError(f"unknown_{kind}", message, step)
