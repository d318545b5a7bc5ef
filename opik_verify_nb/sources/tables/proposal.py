"""A guess at how a table is meant. It is only ever offered in a refusal, and never applied."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opik_verify_nb.sources.options import Columns
from opik_verify_nb.sources.tables import cells, usual
from opik_verify_nb.sources.tables.columns import key, words
from opik_verify_nb.sources.tables.layout import Layout
from opik_verify_nb.sources.tables.results import score_columns, value_headers
from opik_verify_nb.sources.tables.sheet import Sheet

_OTHER_NAMES = {
    "run": ("trial", "epoch", "repeat", "repetition", "run_index", "run_number", "trial_id"),
    "input": ("question", "query", "user_input"),
    "expected": ("expected_output", "expected_answer", "truth", "ground_truth", "reference"),
    "output": ("response", "completion", "prediction", "actual_output", "answer"),
}
# An id with one of these is new in every experiment, so it would pair nothing.
_NOT_OF_AN_ITEM = {"trace", "span", "run", "trial", "request", "session", "experiment", "model"}
_RESULT_WORDS = {*usual.PASS_WORDS, "ok", "result", "status", "outcome"}
# The top of a scale, and a usual mark on it where higher and where lower is better.
_MARKS = ((1, 0.5, 0.5), (5, 4, 2), (10, 7, 3), (100, 70, 30))
_MOST_TRIED = 8


def has_results(sheet: Sheet, layout: Layout) -> bool:
    """Whether the table's results are known, and not just guessed from their names.

    Scores under usual names are not enough beside a column such as `correct`, which would be
    passed over. Nor is a label, which may be the right answer and not a result.
    """
    declared = set(layout.scores.values()) - set(layout.undeclared)
    if "passed" in layout.ours or declared or value_headers(layout):
        return True
    scored = any(usual.is_score(header, sheet.frame[header]) for header in layout.scores.values())
    return scored and not any(words(h) & usual.PASS_WORDS for h in _flag_headers(sheet, layout))


def lacks_header(sheet: Sheet) -> bool:
    """Whether a header is itself a number or a result."""
    headers = sheet.frame.columns.to_series()
    is_flag = cells.among(headers, ("true", "false", "yes", "no"))
    return bool((is_flag | cells.matches(headers, cells.ANY_NUMBER)).any())


def shows_header(sheet: Sheet, layout: Layout) -> bool:
    """Whether a column of results has a known name, so that the first row is surely no data."""
    passed = layout.ours.get("passed")
    if passed and words(passed) & _RESULT_WORDS:
        # `passed` above `failed` may be the first of the results.
        return not cells.among(sheet.frame[passed], ("passed", "failed", "pass", "fail")).any()
    return any(usual.is_score(header, sheet.frame[header]) for header in layout.scores.values())


def propose_columns(sheet: Sheet, layout: Layout, given: Columns) -> dict[str, Any] | None:
    """The user's mapping with what it lacks; None where nothing suggests an id or a result."""
    mapping: dict[str, Any] = {}
    free = {key(header): header for header in layout.undeclared}
    for name, others in _OTHER_NAMES.items():
        found = [free[key(other)] for other in others if key(other) in free]
        if found and name not in layout.ours:
            mapping[name] = found[0]
    if not has_results(sheet, layout):
        if not (results := _results(sheet, layout, list(mapping.values()))):
            return None
        mapping |= results
    if not layout.ids:
        if not (ids := _ids(sheet, layout, {**layout.ours, **mapping})):
            return None
        mapping = {"item_id": ids[0] if len(ids) == 1 else ids} | mapping
    return {**given, **mapping}


def propose_marks(sheet: Sheet, layout: Layout) -> list[dict[str, Any]]:
    """An `evaluators` entry for each score, where only a pass mark could decide an item."""
    if "passed" in layout.ours:
        return []
    entries = []
    for name, header in layout.scores.items():
        values = score_columns(sheet, header, layout).get("value", np.empty(0))
        if len(values := values[np.isfinite(values)]):
            lower = bool(words(name) & usual.LOWER_IS_BETTER)
            scale = next((marks for marks in _MARKS if values.max() <= marks[0]), None)
            mark = scale[1 + lower] if scale else float(np.median(values))
            entries.append(
                {"name": name, "threshold": mark, "direction": "lower" if lower else "higher"}
            )
    return entries


def next_step(mapping: Mapping[str, Any], marks: Sequence[Mapping[str, Any]]) -> str:
    """The call to paste."""
    arguments = {"columns": mapping} | ({"policy": {"evaluators": marks}} if marks else {})
    written = ", ".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in arguments.items())
    guessed = "columns and pass marks" if marks else "columns"
    call = f"ov.verify(baseline, candidate, {written})"
    return f"Check these guesses at the {guessed}, then call `{call}`."


def _flag_headers(sheet: Sheet, layout: Layout) -> list[str]:
    unused = [header for header in layout.undeclared if header not in layout.scores.values()]
    return [header for header in unused if cells.holds_flags(sheet.frame[header])]


def _results(sheet: Sheet, layout: Layout, taken: Sequence[str]) -> dict[str, str]:
    flags = [header for header in _flag_headers(sheet, layout) if header not in taken]
    if named := [header for header in flags if words(header) & _RESULT_WORDS] or flags[:1]:
        return {"passed": named[0]}
    return {
        f"score.{header.strip()}": header
        for header in layout.undeclared
        if header not in taken
        and cells.holds_numbers(sheet.frame[header])
        and not words(header) & {"id", "idx", "index", "tokens", "seed"}
        and not usual.looks_like(header, sheet.frame[header])
    }


def _ids(sheet: Sheet, layout: Layout, known: Mapping[str, str]) -> list[str]:
    """The likeliest column, and a second where it takes that to tell the rows apart."""
    frame = sheet.frame
    free = [h for h in layout.undeclared if h not in (*known.values(), *layout.scores.values())]
    named = [
        header
        for header in free
        if words(header) & {"id", "idx", "index", "name", "key"}
        and not words(header) & _NOT_OF_AN_ITEM
    ]
    content = [known[name] for name in ("input", "expected") if name in known]
    texts = [h for h in free if frame[h].dtype.kind == "O" and not words(h) & _NOT_OF_AN_ITEM]
    candidates = [h for h in dict.fromkeys((*named, *content, *texts)) if not frame[h].hasnans]
    if not (candidates := candidates[:_MOST_TRIED]):
        return []
    within = [known[name] for name in ("run", "check") if name in known]
    best = max(
        [h for h in candidates if h in (*named, *content[:1])] or candidates[:1],
        key=lambda h: frame[h].nunique(),
    )
    # Only what describes the item may join it: an answer would differ on the other side.
    partners = [
        h
        for h in candidates
        if h != best and (h in (*named, *content) or frame[h].nunique() <= len(frame) / 4)
    ]
    choices = [[best], *([best, other] for other in partners)]
    return next((ids for ids in choices if not frame.duplicated([*ids, *within]).any()), [best])
