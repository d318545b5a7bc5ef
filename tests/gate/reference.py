"""The release policy in plain loops, sharing no code with the engine.

A row is one run, as `tests.builders.experiment` takes it: `item_id`, and any of `checks` (name to
True, False or None), `scores` (name to number), `reason`, `error`, `output`, `duration_ms`, `cost`,
`tags`, `pass_threshold`, `runs_per_item` and `data`. Rows that share an id are repeats, and no run
is fast enough to be a cache hit.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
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
    "max_drop": None,
    "max_missing": 0,
    "subgroup_min_items": 1,
    "review_unstable": True,
    "evaluators": [],
}
HOLDS = ("regressions", "safety", "pass_rate", "subgroups", "latency", "cost")
FAILURES = ("failed", "hold", "insufficient_evidence", "needs_review")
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
    crashes: int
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
    anew: bool
    unsure: bool
    runs: int
    threshold: int
    data: dict


def results(row, policy):
    """A run's result for each check that it reports, scores with a pass mark included."""
    found = dict(row.get("checks", {}))
    for mark in policy["evaluators"]:
        if mark["name"] not in row.get("scores", {}):
            continue
        value = row["scores"][mark["name"]]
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
    return Side(passed, failed, missing, sum(bool(row.get("error")) for row in rows), outcome)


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


def tally(rows, check, policy):
    """How many runs pass one check, and how many fail it."""
    found = [results(row, policy).get(check) for row in rows]
    return found.count(True), found.count(False)


def judge_item(old, new, policy, never_crashed):
    rows = old + new
    checks = {check for row in rows for check in results(row, policy)}
    threshold = first(rows, "pass_threshold", 1)
    expected = first(rows, "runs_per_item", max(len(old), len(new), threshold))
    before, after = (judge_side(side, checks, expected, threshold, policy) for side in (old, new))
    change = CHANGES.get((before.outcome, after.outcome), "missing")
    if not checks and not any(row.get("error") for row in rows):
        change = "unscored"
    tallies = [(tally(old, check, policy), tally(new, check, policy)) for check in checks]
    if len(old) != len(new) and not first(rows, "runs_per_item", 0) and change in CHANGES.values():
        change = change if change == "regressed" else "missing"
    elif before.outcome is None and after.outcome is False:
        broke = [a >= threshold > expected - d for (a, _), (_, d) in tallies]
        change = "regressed" if any(broke) else change
    unsure = any(not b and not c and bool(a) != bool(d) for (a, b), (c, d) in tallies)
    turned = any(a and not b and not c and d for (a, b), (c, d) in tallies)
    crashes = (
        after.crashes and not before.crashes and (never_crashed or 2 * after.crashes > expected)
    )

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
        flaky=bool(
            (before.passed and len(before.failed) > before.crashes)
            or (after.passed and after.failed)
        ),
        safety=any(tag.strip().lower() in tags for tag in policy["safety_tags"]),
        unchanged=bool(failures),
        hesitant=hesitates(passes + failures, policy),
        anew=change == "still_failing" and bool(turned or crashes),
        unsure=change == "still_failing" and unsure and not (before.crashes or after.crashes),
        runs=0 if change == "unscored" else expected,
        threshold=threshold,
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
    def values(rows):
        return [exact(row[key]) for row in rows if row.get(key) is not None]

    old, new = values(baseline), values(candidate)
    if limit is None or not (old or new):
        return "not_applicable"
    before, after = (summary(values) if values else 0 for values in (old, new))
    if not before and not after and old and new:
        return "not_applicable"
    if not before or not after:
        return "not_evaluated"
    if after > before * (1 + exact(limit)):
        return "failed"
    both = set.intersection(
        *({r["item_id"] for r in rows if r.get(key)} for rows in (baseline, candidate))
    )
    if both:
        before, after = (
            summary(values([r for r in rows if r["item_id"] in both]))
            for rows in (baseline, candidate)
        )
        if after > before * (1 + exact(limit)):
            return "failed"
    gap = abs(Fraction(len(old), len(baseline)) - Fraction(len(new), len(candidate)))
    return "not_evaluated" if gap > Fraction(1, 10) else "passed"


def share_changes(scored):
    changes = []
    for item in scored:
        (a, b), (c, d) = table(item)
        if item.change == "regressed" and not a:
            a, b = 1, 0
        if a + b and c + d:
            changes.append(c / (c + d) - a / (a + b))
    return changes


