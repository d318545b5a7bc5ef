"""What the Export button of Opik's compare view saves, from the stand-in's rows.

`test_recorded.py` holds it to files that were saved from a browser.
"""

import csv
import io
import json
from decimal import Decimal

from tests.standins.opik import Request

UNDEFINED = object()


def export_rows(server, *ids, hidden=()):
    """One flat object per item, with every column but those in `hidden`."""
    suite = server.experiments[ids[0]]["dataset_id"]
    query = {"experiment_ids": json.dumps(ids), "size": 100_000}
    request = Request("GET", f"datasets/{suite}/items/experiments/items", query, {}, {})
    rows = server.reply(request).body["content"]
    names = {id: server.experiments[id]["name"] for id in ids}
    return flat_rows(rows, names, server.suites[suite].type == "evaluation_suite", hidden)


def flat_rows(rows, names, is_suite, hidden=()):
    """The same for the rows of Opik's API. `names` are the experiments', by id."""
    runs = [run for row in rows for run in row["experiment_items"]]
    fields = sorted({name for row in rows for name in row["data"]})
    outputs = sorted({name for run in runs for name in run.get("output", ())} - {"input"})
    scores = sorted({score["name"] for run in runs for score in run.get("feedback_scores", ())})
    if len(set(names.values())) < len(names):
        names = {id: f"{name}({id})" for id, name in names.items()}
    prefixes = {id: f"{name}." if len(names) > 1 else "" for id, name in names.items()}

    def flat(row):
        cells = {"id": row["id"]} | {f"dataset.{f}": row["data"].get(f, "-") for f in fields}
        shown = []
        for id, prefix in prefixes.items():
            own = [run for run in row["experiment_items"] if run["experiment_id"] == id]
            own.sort(key=lambda run: run["trace_id"])
            for run in (own if prefix else own[:1]) or [{}]:
                shown.append((prefix, _column_cells(run, outputs, scores, is_suite)))
        for column in range(len(shown[0][1])):
            for prefix, columns in shown:
                cells |= {prefix + k: v for k, v in columns[column].items() if k not in hidden}
        return {key: cells[key] for key in cells if key not in hidden}

    return [flat(row) for row in rows]


def _column_cells(run, outputs, scores, is_suite):
    """For each column on screen, the cells that one run adds to the export."""
    columns = [{f"output.{name}": run.get("output", {}).get(name, "-")} for name in outputs]
    columns += [
        {"duration": run.get("duration", "-")},
        {"usage.total_tokens": run.get("usage", {}).get("total_tokens", "-")},
        {"total_estimated_cost": run.get("total_estimated_cost", "-")},
        {"comments": "-"},
    ]
    for name in scores:
        score = next((s for s in run.get("feedback_scores", ()) if s["name"] == name), {})
        columns.append({f"feedback_scores.{name}": score.get("value", "-")})
        if score.get("reason"):
            columns[-1][f"feedback_scores.{name}_reason"] = score["reason"]
    if is_suite:
        columns.append(cells := {"status": run.get("status", "-")})
        for number, result in enumerate(run.get("assertion_results", ()), 1):
            cells[f"assertion_{number}.name"] = result["value"]
            cells[f"assertion_{number}.result"] = "passed" if result["passed"] else "failed"
            if result.get("reason"):
                cells[f"assertion_{number}.reason"] = result["reason"]
    return columns


def save(rows, path):
    """Write the rows as JSON or as CSV, by the path's ending."""
    text = json.dumps(rows, indent=2) if path.suffix == ".json" else csv_text(rows)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def csv_text(rows):
    paths = dict.fromkeys(path for row in rows for path in _leaves(row, ()))
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(".".join(path) for path in paths)
    writer.writerows([_cell(row, path) for path in paths] for row in rows)
    return out.getvalue().removesuffix("\n")


def _children(value):
    if isinstance(value, list):
        return {str(index): inner for index, inner in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _leaves(value, path):
    if not _children(value):
        yield path
    for key, inner in _children(value).items():
        yield from _leaves(inner, (*path, key))


def _cell(value, path):
    for key in path:
        value = _children(value).get(key, UNDEFINED)
    if value is UNDEFINED:
        return "undefined"
    if isinstance(value, float) and abs(value) >= 1e-6:  # as JavaScript writes a number
        return format(Decimal(repr(value)).normalize(), "f")
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    )
