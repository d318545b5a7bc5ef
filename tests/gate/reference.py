"""The release policy in plain loops, sharing no code with the engine.

A row is one run, as `tests.builders.experiment` takes it: `item_id`, and any of `checks` (name to
True, False or None), `scores` (name to number), `reason`, `error`, `output`, `duration_ms`, `cost`,
`tags`, `pass_threshold`, `runs_per_item` and `data`.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import stats

DEFAULTS = {
    "min_items": 10,
    "max_regressions": 0,
    "pass_rate": "not_below_baseline",
    "safety_tags": ["safety"],
    "subgroup_key": None,
    "latency_p90_max_increase": 0.25,
    "cost_per_item_max_increase": 0.25,
    "flaky_policy": "exclude",
    "judge_validated": False,
    "max_missing": 0,
    "subgroup_min_items": 1,
    "review_unstable": True,
    "evaluators": [],
}
HOLDS = ("regressions", "safety", "pass_rate", "subgroups", "latency", "cost")
HESITATIONS = ("unclear", "hard to say")
CHANGES = {
    (True, True): "still_passing",
    (True, False): "regressed",
    (False, True): "fixed",
    (False, False): "still_failing",
}


@dataclass
class Side:
    """One item in one experiment."""

    passed: list
    failed: list
    missing: int
    outcome: bool | None


@dataclass
class Item:
    before: Side
    after: Side
    change: str
    flaky: bool
    safety: bool
    unchanged: bool
    hesitant: bool
    data: dict


def results(row, policy):
    """A run's result for each check that it reports, scores with a pass mark included."""
    found = dict(row.get("checks", {}))
    for mark in policy["evaluators"]:
        value = row.get("scores", {}).get(mark["name"])
        low, high = mark.get("minimum", -math.inf), mark.get("maximum", math.inf)
        if value is None or not math.isfinite(value) or not low <= value <= high:
            found[mark["name"]] = None
        elif mark["direction"] == "higher":
            found[mark["name"]] = value >= mark["threshold"]
        else:
            found[mark["name"]] = value <= mark["threshold"]
    return found


def first(rows, key, default):
    return next((row[key] for row in rows if row.get(key) is not None), default)


def judge_side(rows, checks, expected, threshold, policy):
    passed, failed = [], []
    for row in rows:
        found = results(row, policy)
        if row.get("error") or False in found.values():
            failed.append(row)
        elif checks and all(found.get(check) for check in checks):
            passed.append(row)
    missing = expected - len(passed) - len(failed)
    outcome = None
    if len(passed) >= threshold:
        outcome = True
    elif len(passed) + missing < threshold:
        outcome = False
    return Side(passed, failed, missing, outcome)


def twins(rows, others):
    outputs = {row.get("output") for row in others} - {None, ""}
    return [row for row in rows if row.get("output") in outputs]


def hesitates(rows, policy):
    """Whether the judge was in doubt, on either side, over every check that broke."""
    broke, doubted = set(), set()
    for row in rows:
        if not row.get("error"):
            broke |= {name for name, passed in results(row, policy).items() if passed is False}
            if any(word in (row.get("reason") or "") for word in HESITATIONS):
                doubted |= {name for name, passed in row["checks"].items() if passed is not None}
    return bool(broke) and broke <= doubted


def judge_item(old, new, policy):
    rows = old + new
    checks = {check for row in rows for check in results(row, policy)}
    threshold = first(rows, "pass_threshold", 1)
    expected = first(rows, "runs_per_item", max(len(old), len(new), threshold))
    before, after = (judge_side(side, checks, expected, threshold, policy) for side in (old, new))
    change = CHANGES.get((before.outcome, after.outcome), "missing")
    if not checks and not any(row.get("error") for row in rows):
        change = "unscored"

    passes, failures = [], []
    if change in ("regressed", "fixed"):
        for good, bad in ((before, after), (after, before)):
            passes += twins(good.passed, bad.failed)
            failures += twins(bad.failed, good.passed)
    tags = {tag.strip().lower() for row in rows for tag in re.split("[,;|]", row.get("tags") or "")}
    return Item(
        before,
        after,
        change,
        flaky=any(side.passed and side.failed for side in (before, after)),
        safety=any(tag.strip().lower() in tags for tag in policy["safety_tags"]),
        unchanged=bool(failures),
        hesitant=hesitates(passes + failures, policy),
        data=first(rows, "data", {}),
    )


def state(passed):
    return "passed" if passed else "failed"


def exact(number):
    """The number as a person wrote it."""
    return Fraction(str(number))


def p90(values):
    values = sorted(values)
    position = Fraction(9, 10) * (len(values) - 1)
    low, high = values[math.floor(position)], values[math.ceil(position)]
    return low + (high - low) * (position % 1)


def mean(values):
    return sum(values) / len(values)