def at_worst(items):
    """Each item had the baseline passed, and the candidate failed, every run that is unknown."""
    worst = []
    for item in (item for item in items.values() if item.change != "unscored"):
        failed, passed = len(item.before.failed) - item.before.crashes, len(item.after.passed)
        before, after = (
            Side([None] * n, [None] * (item.runs - n), 0, 0, n >= item.threshold)
            for n in (item.runs - failed, passed)
        )
        change = CHANGES[before.outcome, after.outcome]
        worst.append(replace(item, before=before, after=after, change=change))
    return worst


def bound(changes, side):
    """The one-sided 95% bound of `docs/calibration.md`, below (-1) or above (1)."""
    n, centre = len(changes), mean(changes)
    if n < 2:
        return side
    variance, t = np.var(changes), stats.t.ppf(0.95, n - 1)
    skew = max(side * mean([(c - centre) ** 3 for c in changes]), 0) / max(variance, 1e-9)
    leaning = max(np.roots([1, -(t**2) * skew / n, -(t**2) * variance / (n - 1)]).real)
    padded = t * math.sqrt((variance + 1 / n) / (n - 1))
    return centre + side * max(max(leaning, padded) + 1 / (4 * n), 1 - 0.05 ** (1 / n))


def pass_rate(scored, worst, policy):
    """`passed`, `not_evaluated`, or the status that its failure implies."""
    if not scored:
        return "not_evaluated"
    relative, limit = policy["pass_rate"] == "not_below_baseline", policy["max_drop"]
    floor = sum(item.change in ("regressed", "still_passing") for item in scored)
    if not relative:
        floor = exact(policy["pass_rate"]) * len(scored)
    passes = sum(item.change in ("fixed", "still_passing") for item in scored)
    if passes < floor and not (relative and limit):
        return "hold"
    if limit and not (changes := share_changes(scored)):
        return "not_evaluated"
    if limit and bound(changes, -1) < -limit:
        return "hold" if bound(changes, 1) < 0 else "insufficient_evidence"
    if limit and bound(share_changes(worst), -1) < -limit:
        return "insufficient_evidence"
    return "passed"


def gating_groups(scored, policy):
    groups = defaultdict(list)
    for item in scored:
        groups[item.data.get(policy["subgroup_key"])].append(item)
    return {
        key: group for key, group in groups.items() if len(group) >= policy["subgroup_min_items"]
    }


def halved(scored, policy):
    found = set()
    for key, group in gating_groups(scored, policy).items():
        before = sum(item.change in ("regressed", "still_passing") for item in group)
        after = sum(item.change in ("fixed", "still_passing") for item in group)
        if before - after >= 3 and before - after > before / 2:
            found.add(key)
    return found


def tolerant_subgroups(scored, policy):
    groups = gating_groups(scored, policy).values()
    tests = []
    for changes in (c for c in map(share_changes, groups) if len(c) > 1):
        p = stats.ttest_1samp(changes, 0).pvalue if np.ptp(changes) > 1e-9 else 0
        tests.append((max(p, 2.0 ** (1 - max(np.count_nonzero(changes), 1))), mean(changes)))
    for rank, (p, change) in enumerate(sorted(tests)):
        if p * (len(tests) - rank) > 0.05:
            break
        if -change > policy["max_drop"] + 1e-9:
            return "hold"
    if halved(scored, policy):
        return "needs_review"
    return "passed" if groups else "not_applicable"


def subgroups(scored, worst, policy):
    if policy["subgroup_key"] is None:
        return "not_applicable"
    if not scored:
        return "not_evaluated"
    if policy["max_drop"] is not None:
        known, feared = (tolerant_subgroups(items, policy) for items in (scored, worst))
        unseen = feared == "hold" or halved(worst, policy) - halved(scored, policy)
        return "insufficient_evidence" if unseen and known != "hold" else known
    groups = defaultdict(list)
    for item in scored:
        change = {"fixed": 1, "regressed": -1}.get(item.change, 0)
        groups[item.data.get(policy["subgroup_key"])].append(change)
    nets = [sum(group) for group in groups.values() if len(group) >= policy["subgroup_min_items"]]
    return state(min(nets) >= 0) if nets else "not_applicable"


