"""An Experiment as one Parquet file.

Each column of each frame is a Parquet column named `frame.column`. The frames differ in length,
so a Parquet row holds a list with the next `BATCH` values of each. The file's metadata has the
format version, the `Info`, every column's pandas type, and a digest of the whole file.
"""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from opik_verify_nb.evidence.arrays import text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import TEXT, Experiment, Info
from opik_verify_nb.evidence.files import user_path, write_whole, writing
from opik_verify_nb.evidence.secrets import without_secrets

FORMAT = 1
BATCH = 1000
FRAMES = ("items", "data", "tags", "runs", "checks", "declared")

_MANIFEST = b"opik_verify_nb"
_DIGEST = b"opik_verify_nb.sha256"
_BLANK_DIGEST = b"?" * 64


def save_experiment(experiment: Experiment, path: Path) -> Path:
    """Write the file whole or not at all. Only an earlier saved experiment is overwritten.

    Raises:
        VerifyError: The file cannot be written, or another kind of file is in its place.
    """
    path = user_path(path)
    with writing(path):
        if path.exists() and not _replaceable(path):
            raise VerifyError(
                "file_exists",
                f"{path} exists and is not a saved experiment.",
                "Choose another file name, or remove it first.",
            )
    return write_whole(path, _encode(experiment))


def is_saved(metadata: pq.FileMetaData) -> bool:
    """Whether `save_experiment` wrote this Parquet file."""
    return bool({_MANIFEST, _DIGEST} & set(metadata.metadata or ()))


def restore_experiment(content: bytes, path: Path) -> Experiment:
    """The experiment in a saved file. Its `Info.path` is now that file's.

    Raises:
        VerifyError: The file was changed after it was saved, or is of a later format.
    """
    file = pq.ParquetFile(pa.BufferReader(content))
    metadata = file.metadata.metadata
    digest = metadata.get(_DIGEST, _BLANK_DIGEST)
    if _digest(content, content.rfind(digest)) != digest:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} was damaged or changed after it was saved.",
            "Restore it from a copy, or save the experiment again.",
        )
    manifest = json.loads(metadata[_MANIFEST])
    if manifest["format"] > FORMAT:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} is in format {manifest['format']}; this version reads up to {FORMAT}.",
            "Upgrade opik-verify-nb.",
        )
    stored = iter(file.read().columns)
    frames = {
        name: pd.DataFrame(
            {column["name"]: _restore(next(stored), column) for column in frame["columns"]},
            index=pd.RangeIndex(frame["rows"]),
            copy=False,
        )
        for name, frame in manifest["frames"].items()
    }
    info = manifest["info"] | {"path": str(path.resolve())}
    return Experiment(info=Info(**info | {"notes": tuple(info["notes"])}), **frames)


def _replaceable(path: Path) -> bool:
    try:
        return path.is_file() and (not path.stat().st_size or is_saved(pq.read_metadata(path)))
    except pa.ArrowException:
        return False


def _encode(experiment: Experiment) -> bytearray:
    frames = {name: getattr(experiment, name) for name in FRAMES}
    info = {field.name: getattr(experiment.info, field.name) for field in fields(Info)}
    manifest = {
        "format": FORMAT,
        "info": info | {"path": None, "config": without_secrets(experiment.info.config)},
        "frames": {
            name: {"rows": len(frame), "columns": [_describe(frame[column]) for column in frame]}
            for name, frame in frames.items()
        },
    }
    edges = np.arange(0, max(map(len, frames.values())) + BATCH + 1, BATCH)
    table = pa.table(
        {
            f"{name}.{column}": pa.LargeListArray.from_arrays(
                np.minimum(edges, len(frame)), _values(frame[column])
            )
            for name, frame in frames.items()
            for column in frame
        }
    )
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, compression="zstd", write_statistics=False) as writer:
        writer.write_table(table, row_group_size=100)
        writer.add_key_value_metadata(
            {_MANIFEST: json.dumps(manifest, default=str), _DIGEST: _BLANK_DIGEST}
        )
    content = bytearray(sink.getvalue())
    place = content.index(_BLANK_DIGEST, content.rindex(_DIGEST))
    content[place : place + len(_BLANK_DIGEST)] = _digest(content, place)
    return content


def _digest(content: bytes | bytearray, place: int) -> bytes:
    """SHA-256 of all but the digest's own `place`. Parquet's checksums leave out the metadata."""
    view = memoryview(content)
    digest = hashlib.sha256(view[:place])
    digest.update(view[place + len(_BLANK_DIGEST) :])
    return digest.hexdigest().encode()


def _describe(column: pd.Series) -> dict[str, Any]:
    if column.dtype == "category":
        return {"name": column.name, "categories": column.cat.categories.tolist()}
    text = isinstance(column.dtype, pd.StringDtype)
    return {"name": column.name, "dtype": "text" if text else str(column.dtype)}


def _values(column: pd.Series) -> pa.Array:
    values = pa.array(column.cat.codes if column.dtype == "category" else column)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _restore(batches: pa.ChunkedArray, column: dict[str, Any]) -> pd.Series:
    values = pc.list_flatten(batches)
    if "categories" in column:
        categories = pd.Index(column["categories"], dtype=TEXT)
        return pd.Series(pd.Categorical.from_codes(values.to_numpy(), categories))
    if column["dtype"] == "text":
        return text_column(values)
    dtype = pd.api.types.pandas_dtype(column["dtype"])
    if isinstance(dtype, np.dtype):
        return pd.Series(values.to_numpy(), dtype=dtype, copy=True)
    return pd.Series(dtype.__from_arrow__(values))
