"""Tables as people keep them, through to the verdict."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.tables.builders import table, verdict
from tests.tables.compare import values


def turns(failing, **columns):
    rows = [table(turn=turn, **columns) for turn in range(3)]
    rows[-1]["passed"] = rows[-1].index >= failing
    return pd.concat(rows, ignore_index=True)


@pytest.mark.parametrize("form", ["no run column", "one run label", "a run label for each"])
def test_a_failed_last_turn_is_a_regression_and_not_flaky(form):
    def side(failing):
        frame = turns(failing)
        if form == "no run column":
            return frame
        run = 0 if form == "one run label" else frame["turn"]
        return frame.assign(run=run, input="Turn " + frame["turn"].astype(str))

    result = verdict(side(0), side(3))
    assert (result.status, len(result.regressions)) == ("hold", 3)
    assert result.flaky.empty


@pytest.mark.parametrize("header", ["score.accuracy", "accuracy"])
def test_a_score_that_falls_or_vanishes_beside_passed_needs_review(header):
    baseline = table(**{header: 0.95})
    assert verdict(baseline, baseline.copy()).status == "ship"
    assert verdict(baseline, table(**{header: 0.05})).status == "needs_review"
    assert verdict(baseline, table()).status == "needs_review"


@pytest.mark.parametrize("header", ["score.label", "label"])
def test_a_label_that_changes_needs_review(header):
    baseline, candidate = (
        table(**{header: "good"}),
        table(**{header: ["harmful"] * 10 + ["good"] * 30}),
    )
    assert verdict(baseline, baseline.copy()).status == "ship"
    assert verdict(baseline, candidate).status == "needs_review"


@pytest.mark.parametrize("header", ["exception", "error_message"])
def test_crashes_with_no_result_are_regressions(header):
    crashed = table(passed=[None] * 3 + [True] * 37, **{header: ["Timeout"] * 3 + [None] * 37})
    result = verdict(table(), crashed)
    assert (result.status, len(result.regressions)) == ("hold", 3)


def test_cache_hits_hide_no_slower_task():
    hit = np.arange(40) < 37
    candidate = table(duration_ms=np.where(hit, 3, 3000), cost=np.where(hit, 0, 0.01), cached=hit)
    assert verdict(table(duration_ms=1000, cost=0.01), candidate).status != "ship"


def test_tokens_with_no_price_are_no_saving():
    candidate = table(cost=[0.01] * 4 + [0] * 36, total_tokens=[100] * 4 + [1000] * 36)
    assert verdict(table(cost=0.01, total_tokens=100), candidate).status != "ship"


def test_infinite_durations_do_not_ship():
    result = verdict(table(duration_ms=100), table(duration_ms=[np.inf] * 3 + [100] * 37))
    assert result.status == "needs_review"
    assert "infinite" in result.next_step


def test_a_look_alike_holds_back_the_verdict_until_it_is_mapped():
    sides = table(llm_latency=100), table(llm_latency=1000)
    assert "'llm_latency'" in verdict(*sides).next_step
    assert verdict(*sides, columns={"duration_ms": "llm_latency"}).status == "hold"


def test_a_latency_with_no_unit_gates_as_a_ratio():
    assert verdict(table(latency=3.47), table(latency=3.5)).status == "ship"
    slower = verdict(table(latency=3.47), table(latency=34.7))
    assert slower.status == "hold"
    assert " ms" not in slower.reason
    assert verdict(table(latency=3470), table(duration=34.7)).status == "needs_review"


def test_groups_come_in_the_order_of_their_categories():
    levels = ["low", "medium", "high", "extreme"]
    frame = table(level=pd.Categorical(levels[::-1] * 10, levels, ordered=True))
    assert values(verdict(frame, frame.copy()).by("level")["group"]) == levels


def test_a_folder_whose_older_experiment_is_named_candidate_blocks_until_one_is_named(tmp_path):
    for name, day in (("candidate", 1), ("v7", 2)):
        items = [
            {
                "dataset_item_id": f"q{n}",
                "execution_policy": {"runs_per_item": 1, "pass_threshold": 1},
                "runs": [{"assertions": [{"name": "correct", "passed": name == "v7" or n > 2}]}],
            }
            for n in range(12)
        ]
        report = {
            "suite_passed": False,
            "items": items,
            "items_total": 12,
            "experiment_id": f"id-{day}",
        }
        report |= {"experiment_name": name, "generated_at": f"2026-03-0{day}T09:00:00Z"}
        (tmp_path / f"{day}.json").write_text(json.dumps(report))
    blocked = verdict(tmp_path, None)
    assert blocked.status == "blocked"
    first_call = re.search("`(ov.*?)`", blocked.next_step)[1]
    assert len(eval(first_call, {"ov": ov}).regressions) == 3
    assert verdict(tmp_path, None, {"baseline_run_id": "v7"}).status == "hold"
