"""Files that were cut or spoiled end in a VerifyError, or at least never in `ship`."""

import json
import random
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opik_verify_nb as ov
from opik_verify_nb import VerifyError
from tests.offline.conftest import ITEMS, NO_COST, lost, verify
from tests.tables.compare import assert_same_frames

JUNK = [None, -1, 0, 1.5, 1e308, 10**30, True, "", "-", "\ud83d", [], [[1]], {}, {"a": 1}]
TRIES = 60
FILES = {
    "report": None,
    "ui_json": None,
    "experiment": "experiment_*.json",
    "trace": "trace_*.json",
}


@pytest.fixture(params=FILES)
def target(request, made, copied, tmp_path):
    """A source that a test may spoil, the file to spoil in it, and that file's content."""
    if pattern := FILES[request.param]:
        source = copied(made.worse["export"])
        file = min(source.rglob(pattern))
    else:
        source = file = tmp_path / "worse.json"
        shutil.copy(made.worse[request.param], file)
    return source, file, file.read_bytes()


def loaded_or_refused(source, **options):
    try:
        return ov.load(source, **options)
    except VerifyError:
        return None


def passing_items(experiment):
    checks = experiment.checks
    return checks["passed"].fillna(False).groupby(checks["item_id"]).all().sum()


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_cut_json_file_is_refused(target, share):
    source, file, content = target
    file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(VerifyError):
        ov.load(source)


def test_a_field_that_opik_may_add_changes_nothing(target):
    source, file, content = target
    whole, document = ov.load(source), json.loads(content)
    (document[0] if isinstance(document, list) else document)["added_later"] = {"a": [1]}
    file.write_text(json.dumps(document))
    assert_same_frames(ov.load(source), whole)
    assert len(whole.runs) == ITEMS


def spoil(document, rng):
    """Replace or remove one value, at any depth."""
    holder = document
    while True:
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        inner = [key for key in keys if isinstance(holder[key], list | dict) and holder[key]]
        if not inner or rng.random() < 0.25:
            break
        holder = holder[rng.choice(inner)]
    if rng.random() < 0.5:
        del holder[rng.choice(keys)]
    else:
        holder[rng.choice(keys)] = rng.choice(JUNK)
    return document


def test_one_spoiled_value_is_refused_or_costs_no_other_item_its_result(target):
    source, file, content = target
    rng, read = random.Random(0), 0
    for _ in range(TRIES):
        file.write_text(json.dumps(spoil(json.loads(content), rng)))
        if (experiment := loaded_or_refused(source)) is not None:
            read += 1
            assert ITEMS - 1 <= len(experiment.runs) <= ITEMS
            assert ITEMS - 2 <= passing_items(experiment) <= ITEMS
    assert read >= TRIES / 4


@pytest.fixture
def content(made):
    return made.worse["ui_csv"].read_bytes()


@pytest.fixture
def live(made):
    return made.base["live"]


def test_a_cut_csv_export_never_ships_a_regression(live, content, tmp_path):
    statuses, policy = [], NO_COST | {"min_items": 1}
    for size in np.linspace(0, len(content), 30, dtype=int):
        (tmp_path / "cut.csv").write_bytes(content[:size])
        if experiment := loaded_or_refused(tmp_path / "cut.csv", data=live):
            statuses.append(verify(live, experiment, policy=policy).status)
    assert "ship" not in statuses
    assert statuses[-1] == "hold"


def test_a_csv_export_with_spoiled_bytes_is_refused_or_keeps_its_other_rows(content, tmp_path):
    rng, read = random.Random(0), 0
    for _ in range(TRIES):
        at = rng.randrange(content.index(b"\n"), len(content))
        junk = rng.randbytes(rng.randrange(4))
        (tmp_path / "odd.csv").write_bytes(content[:at] + junk + content[at + 2 :])
        if experiment := loaded_or_refused(tmp_path / "odd.csv"):
            read += 1
            assert "items" in lost(experiment)
            assert passing_items(experiment) >= ITEMS - 2
    assert read >= TRIES / 4
