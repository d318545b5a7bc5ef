"""Everything that is known about one item, as HTML."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from operator import itemgetter
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import in_key_order, of_items
from opik_verify_nb.evidence.schema import CHECKS, ITEMS, RUN_KEYS, RUNS, SIDES
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.findings import checks_without_result, short_of_runs
from opik_verify_nb.gate.wording import count, duration, listing, money, number
from opik_verify_nb.views.links import item_url
from opik_verify_nb.views.names import guarded
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.theme import CHANGES, STATES, Look
from opik_verify_nb.views.word_diff import word_diff

MOST_RUNS = 20
MOST_CHECKS = 20
MOST_FIELDS = 30
_NAME = 240
_MEASURES = {"duration_ms": duration, "duration": number, "cost": money}
_UNMEASURED = {"cached": "from a cache", "unpriced": "a model has no price"}

Record = dict[str, Any]


def item_detail(decision: Decision, item_id: str, room: int, *, redacted: bool = False) -> str:
    return item_details(decision, [item_id], room, redacted=redacted)[item_id]


def item_details(
    decision: Decision, ids: Collection[str], room: int, *, redacted: bool = False
) -> dict[str, str]:
    """Each item's input, data, outputs, runs and checks, escaped and in no theme's colours.

    Args:
        decision: The decision that holds the items.
        ids: The items.
        room: The most characters of an input or a compared output; other texts get a tenth.
            A text that is cut says by how much.
        redacted: Whether to say that content was taken out of the decision.
    """
    comparison, pair = decision.comparison, decision.pair
    mask = comparison.items["item_id"].isin(ids)
    fields = [name for name in pair.data if name != "tags"]
    data = pair.data.loc[mask, fields[:MOST_FIELDS]].to_dict("index")
    runs = _runs(comparison, ids)
    # In a side's comparison with its rerun, the rerun is the candidate.
    reruns = [[_runs(rerun, ids) for rerun in side] for side in comparison.reruns]
    short = mask & short_of_runs(comparison.items)
    lost = defaultdict(list)
    for row in checks_without_result(comparison, short).itertuples() if short.any() else ():
        lost[row.item_id, row.side].append(row.check)
    details = {}
    for label, item in comparison.items.loc[mask, ITEMS].to_dict("index").items():
        item_id = item["item_id"]
        sides = _sides(item, [runs[item_id, side] for side in SIDES], lost, room)
        for side, again in zip(sides, reruns, strict=True):
            side["reruns"] = [_rerun(rerun[item_id, "candidate"], item, room) for rerun in again]
        facts = _facts(item, data.get(label, {}), len(fields) - MOST_FIELDS, room)
        details[item_id] = render(
            "item_detail.html",
            name=one_line(item_id, _NAME),
            facts=[(title, text) for title, text in facts if text],
            change=CHANGES[item["change"]],
            kinds=item_marks(decision, item),
            rule=_rule(item),
            url=item_url(pair, item_id),
            noun=_noun(item),
            sides=sides,
            redacted=redacted,
        )
    return details


def item_marks(decision: Decision, item: Mapping[str, Any]) -> list[str]:
    """What sets a row of `items` apart, in a word each."""
    marks = {guarded(decision): item["safety"], "flaky": item["flaky"]}
    if pd.notna(reproduced := item.get("reproduced")):
        marks["reproduced" if reproduced else "not reproduced"] = True
    return [word for word, holds in marks.items() if holds]


def side_look(item: Mapping[str, Any], side: str) -> Look:
    """How a row of `items` ended on one side."""
    return CHANGES["unscored"] if item["change"] == "unscored" else _look(_passed(item, side))


def _passed(item: Mapping[str, Any], side: str) -> bool | None:
    passed = item[f"{side}_passed"]
    return None if pd.isna(passed) else bool(passed)


def _noun(item: Record) -> str:
    """Rows that are no repeats, such as turns, are an item's parts."""
    return "part" if item["parts"] else "run"


def _rule(item: Record) -> str:
    if item["parts"]:
        return "every part must pass"
    needed, total = item["runs_needed"], item["baseline_runs_total"]
    return f"needs {needed} of {total} runs to pass" if total > 1 else ""


