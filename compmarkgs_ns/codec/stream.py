"""Range coding of integer arrays, with one interface for both directions.

Each method takes the values when encoding and None when decoding, and returns the values. So the
code that walks a scene is written once, and the two directions cannot drift apart.
"""

from functools import cache

import constriction
import numpy as np
from numpy import ndarray

from compmarkgs_ns.codec import tables

_MODELS = constriction.stream.model
_HALF_WORD = _MODELS.Uniform(1 << 16)


def categorical(counts: ndarray) -> object:
    return _MODELS.Categorical(counts.astype(np.float64), perfect=False)


@cache
def _table(index: int) -> tuple[object, int]:
    counts = tables.frequencies(index)
    return categorical(counts), len(counts) // 2 - 1


class Stream:
    """An encoder, or a decoder of `data`."""

    def __init__(self, data: bytes | None = None) -> None:
        queue = constriction.stream.queue
        words = None if data is None else np.frombuffer(data, "<u4").astype(np.uint32)
        self._coder = queue.RangeEncoder() if words is None else queue.RangeDecoder(words)

    def to_bytes(self) -> bytes:
        return self._coder.get_compressed().astype("<u4").tobytes()

    def code(self, model: object, count: int, values: ndarray | None) -> ndarray:
        if values is None:
            return self._coder.decode(model, count)
        self._coder.encode(np.ascontiguousarray(values, np.int32), model)
        return values

    def code_residuals(self, table_of: ndarray, values: ndarray | None) -> ndarray:
        """int32 values, each under its own table. They go table by table, then the escapes."""
        order = np.argsort(table_of.astype(np.uint16), kind="stable")
        counts = np.bincount(table_of)
        used = np.flatnonzero(counts).tolist()
        radius = np.repeat(np.array([_table(index)[1] for index in used], np.int64), counts[used])
        ordered = None if values is None else values[order].astype(np.int64)
        known = (
            None
            if ordered is None
            else np.where(abs(ordered) > radius, radius + 1, ordered) + radius
        )
        found, start = np.empty(len(order), np.int64), 0
        for index, count in zip(used, counts[used].tolist(), strict=True):
            part = slice(start, start := start + count)
            found[part] = self.code(_table(index)[0], count, None if known is None else known[part])
        found -= radius
        escaped = np.flatnonzero(found > radius)
        if len(escaped):
            raw = None if ordered is None else ordered[escaped].astype("<i4").view("<u2")
            found[escaped] = self.code(_HALF_WORD, 2 * len(escaped), raw).astype("<u2").view("<i4")
        result = np.empty_like(found)
        result[order] = found
        return result
