"""Files that a real Opik's UI and `opik export` wrote, for pairs with a known truth."""

import json
from dataclasses import replace

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.offline import ui_export
from tests.offline.conftest import unevaluated

SAVED = "suite-fresh-baseline-saved.parquet"
EXPORT = "suite-hold-opik-export"
SCENARIOS = ["hold", "clean", "repeats", "fresh"]


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "recordings" / "opik-exports"


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def cases(expected, scenario):
    found = {
        tuple(files.split()): truth
        for files, truth in expected.items()
        if files.startswith(f"suite-{scenario}-") and files != SAVED
    }
    assert found
    return found.items()


def verify(folder, files, truth, **options):
    named = {"baseline_run_id": truth["true_baseline"]} if len(files) == 1 else {}
    return ov.verify(*(folder / file for file in files), policy=truth["policy"] | named, **options)


def suite_of(folder, scenario):
    """The saved experiment, whose items every scenario has, under these ids and this policy."""
    saved = ov.load(folder / SAVED)
    with_ids = folder / f"suite-{scenario}-compare-id.json"
    ids = {row["dataset.input"]: row["id"] for row in json.loads(with_ids.read_bytes())}
    runs, threshold = (3, 2) if scenario == "repeats" else (1, 1)
    items = saved.items.assign(runs_per_item=runs, pass_threshold=threshold)
    items["item_id"] = items["item_id"].cat.rename_categories(items["input"].map(ids).tolist())
    items = items.astype({"runs_per_item": "Int64", "pass_threshold": "Int64"})
    return replace(saved, items=items, runs=saved.runs[:0], checks=saved.checks[:0])


def test_every_recorded_file_is_covered(folder, expected):
    used = {file for name in SCENARIOS for files, _ in cases(expected, name) for file in files}
    assert {path.name for path in folder.iterdir()} == used | {SAVED, "expected.json"}


@pytest.mark.parametrize("scenario", ["hold", "fresh"])
def test_regressions_hold_with_or_without_the_suite(folder, expected, scenario):
    suite = suite_of(folder, scenario)
    for files, truth in cases(expected, scenario):
        for data in (None, suite):
            verdict = verify(folder, files, truth, data=data)
            assert verdict.status == truth["true_status"], files
            assert set(verdict.regressions["input"]) == set(truth["true_regressed_inputs"]), files
            assert verdict.regressions["safety"].sum() == 1, files


def test_a_clean_pair_ships_by_its_next_steps(folder, expected):
    suite = suite_of(folder, "clean")
    for files, truth in cases(expected, "clean"):
        verdict = verify(folder, files, truth)
        assert (verdict.status, len(verdict.regressions)) == ("needs_review", 0), files
        assert "data=suite" in verdict.next_step
        verdict = verify(folder, files, truth, data=suite)
        assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"cost"}), files
        assert "task_only=False" in verdict.next_step
        verdict = verify(folder, files, truth, data=suite, task_only=False)
        assert verdict.status == truth["true_status"], files


def test_one_run_of_three_is_no_certain_regression(folder, expected):
    suite = suite_of(folder, "repeats")
    for files, truth in cases(expected, "repeats"):
        verdict = verify(folder, files, truth)
        assert verdict.status == truth["true_status"], files
        assert "may be noise" in " ".join(repr(verdict).split()), files
        assert "data=suite" in verdict.next_step
        verdict = verify(folder, files, truth, data=suite)
        assert (verdict.status, len(verdict.regressions)) == ("insufficient_evidence", 0), files
        assert "by their ids" in verdict.next_step


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_comparison_is_blocked_until_its_baseline_is_named(folder, expected, scenario):
    for files, truth in cases(expected, scenario):
        if "compare" in files[0]:
            verdict = ov.verify(
                folder / files[0], policy=truth["policy"], data=suite_of(folder, scenario)
            )
            assert verdict.status == "blocked", files
            assert f'name="{truth["true_baseline"]}"' in verdict.next_step


def test_the_saved_baseline_serves_as_the_baseline_and_as_the_suite(folder, expected):
    truth, saved = expected[SAVED], folder / SAVED
    candidate = ov.load(folder / "suite-fresh-compare-id.csv", name="e-v2.0", data=saved)
    verdict = ov.verify(saved, candidate, policy={"judge_validated": True})
    assert verdict.status == truth["true_status"]
    assert set(verdict.regressions["input"]) == set(truth["true_regressed_inputs"])


def test_an_export_without_spans_does_not_take_the_judges_time_for_the_tasks(folder):
    experiment = ov.load(folder / EXPORT, name="a-v1.0")
    assert experiment.runs[["duration_ms", "cost"]].isna().all(axis=None)
    whole = ov.load(folder / EXPORT, name="a-v1.0", task_only=False)
    shown = pd.read_json(folder / "suite-hold-baseline.json", precise_float=True)
    assert sorted(whole.runs["duration_ms"]) == sorted(shown["duration"])


def test_our_csv_writer_gives_the_bytes_that_the_ui_saved(folder):
    files = sorted(folder.glob("*.csv"))
    assert files
    for file in files:
        rows = json.loads(file.with_suffix(".json").read_bytes())
        assert ui_export.csv_text(rows) == file.read_bytes().decode(), file.name


def api_rows(home):
    """The experiments' names by id, and their rows as the API has them, from `opik export`."""
    names, rows = {}, {}
    for file in sorted(home.glob("experiments/*.json")):
        export = json.loads(file.read_bytes())
        names[export["experiment"]["id"]] = export["experiment"]["name"]
        for entry in export["items"]:
            data, results = entry["dataset_item_data"], entry["assertion_results"]
            row = rows.setdefault(
                data["id"], {"id": data.pop("id"), "data": data, "experiment_items": []}
            )
            trace = json.loads((home / f"trace_{entry['trace_id']}.json").read_bytes())["trace"]
            row["experiment_items"].append(
                {
                    name: trace[name]
                    for name in ("output", "duration", "usage", "total_estimated_cost")
                }
                | {"experiment_id": export["experiment"]["id"], "trace_id": entry["trace_id"]}
                | {"assertion_results": results}
                | {"status": "passed" if all(r["passed"] for r in results) else "failed"}
            )
    return names, list(rows.values())


def test_our_rows_are_those_that_the_ui_saved(folder):
    names, rows = api_rows(next((folder / EXPORT).glob("*/projects/*")))
    baseline, candidate = ({id: name} for id, name in names.items())
    for view, shown in {"compare": names, "baseline": baseline, "candidate": candidate}.items():
        for suffix, hidden in (("-id", ()), ("", ("id",))):
            saved = json.loads((folder / f"suite-hold-{view}{suffix}.json").read_bytes())
            ours = ui_export.flat_rows(rows, shown, True, hidden)
            assert ours == saved
            # The UI puts the sides of a comparison in either order.
            other = ui_export.flat_rows(rows, dict(reversed(shown.items())), True, hidden)
            assert list(saved[0]) in (list(ours[0]), list(other[0]))
