"""An experiment's info and frames as one Parquet file.

Each column of each frame is a Parquet column named `frame.column`. The frames differ in length,
so a Parquet row holds a list with the next `BATCH` values of each. A categorical column holds
codes, and its categories are a column of their own. The file's metadata has the format version,
the `Info`, every column's pandas type, and a digest of the whole file.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from opik_verify_nb.evidence.arrays import text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import user_path, write_whole, writing
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.secrets import without_secrets

FORMAT = 2
BATCH = 1000

_MANIFEST = b"opik_verify_nb"
_DIGEST = b"opik_verify_nb.sha256"
_BLANK_DIGEST = b"?" * 64

Frames = Mapping[str, pd.DataFrame]


def write_saved(info: Info, frames: Frames, path: Path) -> Path:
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
    return write_whole(path, _encode(info, frames))


def is_saved(metadata: pq.FileMetaData) -> bool:
    """Whether `write_saved` wrote this Parquet file."""
    return bool({_MANIFEST, _DIGEST} & set(metadata.metadata or ()))


def read_saved(content: bytes, path: Path) -> tuple[int, dict[str, Any], Frames]:
    """A saved file's format, its info as JSON values, and its frames.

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
    stored = file.read()
    columns = {name: pc.list_flatten(stored[name]) for name in stored.column_names}
    types: dict[str, pd.CategoricalDtype] = {}
    frames = {
        name: pd.DataFrame(
            {
                column["name"]: _restore(columns, f"{name}.{column['name']}", column, types)
                for column in frame["columns"]
            },
            index=pd.RangeIndex(frame["rows"]),
            copy=False,
        )
        for name, frame in manifest["frames"].items()
    }
    return manifest["format"], manifest["info"] | {"path": str(path.resolve())}, frames


def _replaceable(path: Path) -> bool:
    try:
        return path.is_file() and (not path.stat().st_size or is_saved(pq.read_metadata(path)))
    except pa.ArrowException:
        return False


def _encode(info: Info, frames: Frames) -> bytearray:
    columns: dict[str, pa.Array] = {}
    described = {
        name: {
            "rows": len(frame),
            "columns": [_store(columns, f"{name}.{key}", frame[key]) for key in frame],
        }
        for name, frame in frames.items()
    }
    shareable = replace(info, path=None, config=without_secrets(info.config))
    manifest = {"format": FORMAT, "info": asdict(shareable), "frames": described}
    edges = np.arange(0, max(map(len, columns.values())) + BATCH + 1, BATCH)
    table = pa.table(
        {
            name: pa.LargeListArray.from_arrays(np.minimum(edges, len(values)), values)
            for name, values in columns.items()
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


def _store(columns: dict[str, pa.Array], name: str, column: pd.Series) -> dict[str, Any]:
    """Add a column's values to `columns`, and say how to restore them."""
    description: dict[str, Any] = {"name": column.name, "dtype": str(column.dtype)}
    if isinstance(column.dtype, pd.CategoricalDtype):
        # The frames share their keys' categories.
        shared = f"categories.{column.name if column.name in ('item_id', 'run') else name}"
        categories = _store(columns, shared, pd.Series(column.cat.categories, name=shared))
        description |= {"categories": categories, "ordered": bool(column.cat.ordered)}
        column = column.cat.codes
    elif isinstance(column.dtype, pd.StringDtype):
        description["dtype"] = "text"
    elif isinstance(column.dtype, pd.ArrowDtype):
        description["dtype"] = "arrow"
    values = pa.array(column)
    columns[name] = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return description


def _restore(
    columns: Mapping[str, pa.ChunkedArray],
    name: str,
    description: Mapping[str, Any],
    types: dict[str, pd.CategoricalDtype],
) -> pd.Series:
    values, categories = columns[name], description.get("categories")
    if isinstance(categories, list):  # format 1 lists them in the metadata
        known = pd.Index(categories, dtype=TEXT)
        return pd.Series(pd.Categorical.from_codes(values.to_numpy(), known))
    if categories:
        if (shared := categories["name"]) not in types:
            known = pd.Index(_restore(columns, shared, categories, types))
            types[shared] = pd.CategoricalDtype(known, description["ordered"])
        return pd.Series(pd.Categorical.from_codes(values.to_numpy(), dtype=types[shared]))
    if description["dtype"] == "text":
        return text_column(values)
    if description["dtype"] == "arrow":
        return pd.Series(pd.arrays.ArrowExtensionArray(values))
    dtype = pd.api.types.pandas_dtype(description["dtype"])
    if isinstance(dtype, np.dtype):
        return pd.Series(values.to_numpy(), dtype=dtype, copy=True)
    return pd.Series(dtype.__from_arrow__(values))
