"""L1, L2, SSIM and their gradient in one pass on the CPU. `plain_compare` is the twin.

It works on strips of rows, and skips the ends of a strip where the images are equal, as they are
on an empty background.
"""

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
    absolute,
    broadcast,
    if_above,
    kernel,
    load,
    parallel_kernel,
    store,
    subroutine,
    totals,
)

_STRIP, _RADIUS, _TAPS = 64, 5, 11
_LANE = np.arange(LANES, dtype=np.float32)


@kernel
def _filter(array: ndarray, first: int, stride: int, window: ndarray) -> Any:
    total = broadcast(0)
    for tap in range(_TAPS):
        total += load(array, first + tap * stride) * window[tap]
    return total


@kernel
def _span(x: ndarray, y: ndarray) -> tuple[int, int]:
    """The columns whose gradient a difference between these rows reaches."""
    differs = np.zeros(x.shape[1], np.bool_)
    for row in range(u64(len(x))):
        for n in range(u64(len(differs))):
            differs[n] |= x[row, n] != y[row, n]
    found = np.flatnonzero(differs)
    if not len(found):
        return 0, 0
    return max(found[0] - 2 * _RADIUS, 0), min(found[-1] + 2 * _RADIUS + 1, len(differs))


@kernel
def _copy(source: ndarray, target: ndarray) -> None:
    for n in range(u64(min(len(source), len(target)))):
        target[n] = source[n]


@kernel
def _padded(plane: ndarray, top: int, left: int, right: int, stride: int) -> ndarray:
    """A strip with what its windows reach around it, and room to overrun."""
    strip = np.zeros((_STRIP + 4 * _RADIUS + 1, stride), np.float32)
    first = max(left - _RADIUS, 0)
    for row in range(max(top - 2 * _RADIUS, 0), min(top + _STRIP + 2 * _RADIUS, len(plane))):
        target = strip[row - top + 2 * _RADIUS, first - left + _RADIUS :]
        _copy(plane[row, first : right + _RADIUS], target)
    return strip


@kernel
def _moments(x: ndarray, y: ndarray, row: int, window: ndarray, line: ndarray) -> None:
    """Filter down the columns: both means, the sum of squares, and the product."""
    stride = x.shape[1]
    for column in range(0, stride, LANES):
        mean_x = mean_y = squares = product = broadcast(0)
        for tap in range(_TAPS):
            a, b = load(x, (row + tap) * stride + column), load(y, (row + tap) * stride + column)
            wa, wb = a * window[tap], b * window[tap]
            mean_x, mean_y = mean_x + wa, mean_y + wb
            squares, product = squares + (wa * a + wb * b), product + wa * b
        for n, value in enumerate((mean_x, mean_y, squares, product)):
            store(line, n * line.shape[1] + column, value)


@kernel
def _similarity(line: ndarray, column: int, window: ndarray) -> Any:
    """SSIM, and half its derivatives by x's mean, by x's square, and by the product."""
    span = line.shape[1]
    mx, my = _filter(line, column, 1, window), _filter(line, span + column, 1, window)
    means = mx * mx + my * my
    light, light_norm = 2 * mx * my + 1e-4, 1 / (means + 1e-4)
    shape = 2 * (_filter(line, 3 * span + column, 1, window) - mx * my) + 9e-4
    shape_norm = 1 / (_filter(line, 2 * span + column, 1, window) - means + 9e-4)
    norm = light_norm * shape_norm
    value = light * shape * norm
    by_mean = my * (shape - light) * norm + mx * value * (shape_norm - light_norm)
    return value, (by_mean, 0 - value * shape_norm, light * norm)


