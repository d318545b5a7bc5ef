"""What the caller says about how sources are to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError

# The user's headers by our names. Only `item_id` may have several.
Columns = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `load` that `verify` applies to every source.

    Attributes:
        items_only: The source is `data=`, so a table needs no results.

    Raises:
        VerifyError: `columns` is not a mapping.
    """

    columns: Columns = field(default_factory=dict)
    pass_threshold: int | None = None
    data: Any = None
    client: Any = None
    task_only: bool | None = None
    items_only: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise VerifyError(
                "bad_option", "columns is not a mapping.", 'Write columns={"item_id": "question"}.'
            )


def column_names(given: Any, known: Sequence[str] = ()) -> list[str]:
    """A value of `columns` as names. Text that is not `known` may list several, as `a,b`."""
    if isinstance(given, list | tuple):
        return [str(name) for name in given]
    return [str(given)] if str(given) in known else str(given).split(",")
