"""A dataset's items, as an Experiment with no runs, spelled as its experiments will have them."""

from typing import Any

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.opik_offline.recognise import is_suite


def read_dataset(source: Any) -> Experiment | None:
    """The items of a Langfuse dataset or list, or of an Opik dataset or suite; else None."""
    package = type(source).__module__.partition(".")[0]
    if isinstance(source, list | tuple) or (package == "langfuse" and hasattr(source, "items")):
        from opik_verify_nb.sources.langfuse.result import read_items

        return read_items(source)
    if is_suite(source):
        from opik_verify_nb.sources.opik_offline.suite import read_suite

        return read_suite(source)
    return None
