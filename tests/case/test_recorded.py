"""The command against the answers recorded from the Guardian script."""

import json

from tests.case.receipts import command


def test_every_recorded_receipt_gets_the_scripts_answer(shared):
    lines = (shared / "guardian" / "cases.jsonl").read_text(encoding="utf-8").split("\n")
    cases = [json.loads(line) for line in lines if line]
    assert len(cases) > 70
    for case in cases:
        result = command(case["receipt_text"].encode())
        assert result.exit_code == case["exit"], case["name"]
        if case["held_code"]:
            held = json.dumps({"status": "held", "code": case["held_code"]}) + "\n"
            assert (result.stdout, result.stderr) == ("", held), case["name"]
        else:
            answer = json.loads(result.stdout)
            assert len(answer.pop("limits")) == 3
            # As text, so that the order of the keys counts.
            assert json.dumps(answer) == json.dumps(case["output"]), case["name"]
