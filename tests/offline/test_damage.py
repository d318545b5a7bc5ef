"""Files that were cut or spoiled end in a VerifyError, or at least never in `ship`."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opik_verify_nb as ov
from opik_verify_nb import VerifyError
from tests.offline.conftest import verify

JUNK = st.sampled_from(
    [None, -1, 0, 1.5, 1e308, 10**30, True, "", "-", "\ud83d", [], [[1]], {}, {"a": 1}]
)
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


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_cut_json_file_is_refused(target, share):
    source, file, content = target
    file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(VerifyError):
        ov.load(source)


@given(data=st.data())
def test_any_value_replaced_or_removed_is_read_or_refused(target, data):
    source, file, content = target
    holder = document = json.loads(content)
    while True:
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        lists = [key for key in keys if isinstance(holder[key], list | dict) and holder[key]]
        if not lists or data.draw(st.integers(0, 3)) == 3:
            break
        holder = holder[data.draw(st.sampled_from(lists))]
    key = data.draw(st.sampled_from(keys))
    if data.draw(st.booleans()):
        del holder[key]
    else:
        holder[key] = data.draw(JUNK)
    file.write_text(json.dumps(document))
    experiment = loaded_or_refused(source)
    assert experiment is None or 0 < len(experiment.runs) <= 10


@pytest.fixture
def content(made):
    return made.worse["ui_csv"].read_bytes()


@pytest.fixture
def live(made):
    return made.base["live"]


@given(share=st.floats(0, 1, exclude_max=True))
def test_a_cut_csv_export_never_ships_a_regression(live, content, tmp_path, share):
    (tmp_path / "cut.csv").write_bytes(content[: int(share * len(content))])
    if experiment := loaded_or_refused(tmp_path / "cut.csv", data=live):
        assert verify(live, experiment, policy={"min_items": 1}).status != "ship"


@given(share=st.floats(0, 1, exclude_max=True), junk=st.binary(max_size=3))
def test_a_csv_export_with_spoiled_bytes_is_read_or_refused(content, tmp_path, share, junk):
    at = int(share * len(content))
    (tmp_path / "odd.csv").write_bytes(content[:at] + junk + content[at + 2 :])
    experiment = loaded_or_refused(tmp_path / "odd.csv")
    assert experiment is None or "items" in experiment.info.losses
