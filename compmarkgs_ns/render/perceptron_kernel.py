"""A two-layer network on the CPU, a panel at a time, so that its hidden layer never leaves cache.

`columns.plain_perceptron` is its twin. A panel's rows are the hidden units, a one, and the inputs.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import ndarray
from torch import Tensor

from compmarkgs_ns.render.cpu import as_array, use_torch_threads
from compmarkgs_ns.render.panels import WIDTH, correlate, multiply, pack, panel, starts, unpack
from compmarkgs_ns.render.simd import (
    LANES,
    absolute,
    bits_above,
    broadcast,
    exp2,
    if_above,
    kernel,
    load,
    maximum,
    minimum,
    parallel_kernel,
    store,
    subroutine,
)

_LOG2E = 1 / math.log(2)


@kernel
def _pack_all(sources: Any, start: int, packed: ndarray) -> None:
    for source in sources:
        pack(source, start, packed)
        packed = packed[len(source) :]


@kernel
def _unpack_all(packed: ndarray, start: int, targets: Any) -> None:
    for target in targets:
        unpack(packed, start, target)
        packed = packed[len(target) :]


@kernel
def _fill_rows(first: ndarray, inputs: Any, start: int, rows: ndarray) -> None:
    _pack_all(inputs, start, rows[len(first) + 1 :])
    multiply(first, rows[len(first) :], 0.0, rows)


@subroutine
def _forward_share(
    weights: Any, inputs: Any, outputs: Any, squashed: int, share: int, shares: int
) -> None:
    first, last = weights
    rows, out = panel(len(first) + first.shape[1]), panel(len(last))
    rows[len(first)] = 1
    for start in starts(inputs[0].shape[1], share, shares):
        _fill_rows(first, inputs, start, rows)
        multiply(last, rows, -np.inf, out)
        for at in range(0, squashed * WIDTH, LANES):
            power = minimum(100, maximum(-100, load(out, at) * -_LOG2E))
            store(out, at, 1 / (1 + exp2(power)) + 0 * power)  # the last term passes NaN on
        _unpack_all(out, start, outputs)


@parallel_kernel
def _forward(weights: Any, inputs: Any, outputs: Any, squashed: int, shares: int) -> None:
    for share in prange(shares):
        _forward_share(weights, inputs, outputs, squashed, np.int64(share), shares)


@subroutine
def _backward_share(
    weights: Any, inputs: Any, squashed: Any, upstream: Any, d_inputs: Any, sums: Any, share: int
) -> None:
    first, back_from_outputs, back_from_rows = weights
    hidden = len(first)
    rows, d_rows = panel(hidden + first.shape[1]), panel(hidden + first.shape[1])
    out, d_out = panel(len(squashed)), panel(back_from_outputs.shape[1])
    d_given, nothing = panel(first.shape[1]), panel(first.shape[1])
    rows[hidden] = 1
    for start in starts(inputs[0].shape[1], share, len(sums[0])):
        _pack_all(upstream, start, d_out)
        size = broadcast(0)
        for at in range(0, d_out.size, LANES):
            size = maximum(absolute(load(d_out, at)), size)
        if not bits_above(size, 0):  # anchors that are hidden lie together, in Morton order
            _unpack_all(nothing, start, d_inputs)
            continue
        _fill_rows(first, inputs, start, rows)
        pack(squashed, start, out)
        for at in range(0, len(squashed) * WIDTH, LANES):
            store(d_out, at, load(d_out, at) * load(out, at) * (1 - load(out, at)))
        multiply(back_from_outputs, d_out, -np.inf, d_rows)
        for at in range(0, hidden * WIDTH, LANES):
            store(d_rows, at, if_above(load(rows, at), 0, load(d_rows, at), 0))
        correlate(d_rows, rows[hidden:], sums[0][share])
        correlate(d_out, rows, sums[1][share])
        multiply(back_from_rows, d_rows, -np.inf, d_given)
        _unpack_all(d_given, start, d_inputs)


@parallel_kernel
def _backward(
    weights: Any, inputs: Any, squashed: Any, upstream: Any, d_inputs: Any, sums: Any
) -> None:
    for share in prange(len(sums[0])):
        _backward_share(weights, inputs, squashed, upstream, d_inputs, sums, np.int64(share))


def _arrays(tensors: Any, count: int) -> tuple[ndarray, ...]:
    """Padded with arrays of no rows, so that one compiled kernel serves every network."""
    return (*map(as_array, tensors), *[np.empty((0, 0), np.float32)] * (count - len(tensors)))


class Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, first: Tensor, last: Tensor, sizes: list[int], squashed: bool, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        outputs = tuple(torch.empty(size, inputs[0].shape[1]) for size in sizes)
        arrays = _arrays((first, last), 2), _arrays(inputs, 2), _arrays(outputs, 3)
        _forward(*arrays, sizes[0] * squashed, use_torch_threads())
        ctx.save_for_backward(first, last, outputs[0] if squashed else torch.empty(0, 0), *inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        first, last, squashed, *inputs = ctx.saved_tensors
        threads, needed = use_torch_threads(), ctx.needs_input_grad
        wanted = inputs if needed[-1] else inputs[: needed[4]]
        d_inputs = [torch.empty(given.shape) for given in wanted]
        direct = torch.eye(first.shape[1], last.shape[1] - len(first))
        to_inputs = torch.cat([first.T, direct], 1)[1 : 1 + sum(map(len, wanted))]
        tiles = [
            torch.zeros(threads, -(-len(weight) // 4) * need, -(-weight.shape[1] // 4), 4, 4)
            for weight, need in zip((first, last), needed, strict=False)
        ]
        _backward(
            _arrays((first, last.T, to_inputs), 3),
            _arrays(inputs, 2),
            as_array(squashed),
            _arrays(upstream, 3),
            _arrays(d_inputs, 2),
            _arrays(tiles, 2),
        )
        d_weights = (
            tiled.sum(0).transpose(1, 2).flatten(2).flatten(0, 1)[: len(weight), : weight.shape[1]]
            if len(tiled[0])
            else None
            for tiled, weight in zip(tiles, (first, last), strict=True)
        )
        return *d_weights, None, None, *d_inputs, *[None] * (len(inputs) - len(wanted))
