"""From the first hold to `ship` on public runs, with no edit to the data or the limits."""

import json
import subprocess
import sys

import pandas as pd

import opik_verify_nb as ov

POLICY = """
judge_validated: true
evaluators:
  - {name: gpt_groundedness, threshold: 4, direction: higher}
  - {name: gpt_relevance, threshold: 4, direction: higher}
"""
COLUMNS = {"item_id": "question", "input": "question", "output": "answer"}


def test_a_recorded_decision_for_each_finding_ships_and_the_command_agrees(shared, review_file):
    folder = shared / "data/azure-rag/reruns"
    names = ("baseline", "prompt_nomarkdownmention", "baseline2", "prompt_nomarkdownmention2")
    files = [str(folder / f"{name}.jsonl") for name in names]
    review_file.with_name("opik-release-policy.yaml").write_text(POLICY)
    v = ov.verify(*files[:2], columns=COLUMNS)
    assert v.status == "hold"

    tables = [pd.read_json(file, lines=True) for file in files]
    passes = [
        (t[["gpt_groundedness", "gpt_relevance"]].min(axis=1) >= 4).groupby(t["question"]).all()
        for t in tables
    ]
    reproduced = passes[0] & ~passes[1] & passes[2] & ~passes[3]
    v = ov.verify(*files[:2], None, files[2:3], files[3:], columns=COLUMNS)
    marked = v.items["item_id"][v.items["reproduced"].fillna(False)]
    assert v.status == "hold" and set(marked) == set(reproduced.index[reproduced])

    v = v.accept(v.regressions, why="Read", by="test")
    v = v.accept(v.review_items, why="Read", by="test")
    assert v.status == "ship"
    assert not any(question in review_file.read_text() for question in tables[0]["question"])

    arguments = [*files[:2], "--baseline-rerun", files[2], "--candidate-rerun", files[3], "--json"]
    arguments += [f"--column={ours}={theirs}" for ours, theirs in COLUMNS.items()]
    command = [sys.executable, "-c", "from opik_verify_nb.cli import main; main()", *arguments]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(printed)["accepted"] == v.to_dict()["accepted"]
