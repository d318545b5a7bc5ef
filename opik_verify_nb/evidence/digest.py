"""A fingerprint of the evidence, by which two reports can be seen to rest on the same results."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from opik_verify_nb.evidence.arrays import Ints, arrow, distinct
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.keyed import row_in
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT

Words = NDArray[np.integer]  # unsigned, 64 bits
# Spreadsheets and CSV parsers disagree on the last digits of a duration or a cost.
_UNSURE_BITS = 12
# A verdict and its what-ifs share a pair, and hashing is most of the time that a report takes.
_DIGESTS: WeakKeyDictionary[Pair, str] = WeakKeyDictionary()


def digest(pair: Pair) -> str:
    """A SHA-256 of both sides and their reruns, in hexadecimal.

    It covers each item's id, input, expected output, tags, run counts and declared checks, and
    each run's output, error, duration, cost, results and reasons. It leaves out what depends on
    the form they were read from: row order, run labels, names, links and the items' data fields.
    """
    if pair not in _DIGESTS:
        _DIGESTS[pair] = _pair_digest(pair)
    return _DIGESTS[pair]


def _pair_digest(pair: Pair) -> str:
    whole = hashlib.sha256()
    # Sorting and hashing release the interpreter's lock, so the two sides overlap.
    with ThreadPoolExecutor() as pool:
        sides = list(pool.map(experiment_digest, pair.experiments))
    for side, reruns in zip(sides, pair.reruns, strict=True):
        others = sorted(experiment_digest(rerun.candidate) for rerun in reruns)
        whole.update(hashlib.sha256(b"".join([side, *others])).digest())
    return whole.hexdigest()


def experiment_digest(experiment: Experiment) -> bytes:
    hashed = hashlib.sha256()
    for table in _tables(experiment):
        hashed.update(len(table).to_bytes(8, "little"))
        for column in table.columns:
            for block in _blocks(column):
                hashed.update(block)
    return hashed.digest()


def _tables(experiment: Experiment) -> Iterator[pa.Table]:
    """The experiment as tables whose rows are in an order that their content alone decides."""
    items, runs, checks = experiment.items, experiment.runs, experiment.checks
    counts = [_whole(items[name], 0) for name in ("runs_per_item", "pass_threshold")]
    yield _table(*counts, *(items[name] for name in ("item_id", "input", "expected")))
    tags, declared = experiment.tags, experiment.declared
    yield _sorted(_places(tags), tags["tag"])
    common = pd.Series(experiment.info.declared_checks, dtype=TEXT)
    places = np.append(np.full(len(common), -1), _places(declared))
    yield _sorted(places, pd.concat([common, declared["check"]]))

    names = checks["check"].array
    ordered = sorted(names.categories[distinct(names.codes.astype(np.int64))])
    yield _table(pd.Series(ordered, dtype=TEXT))
    check = pd.Index(ordered).get_indexer(names.categories)[names.codes].astype(np.int64)
    outcome = check * 4 + _whole(checks["passed"], 2)
    value = _bits(checks["value"])
    row = row_in(runs, checks, ["item_id", "run"])

    # Runs have no name that survives a shuffle, so each is known by a mix of its own results.
    results: Words = np.zeros(len(runs), np.uint64)
    np.add.at(results, row, _mix(_mix(outcome.view(np.uint64)) ^ value))
    half = 1 << (_UNSURE_BITS - 1)
    facts = [(_bits(runs[name]) + half) >> _UNSURE_BITS for name in ("duration_ms", "cost")]
    facts.append(_whole(runs["error"].notna() * 2 + runs["state_unknown"]).view(np.uint64))
    # What few experiments have is covered only where it is there, so other digests stay the same.
    if runs["duration"].count() or runs["cached"].any() or runs["unpriced"].any():
        facts.append((_bits(runs["duration"]) + half) >> _UNSURE_BITS)
        facts.append(_whole(runs["cached"] * 2 + runs["unpriced"]).view(np.uint64))
    for fact in facts:
        results = _mix(results ^ fact)
    # The item leads the key, so rows that came in item order are nearly sorted already.
    item = _places(runs)
    key = item << 36 | (results >> 28).view(np.int64)
    yield _sorted(key, results, *facts, runs["output"], runs["error"])
    rank = pd.factorize(key, sort=True)[0]
    texts = [checks[n] for n in ("exact", "reason", "label") if n != "label" or checks[n].count()]
    yield _sorted(rank[row] * 4 * len(ordered) + outcome, value, *texts)
    if scores := experiment.info.scores:
        whole = pd.Series(scores, dtype=float).sort_index()
        yield _table(pd.Series(whole.index, dtype=TEXT), _bits(whole))


def _table(*columns: pd.Series | NDArray) -> pa.Table:
    # A CSV file cannot tell empty text from none.
    arrays = [arrow(c).fill_null("") if isinstance(c, pd.Series) else c for c in columns]
    return pa.table({str(n): array for n, array in enumerate(arrays)})


def _sorted(key: Ints, *columns: pd.Series | NDArray) -> pa.Table:
    """Sorted by every column. A sort of the key alone is far quicker, and settles most rows."""
    table, order = _table(key, *columns), np.argsort(key, kind="stable")
    same = np.diff(key[order]) == 0
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        by = [(name, "ascending") for name in table.column_names]
        order[tied] = order[tied][pc.sort_indices(table.take(order[tied]), by)]
    return pa.table(
        [c if _is_blank(c) else c.take(order) for c in table.columns], schema=table.schema
    )


def _is_blank(column: pa.ChunkedArray) -> bool:
    return pa.types.is_large_string(column.type) and not pc.sum(pc.binary_length(column)).as_py()


def _blocks(column: pa.ChunkedArray) -> Iterator[memoryview | pa.Buffer]:
    """Numbers as little-endian words; text as its lengths, then its UTF-8."""
    is_text = pa.types.is_large_string(column.type)
    numbers = (pc.binary_length(column) if is_text else column).to_numpy()
    yield numbers.astype(numbers.dtype.newbyteorder("<"), copy=False).data
    for chunk in column.chunks if is_text else ():
        if len(chunk):
            ends = np.frombuffer(chunk.buffers()[1], np.int64)[chunk.offset :]
            yield chunk.buffers()[2][int(ends[0]) : int(ends[len(chunk)])]


def _places(frame: pd.DataFrame) -> Ints:
    """Each row's item by its place among the sorted ids."""
    return frame["item_id"].array.codes.astype(np.int64)


def _whole(column: pd.Series, missing: int = -1) -> Ints:
    return column.astype("Int64").to_numpy(np.int64, na_value=missing)


def _bits(column: pd.Series) -> Words:
    """Floats as their bits, with one NaN and one zero."""
    values = column.to_numpy(np.float64) + 0.0
    return np.where(np.isnan(values), np.uint64(0x7FF8 << 48), values.view(np.uint64))


def _mix(words: Words) -> Words:
    """One step of SplitMix64, spelled out so that no library's next version can change it."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