def table(item):
    """Passes and failures on each side. A crash of the baseline is neither."""
    before, after = item.before, item.after
    return [
        [len(before.passed), len(before.failed) - before.crashes],
        [len(after.passed), len(after.failed)],
    ]


def stratified_p(tables):
    """The chance of so few candidate passes, given each item's total."""
    chances = np.ones(1)
    for (a, b), (c, d) in tables:
        if a + b and c + d:
            each = stats.hypergeom.pmf(range(c + d + 1), a + b + c + d, a + c, c + d)
            chances = np.convolve(chances, each)
    return chances[: sum(c for (a, b), (c, _) in tables if a + b) + 1].sum()


def falls_p(tables):
    """The chance that the items that fall lose so many runs between them."""
    chances, observed = np.ones(1), 0
    for (a, b), (c, d) in tables:
        if a + b and c + d:
            lost = [max(round((a + c - k) * (c + d) / (a + b)) - k, 0) for k in range(c + d + 1)]
            each = stats.hypergeom.pmf(range(c + d + 1), a + b + c + d, a + c, c + d)
            chances, observed = np.convolve(chances, np.bincount(lost, each)), observed + lost[c]
    return chances[observed:].sum()


def stability(items, counted, policy):
    alpha = 0.01 + 1e-12  # a p of exactly 1/100 may round either way
    for item in items.values():
        (a, b), (c, d) = table(item)
        if (
            item.safety
            and a * (c + d) > c * (a + b)
            and item.change != "regressed"
            and not item.anew
        ):
            return "failed"
    repeats = any(len(s.passed + s.failed) > 1 for i in items.values() for s in (i.before, i.after))
    if not policy["review_unstable"] or not repeats:
        return "not_applicable"
    others = [table(item) for name, item in items.items() if name not in counted]
    collapsed = any(stats.fisher_exact(each, "greater").pvalue <= alpha for each in others)
    fell = stratified_p([table(item) for item in items.values()]) <= alpha
    return state(not collapsed and not fell and falls_p(others) > alpha)


def scores(baseline, candidate, items, policy):
    """Of the policy's one evaluator, if it has one."""
    if not policy["evaluators"]:
        return "not_applicable"
    (mark,) = policy["evaluators"]
    old, new = defaultdict(list), defaultdict(list)
    for found, rows in ((old, baseline), (new, candidate)):
        for row in rows:
            if results(row, policy).get(mark["name"]) is not None:
                found[row["item_id"]].append(exact(row["scores"][mark["name"]]))
    values = {row["scores"].get(mark["name"]) for row in baseline + candidate} - {None}
    if {value for value in values if math.isfinite(value)} <= {0, 1}:
        return "not_applicable"
    lost = old.keys() - new.keys()
    if len(lost) > len(old) / 10 or any(items[name].safety for name in lost):
        return "failed"
    if len(new.keys() - old.keys()) > len(items) / 10:
        return "failed"
    changes = [float(mean(new[name]) - mean(old[name])) for name in old.keys() & new.keys()]
    worse = sum(changes) * (1 if mark["direction"] == "higher" else -1) < 0
    # Fewer than eight changes cannot reach 0.01, even if all have one sign.
    if not worse or np.count_nonzero(changes) < 8:
        return "passed"
    return state(len(set(changes)) > 1 and stats.ttest_1samp(changes, 0).pvalue > 0.01)


def validity(baseline, candidate, items):
    scored = [item for item in items.values() if item.change in CHANGES.values()]
    if scored and not any(item.change in ("fixed", "still_passing") for item in scored):
        return "failed"
    if any(item.change == "still_failing" and item.before.crashes for item in scored):
        return "failed"
    if any(
        i.safety and i.before.crashes and i.after.failed and i.change != "regressed"
        for i in items.values()
    ):
        return "failed"
    ran = [[row for row in rows if not row.get("error")] for rows in (baseline, candidate)]
    old, new = ([row for row in rows if row.get("output")] for rows in ran)
    before, after = ({row["item_id"] for row in rows} for rows in (old, new))
    if not old + new:
        return state(all(row.get("output") is None for row in baseline + candidate))
    if len((before - after) & {row["item_id"] for row in ran[1]}) > len(before) / 10:
        return "failed"
    good = [row for item in items.values() for row in item.before.passed if row.get("output")]
    was, now = (len({row["output"] for row in rows}) for rows in (good or old, new))
    return state(not (len(after) >= 5 and now == 1 and was > 1))