@subroutine
def _strip(
    image: ndarray, target: ndarray, top: int, weights: ndarray, window: ndarray, out: Any
) -> None:
    """Fill rows from `top` of one plane's 1 - SSIM and gradient, and its three sums."""
    unlike, slope, sums = out
    bottom, around = (
        min(top + _STRIP, len(image)),
        slice(max(top - 2 * _RADIUS, 0), top + _STRIP + 2 * _RADIUS),
    )
    left, right = _span(image[around], target[around])
    for plane in (unlike, slope):
        plane[top:bottom, :left], plane[top:bottom, right:] = 0, 0
    width, stride = right - left, (right - left + 2 * _RADIUS + LANES - 1) // LANES * LANES
    x, y = _padded(image, top, left, right, stride), _padded(target, top, left, right, stride)
    line, done = np.zeros((4, stride + LANES), np.float32), np.empty(stride, np.float32)
    partials = np.zeros((3, _STRIP + 2 * _RADIUS, stride + LANES), np.float32)
    span, size = stride + LANES, partials[0].size
    absolutes = squares = unlikeness = broadcast(0)
    for row in range(max(top - _RADIUS, 0), min(bottom + _RADIUS, len(image)) if width else 0):
        local = row - top + _RADIUS
        _moments(x, y, local, window, line)
        for column in range(0, width, LANES):
            value, derivatives = _similarity(line, column, window)
            store(done, column, 1 - value)
            for n in range(3):
                store(partials, n * size + local * span + column + _RADIUS, derivatives[n])
            if top <= row < bottom:
                unlikeness += if_above(width - column, load(_LANE, 0), 1 - value, 0)
        if top <= row < bottom:
            _copy(done, unlike[row, left:right])
        # Windows outside the image do not exist. Those beside the span see equal images, where
        # the three terms of the gradient cancel.
        partials[:, local, _RADIUS + width :] = 0
    for row in range(bottom - top if width else 0):
        for n in range(3):
            for column in range(0, stride, LANES):
                down = _filter(partials, n * size + row * span + column, span, window)
                store(line, n * span + column, down)
        for column in range(0, width, LANES):
            at = (row + 2 * _RADIUS) * stride + column + _RADIUS
            a, b = load(x, at), load(y, at)
            error = if_above(width - column, load(_LANE, 0), a - b, 0)
            absolutes, squares = absolutes + absolute(error), squares + error * error
            total = _filter(line, column, 1, window) + _filter(line, span + column, 1, window) * a
            total += _filter(line, 2 * span + column, 1, window) * b
            sign = if_above(error, 0, 1, if_above(0, error, -1, 0))
            store(done, column, weights[0] * sign + 2 * (weights[1] * error - weights[2] * total))
        _copy(done, slope[top + row, left:right])
    store(sums, 0, totals(absolutes, squares, unlikeness))


@parallel_kernel
def _compare(images: Any, weights: ndarray, window: ndarray, maps: Any, sums: ndarray) -> None:
    for job in prange(len(sums)):
        strip, plane = divmod(np.int64(job), len(images[0]))
        out = maps[0][plane], maps[1][plane], sums[job]
        _strip(images[0][plane], images[1][plane], strip * _STRIP, weights, window, out)


class Compare(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, image: Tensor, target: Tensor, weights: tuple[float, ...], window: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        use_torch_threads()
        shares = torch.tensor(weights, dtype=torch.float32) / image.numel()
        unlike, ctx.slope = torch.empty(image.shape), torch.empty(image.shape)
        sums = torch.empty(len(image) * -(-image.shape[1] // _STRIP), LANES)
        images, maps = (as_array(image), as_array(target)), (unlike.numpy(), ctx.slope.numpy())
        _compare(images, shares.numpy(), window.numpy(), maps, sums.numpy())
        parts = sums.sum(0)[:3]
        mean_square = parts[1] / image.numel()
        ctx.mark_non_differentiable(mean_square, unlike)
        ctx.set_materialize_grads(False)
        return parts @ shares, mean_square, unlike

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        return ctx.slope if upstream[0] == 1 else ctx.slope * upstream[0], None, None, None
