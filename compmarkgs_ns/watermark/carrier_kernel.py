"""The decoder's pooled products on the CPU, with the carriers made as they are used.

The decoder spends most of its time here. `network.plain_products` is the twin.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor, nn

from compmarkgs_ns.render.cpu import as_array, use_torch_threads
from compmarkgs_ns.render.panels import WIDTH, multiply, pack, panel, starts, unpack
from compmarkgs_ns.render.simd import LANES, floor, kernel, load, parallel_kernel, store, subroutine

# sin(2 pi t) / t as a polynomial in t squared, to 1e-5 for t from -1/2 to 1/2.
_SINE = (6.2830538, -41.331105, 81.365196, -74.469133, 32.765213)


@kernel
def _carriers(waves: ndarray, context: ndarray, start: int, rows: ndarray, out: ndarray) -> None:
    pack(context, start, rows[1:])
    multiply(waves, rows, -np.inf, out)
    for at in range(0, len(waves) * WIDTH, LANES):
        turns = load(out, at) - floor(load(out, at) + 0.5)
        x = turns * turns
        series = _SINE[0] + x * (_SINE[1] + x * (_SINE[2] + x * (_SINE[3] + x * _SINE[4])))
        store(out, at, turns * series)


@subroutine
def _products_share(
    waves: ndarray, context: ndarray, residual: ndarray, sums: ndarray, share: int
) -> None:
    rows, carriers, chroma = panel(waves.shape[1]), panel(len(waves)), panel(2)
    rows[0] = 1
    for start in starts(context.shape[1], share, len(sums)):
        _carriers(waves, context, start, rows, carriers)
        pack(residual, start, chroma)
        for carrier in range(len(waves)):
            at = (share * len(waves) + carrier) * 2 * LANES
            blue, red = load(sums, at), load(sums, at + LANES)
            for n in range(0, WIDTH, LANES):
                wave = load(carriers, carrier * WIDTH + n)
                blue, red = blue + wave * load(chroma, n), red + wave * load(chroma, WIDTH + n)
            store(sums, at, blue)
            store(sums, at + LANES, red)


@parallel_kernel
def _products(waves: ndarray, context: ndarray, residual: ndarray, sums: ndarray) -> None:
    for share in prange(len(sums)):
        _products_share(waves, context, residual, sums, np.int64(share))


@subroutine
def _mixtures_share(
    waves: ndarray, context: ndarray, mix: ndarray, out: ndarray, share: int, shares: int
) -> None:
    rows, carriers, mixed = panel(waves.shape[1]), panel(len(waves)), panel(len(mix))
    rows[0] = 1
    for start in starts(context.shape[1], share, shares):
        _carriers(waves, context, start, rows, carriers)
        multiply(mix, carriers, -np.inf, mixed)
        unpack(mixed, start, out)


@parallel_kernel
def _mixtures(waves: ndarray, context: ndarray, mix: ndarray, out: ndarray, shares: int) -> None:
    for share in prange(shares):
        _mixtures_share(waves, context, mix, out, np.int64(share), shares)


class Products(torch.autograd.Function):
    """Only the residual gets a gradient."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, context: Tensor, waves: nn.Linear) -> Tensor:
        in_turns = torch.cat([waves.bias[:, None], waves.weight], 1) / math.tau
        ctx.arrays = as_array(in_turns), as_array(context)
        sums = torch.zeros(use_torch_threads(), len(in_turns), 2, LANES)
        _products(*ctx.arrays, as_array(residual), sums.numpy())
        return sums.sum((0, 3)).T

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        d_residual = torch.empty(2, ctx.arrays[1].shape[1])
        _mixtures(*ctx.arrays, as_array(upstream[0]), d_residual.numpy(), use_torch_threads())
        return d_residual, None, None
