"""Everything that is known about one item, as HTML."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison, Side
from opik_verify_nb.evidence.frames import checks_frame, runs_frame
from opik_verify_nb.evidence.pair import SIDES, Pair
from opik_verify_nb.evidence.results import FAIL, PASS
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.findings import lost_checks
from opik_verify_nb.gate.wording import count, duration, listing, money
from opik_verify_nb.views.theme import CHANGES, STATES, Look
from opik_verify_nb.views.names import guarded
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.redaction import shown
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.word_diff import word_diff

MOST_RUNS = 20
MOST_CHECKS = 20
MOST_FIELDS = 30
_NAME = 240
_OUTCOMES = {PASS: True, FAIL: False}


def item_detail(decision: Decision, item: int, room: int = 20_000) -> str:
    """One item's input, data, outputs, runs and checks, escaped and in no theme's colours.

    Args:
        decision: A blocked one gives only the item's own content.
        item: A position in `decision.pair.ids`.
        room: The most characters of an input or a compared output; other texts get a tenth.
            A text that is cut says by how much.
    """
    pair = decision.pair
    if pair is None:
        return ""
    context: dict[str, Any] = {"change": None, "kinds": [], "rule": "", "sides": []}
    if (comparison := decision.comparison) is not None:
        kinds = {guarded(decision): decision.safety[item], "flaky": comparison.flaky[item]}
        needed, total = int(comparison.threshold[item]), int(comparison.total[item])
        context = {
            "change": CHANGES[comparison.change[item]],
            "kinds": [kind for kind, holds in kinds.items() if holds],
            "rule": f"needs {needed} of {total} runs to pass" if total > 1 else "",
            "sides": _sides(decision, comparison, item, room),
        }
    return render(
        "item_detail.html",
        name=one_line(pair.labels(np.array([item]))[0], _NAME),
        facts=[(label, text) for label, text in _facts(decision, pair, item, room) if text],
        redacted=decision.redact,
        **context,
    )


def side_look(comparison: Comparison, side: Side, item: int) -> Look:
    """How an item ended on one side."""
    if comparison.unscored[item]:
        return CHANGES["unscored"]
    return _look(_OUTCOMES.get(side.items[item]))


def _facts(decision: Decision, pair: Pair, item: int, room: int) -> Iterator[tuple[str, str]]:
    if not decision.redact:
        for name in ("input", "expected"):
            yield name.capitalize(), _cut(pair.known(name).iloc[item], room)
    tags = pair.tags["tag"][pair.tags["item"].to_numpy() == item]
    yield "Tags", _cut(", ".join(tags), room // 10)
    fields = [name for name in pair.data if name != "tags"]
    if decision.redact:
        key = decision.policy.values.get("subgroup_key") if decision.policy else None
        fields = [name for name in fields if name in ([key] if isinstance(key, str) else key or ())]
    values = {name: _cut(pair.data[name].iloc[item], room // 10) for name in fields[:MOST_FIELDS]}
    data = [f"{one_line(name, _NAME)}: {value}" for name, value in values.items() if value]
    data += filter(None, [_more(len(fields) - MOST_FIELDS, "field")])
    yield "Data", ("\n" if any(len(text) > 60 for text in data) else " · ").join(data)


def _sides(decision: Decision, comparison: Comparison, item: int, room: int) -> list[Any]:
    only = np.array([item])
    runs, checks = runs_frame(comparison, only), checks_frame(comparison, only)
    runs = shown(decision, runs.drop(columns="item_id").assign(crashed=runs["error"].notna()))
    checks = shown(decision, checks.drop(columns="item_id"))
    sides = []
    for name, side in zip(SIDES, comparison.sides, strict=True):
        outcome = _OUTCOMES.get(side.items[item])
        own = runs[runs["side"] == name].to_dict("records")
        # The run to compare is one that ended as the item did.
        typical = max(
            own, key=lambda run: (run["passed"] is outcome, pd.notna(run["output"])), default=None
        )
        listed = own[:MOST_RUNS]
        if typical is not None and not any(run is typical for run in listed):
            listed[-1] = typical
        results = checks[checks["side"] == name].to_dict("records")
        total = int(comparison.total[item])
        tally = f"{side.passed[item]} of {count(total, 'run')} passed"
        more = [_more(len(own) - MOST_RUNS, "run")]
        if side.scored[item] < total and not comparison.unscored[item]:
            lost = lost_checks(comparison, side, np.arange(len(comparison.pair)) == item)["check"]
            tally += f", {count(total - int(side.scored[item]), 'run')} missing"
            more.append(f"No result for: {listing(list(lost))}." if len(lost) else "")
        sides.append(
            {
                "name": name,
                "look": side_look(comparison, side, item),
                "tally": "" if comparison.unscored[item] else tally,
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
        "error": run["crashed"] and (_cut(run["error"], room) or " "),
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