def _facts(item: Record, fields: Record, left_out: int, room: int) -> Iterator[tuple[str, str]]:
    for name in ("input", "expected"):
        yield name.capitalize(), _cut(item[name], room)
    yield "Tags", _cut(", ".join(item["tags"]), room // 10)
    values = {name: _cut(value, room // 10) for name, value in fields.items()}
    data = [f"{one_line(name, _NAME)}: {value}" for name, value in values.items() if value]
    data += filter(None, [_more(left_out, "field")])
    yield "Data", ("\n" if any(len(text) > 60 for text in data) else " · ").join(data)


def _runs(comparison: Comparison, ids: Collection[str]) -> dict[tuple[str, str], list[Record]]:
    """Some items' runs in order, by `item_id` and `side`, each with its `checks`."""
    mask, results, runs = (
        comparison.items["item_id"].isin(ids),
        defaultdict(list),
        defaultdict(list),
    )
    for check in of_items(comparison.checks, mask, CHECKS).to_dict("records"):
        results[itemgetter(*RUN_KEYS)(check)].append(check)
    for run in in_key_order(of_items(comparison.runs, mask, RUNS), RUN_KEYS).to_dict("records"):
        runs[run["item_id"], run["side"]].append(
            run | {"checks": results[itemgetter(*RUN_KEYS)(run)]}
        )
    return runs


def _typical(item: Record, runs: list[list[Record]]) -> list[Record | None]:
    """Each side's run to compare: one that ended as the item did, or for parts the same part."""
    found = [
        max(
            own,
            key=lambda r: (r["passed"] is _passed(item, side), pd.notna(r["output"])),
            default=None,
        )
        for side, own in zip(SIDES, runs, strict=True)
    ]
    if item["parts"] and (part := found[item["change"] != "fixed"]):
        return [next((run for run in own if run["run"] == part["run"]), None) for own in runs]
    return found


def _sides(
    item: Record, runs: list[list[Record]], lost: Mapping[tuple[str, str], list[str]], room: int
) -> list[Any]:
    """`lost` has the checks without a result, by `item_id` and `side`."""
    sides, unscored, noun = [], item["change"] == "unscored", _noun(item)
    for name, own, typical in zip(SIDES, runs, _typical(item, runs), strict=True):
        listed = own[:MOST_RUNS]
        if typical is not None and not any(run is typical for run in listed):
            listed[-1] = typical
        passed, failed, total = (item[f"{name}_runs_{n}"] for n in ("passed", "failed", "total"))
        tally = f"{passed} of {count(total, noun)} passed"
        more = [_more(len(own) - MOST_RUNS, noun)]
        if passed + failed < total and not unscored:
            names = lost.get((item["item_id"], name))
            tally += f", {count(total - passed - failed, noun)} missing"
            more.append(f"No result for: {listing(names)}." if names else "")
        sides.append(
            {
                "name": name,
                "look": side_look(item, name),
                "tally": "" if unscored else tally,
                "output": typical["output"] if typical and pd.notna(typical["output"]) else "",
                "caption": f"Output of {noun} {_label(typical['run'])}" if typical else "",
                "runs": [_run(run, typical, room // 10) for run in listed],
                "more": " ".join(filter(None, more)),
            }
        )
    _mark_outputs(*sides, room=room)
    return sides


def _rerun(runs: list[Record], item: Record, room: int) -> Record:
    passed, noun = sum(run["passed"] is True for run in runs), _noun(item)
    return {
        "tally": f"{passed} of {count(len(runs), noun)} passed" if runs else "not run again",
        "runs": [_run(run, None, room // 10) for run in runs[:MOST_RUNS]],
        "more": _more(len(runs) - MOST_RUNS, noun),
    }


def _mark_outputs(before: dict[str, Any], after: dict[str, Any], *, room: int) -> None:
    old, new = before["output"], after["output"]
    # Long outputs that begin alike are shown from near where they part.
    step = max(room // 4, 1)
    start = 0
    while old != new and max(len(old), len(new)) - start > room:
        if old[start : start + 2 * step] != new[start : start + 2 * step]:
            break
        start += step
    marked = (
        word_diff(old[start : start + room], new[start : start + room]) if old and new else None
    )
    for index, side in enumerate((before, after)):
        text = side["output"]
        stretches = marked[index] if marked else [(text[start : start + room], False)]
        opening = f"[{count(start, 'character')} the same on both sides] …" if start else ""
        stretches = [(opening, False), *stretches, (_rest(len(text) - start - room), False)]
        side["marked"] = [stretch for stretch in stretches if stretch[0]]
        if old == new:
            side["caption"] += ", the same on both sides"
        elif marked:
            side["caption"] += (", removed words struck out", ", added words underlined")[index]


def _run(run: Record, typical: Record | None, room: int) -> Record:
    checks = sorted(run["checks"], key=lambda check: (check["passed"] is not False, check["check"]))
    measures = [write(run[name]) for name, write in _MEASURES.items() if pd.notna(run[name])]
    measures += [words for name, words in _UNMEASURED.items() if run[name]]
    output = _cut(run["output"], room)
    repeats = run is typical or (typical and _cut(typical["output"], room) == output)
    return {
        "label": _label(run["run"]),
        "look": _look(run["passed"]),
        "shown": run is typical,
        "measures": " · ".join(measures),
        "url": run["trace_url"],
        "error": pd.notna(run["error"]) and (_cut(run["error"], room) or " "),
        "output": "" if repeats else output,
        "checks": [
            {
                # A table's own column: beside a failure, its name would read as a pass.
                "name": "" if check["check"] == "passed" else one_line(check["check"], _NAME),
                "look": _look(check["passed"]) if check["gates"] else STATES["reported"],
                "value": _cut(check["label"], _NAME) or _cut(check["value"], _NAME),
                "reason": _cut(check["reason"], room),
            }
            for check in checks[:MOST_CHECKS]
        ],
        "more": _more(len(checks) - MOST_CHECKS, "check"),
    }


def _label(run: Any) -> str:
    return one_line(str(run), 40)


def _look(passed: bool | None) -> Look:
    return CHANGES["missing"] if passed is None else STATES["passed" if passed else "failed"]


def _cut(value: Any, room: int) -> str:
    text = "" if pd.isna(value) is True else str(value)
    return text[:room] + _rest(len(text) - room)


def _rest(size: int) -> str:
    return f"… [{_more(size, 'character')[:-1]}]" if size > 0 else ""


def _more(size: int, noun: str) -> str:
    return f"{count(size, f'more {noun}')} left out." if size > 0 else ""
