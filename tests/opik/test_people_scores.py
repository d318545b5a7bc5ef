"""Scores that people left in Opik's UI."""

import opik_verify_nb as ov

MARK = {"name": "exact", "threshold": 1, "direction": "higher"}
POLICY = {"judge_validated": True, "evaluators": [MARK]}
JUDGED = {"name": "exact", "value": 1.0, "source": "sdk"}


def verify(server, *candidate_scores):
    """A pair that the judge passes throughout, but for the scores of the candidate's first runs."""
    suite = server.add_suite()
    ids = [suite.add_experiment(name) for name in ("before", "after")]
    for run in (*server.runs[ids[0]], *server.runs[ids[1]]):
        server.scores[run["trace_id"]] = [JUDGED]
    for run, scores in zip(server.runs[ids[1]], candidate_scores, strict=False):
        server.scores[run["trace_id"]] = scores
    return ov.verify(*ids, POLICY)


def human(value, name="human"):
    return {"name": name, "value": value, "source": "ui"}


def test_a_sample_of_labels_leaves_the_verdict_as_it_was(server):
    result = verify(server, *[[JUDGED, human(1.0)]] * 4)
    assert (result.status, result.check_judge().table["agreed"]["all"]) == ("ship", 4)


def test_a_persons_value_is_not_averaged_into_the_judges(server):
    both = human(0.5, "exact") | {"value_by_author": {"ci": JUDGED, "reader": human(0.0)}}
    result = verify(server, [both])
    assert (result.status, len(result.regressions)) == ("needs_review", 0)
    assert result.check_judge("exact").disagreements["judge"].tolist() == [True]


def test_a_value_that_a_person_replaced_counts_but_is_not_the_judges(server):
    result = verify(server, [human(0.0, "exact"), human(0.0)], [JUDGED, human(1.0)])
    assert (result.status, len(result.regressions)) == ("hold", 1)
    found = result.check_judge("human")
    assert (len(found.labels), "was edited" in found.notes[0]) == (1, True)
