import csv
import gzip
import io
import json
import subprocess
import sys

import pandas as pd
import pytest

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.text import original
from opik_verify_nb.sources import files
from opik_verify_nb.sources.load import load
from opik_verify_nb.sources.tables import delimited, sheet
from tests.tables.compare import assert_same_frames, values

TABLE = pd.DataFrame(
    {
        "item_id": ["007", "007", "NA"],
        "run": [0, 1, 0],
        "passed": [True, False, None],
        "duration_ms": [1200.5, 980, 15300],
        "score.quality": [0.125, 1, None],
        "input": ['Café, "to go";\nnow'] * 2 + ["=2+3"],
        "tags": ["safety, smoke"] * 2 + [None],
        "level": [3, 3, None],
        "paid": [True, True, False],
    }
)
CSV = TABLE.to_csv(index=False, lineterminator="\n")
LINES = TABLE.to_json(orient="records", lines=True)


def written(write, **options):
    buffer = io.BytesIO()
    write(buffer, **options)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


# A spreadsheet would take the formula for one, and store no value.
PLAIN = TABLE.replace("=2+3", "five")

SAVED = {
    "csv": CSV,
    "tsv": TABLE.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "a separator hint": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "bom and crlf": ("\ufeff" + CSV).replace("\n", "\r\n"),
    "Excel's CSV": CSV.encode("cp1252"),
    "Excel's Unicode text": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "in a Markdown fence": f"```csv\n{CSV}```\n",
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "index column": TABLE.to_csv(),
    "upper-case headers": TABLE.rename(columns=str.upper).to_csv(index=False),
    "padded headers": TABLE.rename(columns=" {} ".format).to_csv(index=False),
    "spelled-out headers": CSV.replace("item_id", "Item ID").replace("_ms", " (ms)"),
    "title and empty rows": "Nightly run, v2\n\n" + CSV + "\n,,,,,,,,\n  \n",
    "a second header": CSV.replace("NA,", CSV.partition("\n")[0] + "\nNA,"),
    "a total": CSV + "Total,1,,17480.5,,,,,\n",
    "title-case headers": TABLE.rename(columns=str.title).to_csv(index=False),
    "carriage returns": TABLE.to_csv(index=False, lineterminator="\r"),
    "other words": TABLE.assign(passed=["PASS", "failed", "n/a"]).to_csv(index=False),
    "percentages": CSV.replace("0.125", "12.5%"),
    "thousands": CSV.replace("1200.5", '"1,200.5"').replace("15300.0", '"15,300"'),
    "json lines": LINES,
    "json lines from python": "\ufeff" + LINES.replace(":null", ":NaN").replace("\n", "\r\n\r\n"),
    "json array": TABLE.to_json(orient="records", indent=2),
    "json as pandas writes it by default": TABLE.to_json(),
    "parquet": written(TABLE.to_parquet),
    "parquet with an index": written(TABLE.set_index(["item_id", "run"]).to_parquet),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_frames(read, form):
    assert_same_frames(read(SAVED[form]), load(TABLE))


@pytest.mark.parametrize(
    "content",
    [
        written(PLAIN.to_excel),
        written(PLAIN.set_index(["item_id", "run"]).to_excel),
        workbook(notes=pd.DataFrame({"about": ["Nightly run"]}), results=PLAIN),
    ],
    ids=["index column", "merged ids", "second sheet, with a margin"],
)
def test_workbooks_give_the_same_frames(read, content):
    assert_same_frames(read(content), load(PLAIN))


def test_parquet_keeps_ids_that_pandas_stored_as_a_range(read):
    table = pd.DataFrame({"passed": [True, False]}, index=pd.RangeIndex(5, 7, name="id"))
    assert values(read(written(table.to_parquet)).items["item_id"]) == ["5", "6"]


def test_json_keeps_a_scores_digits_and_nested_fields(read):
    experiment = read('{"id": 1, "score": {"f1": 0.79999999999999999}, "data": {"topic": "x"}}')
    assert experiment.checks[["check", "exact"]].values.tolist() == [["f1", "0.79999999999999999"]]
    assert experiment.data.to_dict("list") == {"topic": ["x"]}


def test_json_from_python_may_end_an_output_in_half_an_emoji(read):
    experiment = read(json.dumps({"id": "a", "passed": True, "output": "cut \ud83d"}))
    assert original(experiment.runs["output"][0]) == "cut \ud83d"


def test_a_file_typed_by_hand_is_read(read):
    experiment = read('id, passed, output\na, yes, "one, two"\nb, no\nc, yes, a 5" nail')
    assert values(experiment.runs["output"]) == ["one, two", None, 'a 5" nail']
    assert values(experiment.checks["passed"]) == [True, False, True]


def test_quotes_that_join_no_rows_do_no_harm(read):
    experiment = read('id\tpassed\toutput\na\t1\t"Yes" is right\nb\t0\tsay "no"\n')
    assert values(experiment.checks["passed"]) == [True, False]


def test_quotes_are_followed_from_one_block_of_a_file_to_the_next(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 7)
    monkeypatch.setattr(delimited, "_read_irregular", lambda *_: pytest.fail("Read slowly."))
    assert_same_frames(read(CSV), load(TABLE))


def test_other_numbers_settle_which_mark_is_decimal(read):
    runs = read("id;passed;duration_ms;cost\na;1;1.234;0,5\nb;1;987;1,250\n").runs
    assert (values(runs["duration_ms"]), values(runs["cost"])) == ([1234, 987], [0.5, 1.25])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id;passed;duration_ms\na;1;1.234\nb;1;987\n", "row 2, column 'duration_ms': '1.234'"),
        ('id,passed,cost\na,1,"1,234"\n', "a decimal mark or a thousands separator"),
        ('id,passed,output\na,1,"open\nb,0,x\nc,0,"y"\n', "row 2: a quoted cell is not closed"),
        ('id,passed,output\na,1,"One\nb,0,x\nc,0,"Two\n', "row 2: a quoted cell is not closed"),
        ('id,passed,output\na,1,5" nail\nb,1,"open\nc,0,x\n', "row 3: a quoted cell is not"),
        ("id,passed,output\na,1,one,two\n", "row 2 has 4 cells, but the header has 3"),
        ("id,passed,cost\na,1,0.5\nb,1", "ends in the middle of row 3"),
        (gzip.compress(CSV.encode()), "is not text"),
        ('{"id": "a", "passed": true}\n{"id": "b", "pas', "line 2: this is not valid JSON"),
        ('{"id": "a", "passed": true}\n[1]\n', "row 2 is not a JSON object"),
        ('{"id": "a", "passed": true, "x": ' + "[" * 60 + "]" * 60 + "}", "levels of nesting"),
        ("[" * 100_000, "levels of nesting"),
        ("id,passed," + ",".join(f"c{n}" for n in range(2000)) + "\n", "2,000 columns"),
        (workbook(before=PLAIN, after=PLAIN), "several sheets: 'before', 'after'"),
        (written(PLAIN.to_excel)[:-100], "cannot be opened as a workbook"),
        (written(TABLE.to_parquet)[:-100], "damaged or incomplete"),
        (" \n", "is empty"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(VerifyError) as refusal:
        read(content)
    assert cause in refusal.value.message


@pytest.mark.parametrize("form", ["csv", "semicolons and decimal commas", "json lines"])
def test_a_file_cut_anywhere_is_refused_or_holds_only_true_results(read, form):
    content = SAVED[form].encode() if isinstance(SAVED[form], str) else SAVED[form]
    for end in range(0, len(content), 7):
        try:
            checks = read(content[:end]).checks
        except VerifyError:
            continue
        results = values(checks.loc[checks["check"] == "passed", "passed"])
        assert all(got in (None, true) for got, true in zip(results, TABLE["passed"], strict=False))


def test_size_and_rows_are_limited(read, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_ROWS", 2)
    with pytest.raises(VerifyError, match="more than 2 rows"):
        read(CSV)
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    with pytest.raises(VerifyError, match="more than 100 bytes"):
        read(CSV)


def test_reading_a_file_imports_no_client(tmp_path):
    (tmp_path / "a.csv").write_text(CSV, encoding="utf-8")
    script = (
        "import sys, opik_verify_nb as ov; ov.load('a.csv');"
        "print({'opik', 'httpx', 'langfuse'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"set()"


def test_the_public_runs_are_read_as_the_csv_module_reads_them(shared):
    paths = sorted(shared.glob("data/*/*.csv"))
    assert paths
    for path in paths:
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        experiment = load(path)
        results = experiment.checks.loc[experiment.checks["check"] == "passed", "passed"]
        assert values(experiment.runs["item_id"]) == [row["item_id"] for row in rows]
        assert values(results) == [
            {"true": True, "false": False}.get(r["passed"].lower()) for r in rows
        ]


def test_between_tabs_a_point_groups_thousands_only_beside_decimal_commas(read):
    table = "id\tpassed\tduration_ms\tcost\na\t1\t1.234\t{}\n"
    assert values(read(table.format("0,5")).runs["duration_ms"]) == [1234]
    assert values(read(table.format("1")).runs["duration_ms"]) == [1.234]


def test_a_score_may_be_true_or_false_or_a_grouped_number(read):
    experiment = read("id;score.s\na;TRUE\nb;false\nc;1\u00a0234\u00a0567,5\nd;50 %\n")
    assert values(experiment.checks["value"]) == [1, 0, 1234567.5, 0.5]
