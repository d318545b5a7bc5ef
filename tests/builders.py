"""Tiny experiments, from plain rows.

    verdict(suite(), suite({3: "F"}), max_regressions=1)
    verdict(suite(rest="PPP"), suite({0: "PF?"}, rest="PPP", tags=on({0: "safety"})))

A row is one run: `item_id`, and any of `checks` (name to True, False or None), `scores` (name to
number), `reason` (one text, or one by check), `data`, `tags`, and the columns of items and runs.
"""

import pandas as pd

import opik_verify_nb as ov
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.gaps import Fact, Gap
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import ITEM_COLUMNS, RUN_COLUMNS

LETTERS = {
    "P": {"checks": {"correct": True}},
    "F": {"checks": {"correct": False}},
    "?": {"checks": {"correct": None}},  # the judge gave no result
    "-": {},  # no checks
    "X": {"error": "TimeoutError"},
}


def item_id(number):
    return f"i{number:02}"


def on(values, otherwise=None):
    """A field of `suite` that differs by item number."""
    return lambda number: values.get(number, otherwise)


def suite(special=None, *, size=12, rest="P", **fields):
    """The rows of items `i00`, `i01`, ..., each with a run for each of its `LETTERS`.

    Args:
        special: The letters of some items, by number.
        size: How many items.
        rest: The letters of the others.
        fields: More of each row: a value, or a function of the item's number.
    """
    return [
        {"item_id": item_id(number)}
        | LETTERS[letter]
        | {name: value(number) if callable(value) else value for name, value in fields.items()}
        for number in range(size)
        for letter in (special or {}).get(number, rest)
    ]


def gaps(sentences):
    """Gaps from their facts' names and next steps."""
    return tuple(Gap.from_sentence(Fact(fact), text) for fact, text in sentences.items())


def experiment(rows, name="experiment", **info):
    """The rows as an Experiment. `info` is any field of `Info`."""
    items = {row["item_id"]: row for row in rows}
    if losses := info.pop("losses", None):
        info["gaps"] = gaps(losses)

    def frame(records, columns):
        present = [name for name in columns if any(name in record for record in records)]
        return pd.DataFrame(list(records), columns=present, dtype=object)

    checks, none = [], pd.DataFrame(columns=["item_id"])
    for number, row in enumerate(rows):
        reason = row.get("reason")
        for check, passed in row.get("checks", {}).items():
            why = reason.get(check) if isinstance(reason, dict) else reason
            checks.append((number, check, False, passed, None, why))
        for check, value in row.get("scores", {}).items():
            checks.append((number, check, True, None, value, None))
    return build_experiment(
        Info(name=name, **{"source": "table"} | info),
        items=frame(items.values(), ["item_id", *ITEM_COLUMNS]) if rows else none,
        runs=frame(rows, ["item_id", "run", *RUN_COLUMNS]) if rows else none,
        checks=pd.DataFrame(
            checks, columns=["row", "check", "is_score", "passed", "value", "reason"]
        ),
        data=pd.DataFrame([row.get("data") or {} for row in items.values()]),
        tags=pd.DataFrame(
            [(row["item_id"], row["tags"]) for row in rows if row.get("tags")],
            columns=["item_id", "tags"],
        ),
    )


def verdict(baseline, candidate, *, baseline_reruns=(), candidate_reruns=(), redact=False, **keys):
    """The verdict on rows or Experiments, under a validated judge and any other policy `keys`."""

    def built(source, name):
        return experiment(source, name) if isinstance(source, list) else source

    return ov.verify(
        built(baseline, "baseline"),
        built(candidate, "candidate"),
        {"judge_validated": True} | keys,
        [built(rerun, "baseline rerun") for rerun in baseline_reruns],
        [built(rerun, "candidate rerun") for rerun in candidate_reruns],
        redact=redact,
    )


def criteria(result):
    """A verdict's criteria by name."""
    return {record["name"]: record for record in result.criteria.to_dict("records")}


def failed(result):
    """The names of a verdict's failed criteria."""
    return [name for name, record in criteria(result).items() if record["state"] == "failed"]