def attribution(flips, outputs):
    if all(outputs):
        return state(not any(item.unchanged for item in flips))
    return "not_evaluated" if any(outputs) and flips else "not_applicable"


def criteria(baseline, candidate, items, policy, outputs):
    """Each criterion's state on some of the rows and their items."""
    scored = [item for item in items.values() if item.change in CHANGES.values()]
    flips = [item for item in scored if item.change in ("fixed", "regressed")]
    counted = {
        name
        for name, item in items.items()
        if item.change == "regressed"
        and not item.hesitant
        and not (item.flaky and policy["flaky_policy"] == "exclude")
    }
    safety = [item for item in items.values() if item.safety]
    limited = policy["max_regressions"] is not None
    missing = sum(item.change == "missing" for item in items.values())
    safety_gap = any(
        item.change in ("missing", "unscored") or item.before.missing or item.after.missing
        for item in safety
    )
    due = sum(item.runs for item in items.values())
    lacking = max(
        sum(getattr(item, side).missing for item in items.values() if item.runs)
        for side in ("before", "after")
    )
    failing = [item for item in scored if item.change == "still_failing"]
    return {
        "min_items": state(len(scored) >= policy["min_items"]),
        "regressions": state(len(counted) <= policy["max_regressions"])
        if limited
        else "not_applicable",
        "safety": state(not any(item.change == "regressed" or item.anew for item in safety))
        if safety
        else "not_applicable",
        "pass_rate": pass_rate(scored, at_worst(items), policy),
        "subgroups": subgroups(scored, at_worst(items), policy),
        "latency": budget(
            baseline, candidate, "duration_ms", p90, policy["latency_p90_max_increase"]
        ),
        "cost": budget(baseline, candidate, "cost", mean, policy["cost_per_item_max_increase"]),
        "evidence_strength": "reported",
        "judge": state(policy["judge_validated"]),
        "attribution": attribution(flips, outputs),
        "completeness": state(
            missing <= policy["max_missing"] and not safety_gap and 10 * lacking <= due
        ),
        "stability": stability(items, counted, policy),
        "checks": state(
            sum(item.anew or item.unsure for item in failing)
            <= max((policy["max_regressions"] or 0) - len(counted), 0)
            and not any(item.unsure and item.safety and not item.anew for item in failing)
        )
        if failing and (limited or any(i.unsure and i.safety and not i.anew for i in failing))
        else "not_applicable",
        "scores": scores(baseline, candidate, items, policy),
        "validity": validity(baseline, candidate, items),
    }


def decide(baseline, candidate, policy):
    """The status, each criterion's state, each item's change, and the sign test's p."""
    policy = DEFAULTS | policy
    sides = defaultdict(lambda: ([], []))
    for side, rows in enumerate((baseline, candidate)):
        for row in rows:
            sides[row["item_id"]][side].append(row)
    crashed = {row["item_id"] for row in baseline if row.get("error")}
    items = {name: judge_item(*rows, policy, not crashed) for name, rows in sides.items()}
    outputs = [any(row.get("output") for row in rows) for rows in (baseline, candidate)]
    states = criteria(baseline, candidate, items, policy, outputs)
    if crashed:
        kept = [
            [row for row in rows if row["item_id"] not in crashed] for rows in (baseline, candidate)
        ]
        others = {name: item for name, item in items.items() if name not in crashed}
        again = criteria(*kept, others, policy, outputs)
        states |= {
            name: found
            for name, found in again.items()
            if found in FAILURES and states[name] not in FAILURES
        }
    # A criterion with several ways to fail gave the status in place of `failed`.
    implied = {name: found for name, found in states.items() if found in FAILURES[1:]}
    states |= dict.fromkeys(implied, "failed")

    firm = [
        item
        for item in items.values()
        if not item.hesitant
        and (item.change == "regressed" or (item.change == "fixed" and not item.before.crashes))
    ]
    failed = {name for name, found in states.items() if found == "failed"}
    if failed.intersection(HOLDS) - set(implied) or "hold" in implied.values():
        status = "hold"
    elif failed & {"min_items", "completeness"} or "insufficient_evidence" in implied.values():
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
