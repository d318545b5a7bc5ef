"""An Opik suite or dataset, or its `get_items()` list, as an Experiment with no runs."""

from dataclasses import replace
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.opik.versions import Plan
from opik_verify_nb.sources.opik.wire import ExecutionPolicy, Row
from opik_verify_nb.sources.opik_offline.rows import convert, offline_experiment, without_id
from opik_verify_nb.sources.values import as_text

SOURCE = "opik_suite"


def read_suite(source: Any) -> Experiment:
    """Read the items. Only a suite object has the assertions and policy that apply to them all.

    Raises:
        VerifyError: The SDK could not fetch them.
    """
    info = Info(name="data", source=SOURCE, data_is_content=True)
    items, plan = source, Plan(assertions=None)
    if not isinstance(source, list | tuple):
        try:
            items, plan, info = _fetch(source, info)
        except Exception as error:
            # The SDK's own message may hold request headers.
            raise VerifyError(
                "opik_unreachable",
                f"The SDK could not fetch the items of the suite ({type(error).__name__}).",
                "Check the connection to Opik, or pass the items as a list or a table.",
            ) from error
    gaps = (Gap(Fact.CHECKS, Remedy.SUPPLY_SUITE),) if plan.assertions is None else ()
    info = replace(info, items_total=len(items), gaps=gaps)
    rows = convert([_row(item) for item in items], list[Row[Any]], "data")
    return offline_experiment(info, rows, plan=plan)


def _fetch(source: Any, info: Info) -> tuple[list[Any], Plan, Info]:
    plan = Plan(assertions=None)
    if hasattr(source, "get_global_assertions"):
        plan = Plan(
            assertions=tuple(source.get_global_assertions()),
            policy=convert(dict(source.get_global_execution_policy()), ExecutionPolicy, "data"),
        )
    if hasattr(source, "get_version_info"):
        made = getattr(source.get_version_info(), "created_at", None)
        info = replace(info, created_at=made and pd.Timestamp(made).isoformat())
    suite_id = getattr(source, "dataset_id", source.id)
    return source.get_items(), plan, replace(info, name=source.name, suite_id=suite_id)


def _row(item: dict[str, Any]) -> dict[str, Any]:
    if "assertions" not in item or not isinstance(item.get("data"), dict):
        return {"id": as_text(item["id"]), "data": without_id(item)}
    schema = [{"description": text} for text in item["assertions"] or ()]
    return {**item, "evaluators": [{"config": {"schema": schema}}]}
