"""A dataset's items, as an Experiment with no runs, spelled as its experiments will have them."""

from typing import Any

import pandas as pd

from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.experiment import Experiment, Info


def read_dataset(source: Any) -> Experiment | None:
    """The items of a Langfuse dataset or list, or of an Opik dataset or suite; else None."""
    package = type(source).__module__.partition(".")[0]
    if isinstance(source, list | tuple) or (package == "langfuse" and hasattr(source, "items")):
        from opik_verify_nb.sources.langfuse.result import read_items

        return read_items(source)
    # An experiment has `get_items` too, and names its dataset.
    if package == "opik" and type(source).__name__ in ("Dataset", "DatasetVersion", "TestSuite"):
        return _opik_items(source)
    return None


def _opik_items(source: Any) -> Experiment:
    from opik_verify_nb.sources.opik.assemble import item_frames
    from opik_verify_nb.sources.opik.wire import Row

    def row(item: dict[str, Any]) -> Row:
        if type(source).__name__ == "TestSuite":
            return Row(id=item["id"], data=item["data"], description=item.get("description"))
        return Row(id=item["id"], data={key: item[key] for key in item if key != "id"})

    items = item_frames([row(item) for item in source.get_items()])
    info = Info(
        name=source.name,
        source="opik",
        suite_id=getattr(source, "dataset_id", source.id),
        data_is_content=True,
    )
    runs = pd.DataFrame({"item": []}, dtype="int64")
    return build_experiment(info, items=items.content, runs=runs, data=items.data)
