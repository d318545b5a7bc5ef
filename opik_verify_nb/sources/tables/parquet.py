"""Parquet files: a saved experiment, or a plain table."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.restore import restore_experiment
from opik_verify_nb.evidence.store import is_saved
from opik_verify_nb.sources.limits import MAX_BYTES, MAX_ROWS, check_limit
from opik_verify_nb.sources.tables.sheet import Sheet, frame_sheet


def open_parquet(content: bytes, path: Path) -> Experiment | Sheet:
    """The experiment that `save` wrote, or else the file's cells."""
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        if is_saved(file.metadata):
            return restore_experiment(content, path)
        check_limit(path.name, file.metadata.num_rows, MAX_ROWS, "rows")
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        check_limit(path.name, size, MAX_BYTES, "bytes when unpacked")
        table = file.read()
        table.validate(full=True)
        # Without this option, a column of whole numbers with a gap would pass through floats.
        frame = table.replace_schema_metadata().to_pandas(
            integer_object_nulls=True, maps_as_pydicts="lossy"
        )
        frame = _with_range_index(frame, table)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} is a damaged or incomplete Parquet file.",
            "Restore it from a copy, or write it again.",
        ) from error
    return frame_sheet(frame, path, range(1, len(frame) + 1))


def _with_range_index(frame: pd.DataFrame, table: pa.Table) -> pd.DataFrame:
    """pandas stores an index of evenly spaced ids as a description, with no column."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:
            ids = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            if len(ids) == len(frame):
                return frame.set_axis(ids)
    return frame
