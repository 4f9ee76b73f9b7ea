"""CPU kernels behind `columns`. BLAS is slower on matrices this wide and shallow."""

from typing import Any

import numpy as np
import torch
from numba import prange
from numba import uint64 as u64
from numpy import ndarray
from torch import Tensor

from compmarkgs_ns.render.cpu import as_array, use_torch_threads
from compmarkgs_ns.render.simd import (
    LANES,
    broadcast,
    kernel,
    load,
    maximum,
    parallel_kernel,
    scratch,
    store,
    totals,
)

_PANEL = 4 * LANES
_CHUNK = 4 * _PANEL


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
def _pack(source: ndarray, start: int, packed: ndarray) -> None:
    """Copy a chunk of columns together, so that it stays in cache. Zeros fill the last one."""
    count = source.shape[1]
    for row in range(len(source)):
        if start + _CHUNK <= count:
            for n in range(0, _CHUNK, LANES):
                store(packed, row * _CHUNK + n, load(source, row * count + start + n))
        else:
            for n in range(_CHUNK):
                packed[row, n] = source[row, start + n] if start + n < count else 0


@kernel
def _multiply_chunk(
    weight: ndarray, bias: ndarray, x: ndarray, floor: float, out: ndarray, start: int
) -> None:
    """Four rows by four vectors at a time, which fills the registers and no more."""
    outputs, count, zero = len(out), out.shape[1], broadcast(0)
    spill = np.empty(LANES, np.float32)
    for first in range(0, outputs, 4):
        w0, w1 = weight[first], weight[min(first + 1, outputs - 1)]
        w2, w3 = weight[min(first + 2, outputs - 1)], weight[min(first + 3, outputs - 1)]
        for panel in range(0, _CHUNK, _PANEL):
            a = b = c = d = (zero, zero, zero, zero)
            for i in range(u64(len(w0))):
                v = _quad(x, np.int64(i) * _CHUNK + panel, LANES)
                a, b = _add_scaled(a, v, w0[i]), _add_scaled(b, v, w1[i])
                c, d = _add_scaled(c, v, w2[i]), _add_scaled(d, v, w3[i])
            rows = a, b, c, d
            for row in range(min(4, outputs - first)):
                for n in range(4):
                    value, at = (
                        maximum(floor, rows[row][n] + bias[first + row]),
                        start + panel + n * LANES,
                    )
                    if at + LANES <= count:
                        store(out, (first + row) * count + at, value)
                    else:
                        store(spill, 0, value)
                        for lane in range(count - at):
                            out[first + row, at + lane] = spill[lane]


@kernel
def _correlate_chunk(a: ndarray, b: ndarray, sums: ndarray) -> None:
    zero = broadcast(0)
    for i in range(0, len(a), 4):
        for j in range(0, len(b), 4):
            p = q = r = s = (zero, zero, zero, zero)
            for n in range(0, _CHUNK, LANES):
                u, v = _quad(a, i * _CHUNK + n, _CHUNK), _quad(b, j * _CHUNK + n, _CHUNK)
                p, q = _add_scaled(p, v, u[0]), _add_scaled(q, v, u[1])
                r, s = _add_scaled(r, v, u[2]), _add_scaled(s, v, u[3])
            tile = totals(
                p[0], p[1], p[2], p[3], q[0], q[1], q[2], q[3],
                r[0], r[1], r[2], r[3], s[0], s[1], s[2], s[3],
            )  # fmt: skip
            store(sums, i * len(b) + 4 * j, load(sums, i * len(b) + 4 * j) + tile)


@kernel
def _share(count: int, share: int, shares: int) -> range:
    chunks = (count + _CHUNK - 1) // _CHUNK
    return range(chunks * share // shares * _CHUNK, chunks * (share + 1) // shares * _CHUNK, _CHUNK)


@kernel
def _multiply_share(
    weight: ndarray, bias: ndarray, x: ndarray, floor: float, out: ndarray, share: int, shares: int
) -> None:
    packed = scratch(len(x) * _CHUNK).reshape(-1, _CHUNK)
    for start in _share(x.shape[1], share, shares):
        _pack(x, start, packed)
        _multiply_chunk(weight, bias, packed, floor, out, start)


@parallel_kernel
def _multiply(
    weight: ndarray, bias: ndarray, x: ndarray, floor: float, out: ndarray, shares: int
) -> None:
    for share in prange(shares):
        _multiply_share(weight, bias, x, floor, out, np.int64(share), shares)


@kernel
def _correlate_share(a: ndarray, b: ndarray, sums: ndarray, share: int, shares: int) -> None:
    packed_a = scratch(4 * sums.shape[0] * _CHUNK).reshape(-1, _CHUNK)
    packed_b = scratch(4 * sums.shape[1] * _CHUNK).reshape(-1, _CHUNK)
    packed_b[len(b)] = 1
    for start in _share(a.shape[1], share, shares):
        _pack(a, start, packed_a)
        _pack(b, start, packed_b)
        _correlate_chunk(packed_a, packed_b, sums)


@parallel_kernel
def _correlate(a: ndarray, b: ndarray, sums: ndarray) -> None:
    for share in prange(len(sums)):
        _correlate_share(a, b, sums[share], np.int64(share), len(sums))


def multiply(weight: Tensor, bias: Tensor, x: Tensor, floor: float = -np.inf) -> Tensor:
    """max(weight @ x + bias, floor)."""
    out = torch.empty(len(weight), x.shape[1])
    _multiply(
        as_array(weight), as_array(bias), as_array(x), floor, out.numpy(), use_torch_threads()
    )
    return out


def correlate(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """a @ b.T, and the sums of a's rows."""
    sums = torch.zeros(use_torch_threads(), (len(a) + 3) // 4, len(b) // 4 + 1, 4, 4)
    _correlate(as_array(a), as_array(b), sums.numpy())
    products = sums.sum(0).transpose(1, 2).flatten(2).flatten(0, 1)[: len(a)]
    return products[:, : len(b)], products[:, len(b)]


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, x: Tensor, relu: bool) -> Tensor:
        out = multiply(weight, bias, x, 0.0 if relu else -np.inf)
        ctx.save_for_backward(weight, x, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        (weight, x, out), (gradient,) = ctx.saved_tensors, upstream
        gradient = (
            gradient.contiguous()
            if out is None
            else torch.ops.aten.threshold_backward(gradient, out, 0)
        )
        d_weight, d_bias = correlate(gradient, x) if any(ctx.needs_input_grad[:2]) else (None, None)
        d_x = multiply(weight.T, torch.zeros(len(x)), gradient) if ctx.needs_input_grad[2] else None
        return d_weight, d_bias, d_x, None


@parallel_kernel
def _move(wide: ndarray, index: ndarray, narrow: ndarray, gather: bool) -> None:
    for row in prange(len(wide)):
        every, some = wide[row], narrow[row]
        if gather:
            for n in range(u64(len(index))):
                some[n] = every[u64(index[n])]
        else:
            for n in range(u64(len(index))):
                every[u64(index[n])] += some[n]


class Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wide: Tensor, index: Tensor) -> Tensor:
        use_torch_threads()
        ctx.index, ctx.count = index.contiguous().numpy(), wide.shape[1]
        narrow = torch.empty(len(wide), len(index))
        _move(as_array(wide), ctx.index, narrow.numpy(), True)
        return narrow

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        wide = torch.zeros(len(upstream[0]), ctx.count)
        _move(wide.numpy(), ctx.index, as_array(upstream[0]), False)
        return wide, None
