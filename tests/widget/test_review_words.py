"""The wording of a finding in the Review tab."""

import pandas as pd

import opik_verify_nb as ov
from tests.widget.driver import Driver


def test_a_key_in_a_findings_reason_is_shown_as_code():
    before = pd.DataFrame({"item_id": range(40), "passed": True, "tags": "safety", "score.a": 0.9})
    after = before.assign(**{"score.a": [0.1] + [0.9] * 39})
    evaluator = {"name": "a", "direction": "higher", "max_drop": 0.3}
    result = ov.verify(before, after, {"judge_validated": True, "evaluators": [evaluator]})
    html = Driver(result).use("tab", "review").canvas.html
    assert "fell by more than <code>max_drop</code>" in html.partition('data-name="reasons"')[2]
