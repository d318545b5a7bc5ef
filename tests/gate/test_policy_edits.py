import json
import random
import re

import pytest
from ruamel.yaml import YAML

from opik_verify_nb.gate.policy_file import edit_document, write_document

BLOCK = """\
# above the marker
---  # on the marker
# below the marker
min_items:    20   # aligned by hand
safety_tags:  # from legal
- safety  # always
# personal data
- "pii #1"

evaluators:
    # the judge
  - maximum: 10  # its scale
    name: quality
    threshold: 7  # agreed
  - {name: toxicity, threshold: 0.10}  # low is good
subgroup_key: [ language,  # first
                topic ]
baseline_run_id:
max_missing: 2  # time-outs
...
# the end
"""
ALIASED = "a: &n 1  # one\nb: *n\nc: &m\n  x: 1  # two\nd:\n  <<: *m\n  y: |\n    text\ne: [*n]"
JSON = json.dumps(YAML().load(BLOCK), indent="\t") + "\n"


def edit(text, removed=(), **changes):
    return edit_document(text.encode(), changes, removed)


def test_only_the_changed_values_change():
    marks = [
        {"name": "quality", "threshold": 8, "maximum": 10.0, "direction": "higher"},
        {"name": "toxicity", "threshold": 0.1},
    ]
    assert edit(BLOCK, min_items=5, evaluators=marks, baseline_run_id="007") == (
        BLOCK.replace("20 ", "5 ")
        .replace("7  # agreed\n", "8  # agreed\n    direction: higher\n")
        .replace("baseline_run_id:", "baseline_run_id: '007'")
    )


def test_members_of_a_list_come_and_go_and_comments_stay():
    assert edit(
        BLOCK, safety_tags=("pii #1", "legal"), subgroup_key=["language", "topic", "x"]
    ) == (
        BLOCK.replace("- safety  # always", "# always")
        .replace('#1"\n', '#1"\n- legal\n')
        .replace("topic ]", "topic,\n                x ]")
    )


def test_a_removed_key_leaves_its_comment_and_a_new_one_goes_inside_the_document():
    assert edit(BLOCK, ["max_missing"], pass_rate=0.9) == BLOCK.replace(
        "max_missing: 2  # time-outs\n", "# time-outs\npass_rate: 0.9\n"
    )


@pytest.mark.parametrize("text", ["# a\n---\n# b\n", "# a\n# b"])
def test_a_file_of_comments_keeps_them(text):
    assert edit(text, min_items=3).splitlines() == [*text.splitlines(), "min_items: 3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_the_encoding_the_byte_order_mark_and_the_line_ends_stay(tmp_path, encoding):
    path = tmp_path / "policy.yaml"
    path.write_bytes("\ufeff# 🙂\r\nmin_items: 1\r\n".encode(encoding))
    write_document(path, edit_document(path.read_bytes(), {"min_items": 2, "a": [1]}, []), True)
    assert path.read_bytes() == "\ufeff# 🙂\r\nmin_items: 2\r\na:\r\n  - 1\r\n".encode(encoding)


def test_json_stays_json_in_its_own_layout():
    expected = json.loads(JSON) | {"min_items": 5, "flaky_policy": "count"}
    del expected["max_missing"]
    changes = {"min_items": 5, "flaky_policy": "count"}
    edited = edit_document(JSON.encode(), changes, ["max_missing"], as_json=True)
    assert edited == json.dumps(expected, indent="\t") + "\n"


@pytest.mark.parametrize("content", [b"", b"{}", b"min_items: 1  # why\n"])
def test_a_new_json_file_is_json(content):
    assert json.loads(edit_document(content, {"min_items": 2}, [], as_json=True)) == {
        "min_items": 2
    }


def changed(value, rng):
    others = [None, 0.5, "a: b", "it's", "two\nlines", [], ["x", "y"], [{"name": "z", "on": True}]]
    if rng.random() < 0.15:
        return rng.choice(others)
    if isinstance(value, dict):
        kept = {key: changed(inner, rng) for key, inner in value.items() if rng.random() < 0.85}
        return kept | ({"new": rng.choice(others)} if rng.random() < 0.3 or not kept else {})
    if isinstance(value, list):
        kept = [changed(inner, rng) for inner in value if rng.random() < 0.85]
        return rng.choice([kept, kept, ["first", *kept], [*kept, "last"]])
    return value


@pytest.mark.parametrize("text", [BLOCK, BLOCK.replace("\n", "\r\n"), ALIASED, JSON])
def test_any_edit_gives_the_new_values_and_keeps_every_comment(text):
    rng, read = random.Random(0), json.loads if text is JSON else YAML(typ="safe").load
    old = read(text)
    for _ in range(40):
        new = {key: changed(value, rng) for key, value in old.items() if rng.random() < 0.9}
        edited = edit(text, old.keys() - new.keys(), **new)
        assert (read(edited) or {}) == new
        assert re.findall("# [a-z -]+", edited) == re.findall("# [a-z -]+", text)
