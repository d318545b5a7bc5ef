import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources.demo import demo_inputs
from tests.tables.compare import assert_same_frames

STATUSES = ["hold", "ship", "needs_review", "insufficient_evidence", "blocked"]


@pytest.mark.parametrize("status", STATUSES)
def test_each_demo_earns_its_status(status):
    assert ov.verify(*demo_inputs(status)).status == status


def test_the_hold_is_a_close_call():
    verdict = ov.verify(*demo_inputs("hold"))
    report = verdict.to_dict()
    failed = [criterion["name"] for criterion in report["criteria"] if criterion["passed"] is False]
    assert {"regressions", "subgroups"} <= set(failed)
    assert not {"pass_rate", "safety", "latency", "cost"} & set(failed)
    assert 0 < report["candidate"]["pass_rate"] - report["baseline"]["pass_rate"] < 0.03
    assert [row["dataset_item_id"] for row in report["regressions"]] == ["refunds-01", "refunds-10"]
    p90 = verdict.runs.groupby("side")["duration_ms"].quantile(0.9)
    assert 1.2 < p90["candidate"] / p90["baseline"] < 1.25


def test_the_demo_is_labelled_synthetic_and_never_changes():
    first, second = demo_inputs("hold")[0], demo_inputs("hold")[0]
    assert_same_frames(first, second)
    assert "synthetic" in first.info.suite_name
    assert "synthetic" in first.info.notes[0]


def test_an_unknown_status_lists_the_known_ones():
    with pytest.raises(ov.VerifyError, match="hold, ship"):
        demo_inputs("pass")
