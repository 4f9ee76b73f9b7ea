"""Matrix products on panels: a few rows of WIDTH columns, small enough to stay in cache."""

from typing import Any

import numpy as np
from numba import uint64 as u64
from numpy import ndarray

from compmarkgs_ns.render.simd import (
    LANES,
    broadcast,
    kernel,
    load,
    maximum,
    scratch,
    store,
    subroutine,
    totals,
)

WIDTH = 12 * LANES


@kernel
def panel(rows: int) -> ndarray:
    """With spare rows, since the products take four at a time."""
    return scratch((rows + 4) * WIDTH).reshape(-1, WIDTH)


@kernel
def starts(count: int, share: int, shares: int) -> range:
    """Where one thread's panels start. Threads take turns, so that they have as much to skip."""
    return range(share * WIDTH, count, shares * WIDTH)


@subroutine
def pack(source: ndarray, start: int, packed: ndarray) -> None:
    """Copy columns from `start` on into a panel. Zeros fill the last one."""
    count = source.shape[1]
    for row in range(len(source)):
        if start + WIDTH <= count:
            for n in range(0, WIDTH, LANES):
                store(packed, row * WIDTH + n, load(source, row * count + start + n))
        else:
            for n in range(WIDTH):
                packed[row, n] = source[row, start + n] if start + n < count else 0


@subroutine
def unpack(packed: ndarray, start: int, target: ndarray) -> None:
    count = target.shape[1]
    for row in range(len(target)):
        if start + WIDTH <= count:
            for n in range(0, WIDTH, LANES):
                store(target, row * count + start + n, load(packed, row * WIDTH + n))
        else:
            for n in range(count - start):
                target[row, start + n] = packed[row, n]


@kernel
def _quad(array: ndarray, at: int, step: int) -> Any:
    return (
        load(array, at),
        load(array, at + step),
        load(array, at + 2 * step),
        load(array, at + 3 * step),
    )


@kernel
def _add_scaled(total: Any, x: Any, k: Any) -> Any:
    return total[0] + x[0] * k, total[1] + x[1] * k, total[2] + x[2] * k, total[3] + x[3] * k


@kernel
def _store_quad(out: ndarray, at: int, values: Any, floor: float) -> None:
    store(out, at, maximum(floor, values[0]))
    store(out, at + LANES, maximum(floor, values[1]))
    store(out, at + 2 * LANES, maximum(floor, values[2]))
    store(out, at + 3 * LANES, maximum(floor, values[3]))


@subroutine
def multiply(weight: ndarray, x: ndarray, floor: float, out: ndarray) -> None:
    """out = max(weight @ x, floor), four rows by four vectors at a time to fill the registers."""
    last, zero = len(weight) - 1, broadcast(0)
    for column in range(0, WIDTH, 4 * LANES):
        for first in range(0, len(weight), 4):
            r0, r1, r2, r3 = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            a = b = c = d = (zero, zero, zero, zero)
            for i in range(u64(weight.shape[1])):
                v = _quad(x, np.int64(i) * WIDTH + column, LANES)
                a, b = _add_scaled(a, v, weight[u64(r0), i]), _add_scaled(b, v, weight[u64(r1), i])
                c, d = _add_scaled(c, v, weight[u64(r2), i]), _add_scaled(d, v, weight[u64(r3), i])
            _store_quad(out, r0 * WIDTH + column, a, floor)
            _store_quad(out, r1 * WIDTH + column, b, floor)
            _store_quad(out, r2 * WIDTH + column, c, floor)
            _store_quad(out, r3 * WIDTH + column, d, floor)


@subroutine
def correlate(a: ndarray, b: ndarray, sums: ndarray) -> None:
    """Add a @ b.T to `sums`, which holds it in 4x4 tiles."""
    zero = broadcast(0)
    for i in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            p = q = r = s = (zero, zero, zero, zero)
            for n in range(0, WIDTH, LANES):
                u, v = _quad(a, 4 * i * WIDTH + n, WIDTH), _quad(b, 4 * j * WIDTH + n, WIDTH)
                p, q = _add_scaled(p, v, u[0]), _add_scaled(q, v, u[1])
                r, s = _add_scaled(r, v, u[2]), _add_scaled(s, v, u[3])
            tile = totals(
                p[0], p[1], p[2], p[3], q[0], q[1], q[2], q[3],
                r[0], r[1], r[2], r[3], s[0], s[1], s[2], s[3],
            )  # fmt: skip
            at = (i * sums.shape[1] + j) * LANES
            store(sums, at, load(sums, at) + tile)
