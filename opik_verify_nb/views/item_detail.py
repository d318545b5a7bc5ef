"""Everything that is known about one item, as HTML."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import in_key_order, of_items
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import CHECK_KEYS, CHECKS, RUN_KEYS, RUNS, SIDES
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.findings import checks_without_result
from opik_verify_nb.gate.wording import count, duration, listing, money
from opik_verify_nb.views.names import guarded
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.theme import CHANGES, STATES, Look
from opik_verify_nb.views.word_diff import word_diff

MOST_RUNS = 20
MOST_CHECKS = 20
MOST_FIELDS = 30
_NAME = 240


def item_detail(decision: Decision, item_id: str, room: int, *, redacted: bool = False) -> str:
    """One item's input, data, outputs, runs and checks, escaped and in no theme's colours.

    Args:
        decision: The decision that holds the item.
        item_id: The item.
        room: The most characters of an input or a compared output; other texts get a tenth.
            A text that is cut says by how much.
        redacted: Whether to say that content was taken out of the decision.
    """
    comparison = decision.comparison
    mask = comparison.items["item_id"] == item_id
    item = comparison.items.loc[mask.idxmax()]
    needed, total = item["runs_needed"], item["baseline_runs_total"]
    return render(
        "item_detail.html",
        name=one_line(item_id, _NAME),
        facts=[(label, text) for label, text in _facts(decision.pair, item, room) if text],
        change=CHANGES[item["change"]],
        kinds=item_marks(decision, item),
        rule=f"needs {needed} of {total} runs to pass" if total > 1 else "",
        sides=_sides(comparison, item, mask, room),
        redacted=redacted,
    )


def item_marks(decision: Decision, item: Mapping[str, Any]) -> list[str]:
    """What sets a row of `items` apart, in a word each."""
    marks = {guarded(decision): item["safety"], "flaky": item["flaky"]}
    return [word for word, holds in marks.items() if holds]


def side_look(item: Mapping[str, Any], side: str) -> Look:
    """How a row of `items` ended on one side."""
    return CHANGES["unscored"] if item["change"] == "unscored" else _look(_passed(item, side))


def _passed(item: Mapping[str, Any], side: str) -> bool | None:
    passed = item[f"{side}_passed"]
    return None if pd.isna(passed) else bool(passed)


def _facts(pair: Pair, item: pd.Series, room: int) -> Iterator[tuple[str, str]]:
    for name in ("input", "expected"):
        yield name.capitalize(), _cut(item[name], room)
    yield "Tags", _cut(", ".join(item["tags"]), room // 10)
    fields = [name for name in pair.data if name != "tags"]
    values = {name: _cut(pair.data[name][item.name], room // 10) for name in fields[:MOST_FIELDS]}
    data = [f"{one_line(name, _NAME)}: {value}" for name, value in values.items() if value]
    data += filter(None, [_more(len(fields) - MOST_FIELDS, "field")])
    yield "Data", ("\n" if any(len(text) > 60 for text in data) else " · ").join(data)


def _sides(comparison: Comparison, item: pd.Series, mask: pd.Series, room: int) -> list[Any]:
    runs = in_key_order(of_items(comparison.runs, mask)[RUNS], RUN_KEYS).drop(columns="item_id")
    checks = in_key_order(of_items(comparison.checks, mask)[CHECKS], CHECK_KEYS)
    checks = checks.drop(columns="item_id")
    sides, unscored = [], item["change"] == "unscored"
    for name in SIDES:
        outcome = _passed(item, name)
        own = runs[runs["side"] == name].to_dict("records")
        # The run to compare is one that ended as the item did.
        typical = max(
            own, key=lambda run: (run["passed"] is outcome, pd.notna(run["output"])), default=None
        )
        listed = own[:MOST_RUNS]
        if typical is not None and not any(run is typical for run in listed):
            listed[-1] = typical
        results = checks[checks["side"] == name].to_dict("records")
        passed, failed, total = (item[f"{name}_runs_{n}"] for n in ("passed", "failed", "total"))
        tally = f"{passed} of {count(total, 'run')} passed"
        more = [_more(len(own) - MOST_RUNS, "run")]
        if passed + failed < total and not unscored:
            lost = checks_without_result(comparison, mask)
            names = lost.loc[lost["side"] == name, "check"].tolist()
            tally += f", {count(total - passed - failed, 'run')} missing"
            more.append(f"No result for: {listing(names)}." if names else "")
        sides.append(
            {
                "name": name,
                "look": side_look(item, name),
                "tally": "" if unscored else tally,
                "output": typical["output"] if typical and pd.notna(typical["output"]) else "",
                "caption": f"Output of run {_label(typical['run'])}" if typical else "",
                "runs": [_run(run, typical, results, room // 10) for run in listed],
                "more": " ".join(filter(None, more)),
            }
        )
    _mark_outputs(*sides, room=room)
    return sides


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


def _run(run: dict[str, Any], typical: Any, results: list[Any], room: int) -> dict[str, Any]:
    checks = [result for result in results if result["run"] == run["run"]]
    checks.sort(key=lambda check: (check["passed"] is not False, check["check"]))
    measures = [
        write(run[name])
        for name, write in (("duration_ms", duration), ("cost", money))
        if pd.notna(run[name])
    ]
    output = _cut(run["output"], room)
    repeats = run is typical or (output and _cut(typical["output"], room) == output)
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
                "value": _cut(check["value"], _NAME),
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


def _rest(number: int) -> str:
    return f"… [{_more(number, 'character')[:-1]}]" if number > 0 else ""


def _more(number: int, noun: str) -> str:
    return f"{count(number, f'more {noun}')} left out." if number > 0 else ""