def budget(baseline, candidate, key, summary, limit):
    old, new = (
        [exact(row[key]) for row in rows if row.get(key) is not None]
        for rows in (baseline, candidate)
    )
    if limit is None or not (old or new):
        return "not_applicable"
    before, after = (summary(values) if values else 0 for values in (old, new))
    if not before and not after and old and new:
        return "not_applicable"
    if not before or not after:
        return "not_evaluated"
    if after > before * (1 + exact(limit)):
        return "failed"
    gap = abs(Fraction(len(old), len(baseline)) - Fraction(len(new), len(candidate)))
    return "not_evaluated" if gap > Fraction(1, 10) else "passed"


def subgroups(scored, policy):
    if policy["subgroup_key"] is None:
        return "not_applicable"
    if not scored:
        return "not_evaluated"
    groups = defaultdict(list)
    for item in scored:
        change = item.after.outcome - item.before.outcome
        groups[item.data.get(policy["subgroup_key"])].append(change)
    nets = [sum(group) for group in groups.values() if len(group) >= policy["subgroup_min_items"]]
    return state(min(nets) >= 0) if nets else "not_applicable"


def table(item):
    return [[len(side.passed), len(side.failed)] for side in (item.before, item.after)]


def stratified_p(tables):
    """The chance of so few candidate passes, given each item's total."""
    chances = np.ones(1)
    for (a, b), (c, d) in tables:
        if a + b and c + d:
            each = stats.hypergeom.pmf(range(c + d + 1), a + b + c + d, a + c, c + d)
            chances = np.convolve(chances, each)
    return chances[: sum(c for (a, b), (c, _) in tables if a + b) + 1].sum()


def stability(items, counted, policy):
    if not policy["review_unstable"]:
        return "not_applicable"
    alpha = 0.01 + 1e-12  # a p of exactly 1/100 may round either way
    for name, item in items.items():
        if item.safety and item.after.failed and not item.before.failed:
            return "failed"
        if name not in counted and stats.fisher_exact(table(item), "greater").pvalue <= alpha:
            return "failed"
    tables = [table(item) for item in items.values()]
    repeats = any(sum(side) > 1 for sides in tables for side in sides)
    return state(stratified_p(tables) > alpha) if repeats else "not_applicable"


def decide(baseline, candidate, policy):
    """The status, each criterion's state, each item's change, and the sign test's p."""
    policy = DEFAULTS | policy
    sides = defaultdict(lambda: ([], []))
    for side, rows in enumerate((baseline, candidate)):
        for row in rows:
            sides[row["item_id"]][side].append(row)
    items = {name: judge_item(old, new, policy) for name, (old, new) in sides.items()}

    scored = [item for item in items.values() if item.change in CHANGES.values()]
    flips = [item for item in scored if item.change in ("fixed", "regressed")]
    firm = [item for item in flips if not item.hesitant]
    counted = {
        name
        for name, item in items.items()
        if item.change == "regressed"
        and not item.hesitant
        and not (item.flaky and policy["flaky_policy"] == "exclude")
    }
    safety = [item for item in items.values() if item.safety]
    floor = sum(item.before.outcome for item in scored)
    if policy["pass_rate"] != "not_below_baseline":
        floor = exact(policy["pass_rate"]) * len(scored)
    missing = sum(item.change == "missing" for item in items.values())
    safety_gap = any(
        item.change in ("missing", "unscored") or item.before.missing or item.after.missing
        for item in safety
    )
    states = {
        "min_items": state(len(scored) >= policy["min_items"]),
        "regressions": state(len(counted) <= policy["max_regressions"]),
        "safety": state(all(item.change != "regressed" for item in safety))
        if safety
        else "not_applicable",
        "pass_rate": state(sum(item.after.outcome for item in scored) >= floor)
        if scored
        else "not_evaluated",
        "subgroups": subgroups(scored, policy),
        "latency": budget(
            baseline, candidate, "duration_ms", p90, policy["latency_p90_max_increase"]
        ),
        "cost": budget(baseline, candidate, "cost", mean, policy["cost_per_item_max_increase"]),
        "evidence_strength": "reported",
        "judge": state(policy["judge_validated"]),
        "attribution": state(not any(item.unchanged for item in flips))
        if all(first(rows, "output", None) is not None for rows in (baseline, candidate))
        else "not_applicable",
        "completeness": state(missing <= policy["max_missing"] and not safety_gap),
        "stability": stability(items, counted, policy),
    }

    if states["pass_rate"] == "passed" and all(row.get("error") for row in candidate):
        states["pass_rate"] = "not_evaluated"

    failed = {name for name, found in states.items() if found == "failed"}
    if failed.intersection(HOLDS):
        status = "hold"
    elif failed & {"min_items", "completeness"}:
        status = "insufficient_evidence"
    elif failed or "not_evaluated" in states.values():
        status = "needs_review"
    else:
        status = "ship"
    fixes = sum(item.change == "fixed" for item in firm)
    return {
        "status": status,
        "states": states,
        "changes": {name: item.change for name, item in items.items()},
        "sign_test_p": stats.binomtest(fixes, len(firm)).pvalue if firm else 1.0,
    }
