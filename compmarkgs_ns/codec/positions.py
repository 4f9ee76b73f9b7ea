"""Anchor positions, coded as an octree: one byte of occupied children for each node."""

import numpy as np
from numpy import ndarray

from compmarkgs_ns.codec.stream import Stream, categorical
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.scene.trainable import GRID_BITS

_CHILDREN = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.int64)
_WAYS = np.array([1, 8, 28, 56, 70, 56, 28, 8, 1])
_RUN = 512


def code_positions(stream: Stream, count: int, codes: ndarray | None) -> ndarray:
    """`count` distinct Morton codes, ascending."""
    nodes, seen = np.zeros(min(count, 1), np.int64), np.ones(9, np.int64)
    for shift in range(3 * (GRID_BITS - 1), -1, -3) if count else ():
        known = None
        if codes is not None:
            first = np.searchsorted(codes, nodes << (shift + 3))
            known = np.bitwise_or.reduceat(1 << (codes >> shift & 7), first)
        occupied = np.empty(len(nodes), np.uint8)
        for start in range(0, len(nodes), _RUN):
            # Bytes with as many children are equally likely, as recent nodes make that number.
            model = categorical((1 + 280 * seen // _WAYS)[_CHILDREN[1:]])
            run = occupied[start : start + _RUN]
            run[:] = 1 + stream.code(
                model, len(run), None if known is None else known[start : start + _RUN] - 1
            )
            seen = 1 + seen // 4 + np.bincount(_CHILDREN[run], minlength=9)
        if _CHILDREN[occupied].sum() > count:
            break
        node, child = np.nonzero(np.unpackbits(occupied[:, None], axis=1, bitorder="little"))
        nodes = nodes[node] << 3 | child
    else:
        if len(nodes) == count:
            return nodes
    raise InputError("its header and its positions disagree on the number of anchors")
