"""SSIM and its gradient in one pass on the CPU. `similarity.plain_ssim` is its slow twin."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from numpy import ndarray
from torch import Tensor

from compmarkgs_ns.render.cpu import as_array, use_torch_threads
from compmarkgs_ns.render.simd import LANES, broadcast, kernel, load, parallel_kernel, store

_STRIP, _RADIUS, _TAPS = 50, 5, 11


@kernel
def _filter(array: ndarray, first: int, stride: int, window: ndarray) -> Any:
    total = broadcast(0)
    for tap in range(_TAPS):
        total += load(array, first + tap * stride) * window[tap]
    return total


@kernel
def _strip(
    x: ndarray, y: ndarray, top: int, width: int, window: ndarray, score: ndarray, slope: ndarray
) -> None:
    """Rows from `top` of one plane. Inputs have _RADIUS zeros all round, and room to overrun."""
    height, stride = len(score), x.shape[1]
    bottom = min(top + _STRIP, height)
    line = np.zeros((4, stride + LANES), np.float32)
    partials = np.zeros((3, _STRIP + 2 * _RADIUS, stride + LANES), np.float32)
    span, plane = stride + LANES, partials[0].size
    for row in range(max(top - _RADIUS, 0), min(bottom + _RADIUS, height)):
        for column in range(0, stride, LANES):
            mean_x = mean_y = squares = product = broadcast(0)
            for tap in range(_TAPS):
                a, b = (
                    load(x, (row + tap) * stride + column),
                    load(y, (row + tap) * stride + column),
                )
                wa, wb = a * window[tap], b * window[tap]
                mean_x, mean_y = mean_x + wa, mean_y + wb
                squares, product = squares + (wa * a + wb * b), product + wa * b
            for n, value in enumerate((mean_x, mean_y, squares, product)):
                store(line, n * span + column, value)
        local = row - top + _RADIUS
        for column in range(0, width, LANES):
            mx, my = _filter(line, column, 1, window), _filter(line, span + column, 1, window)
            means = mx * mx + my * my
            light, light_norm = 2 * mx * my + 1e-4, 1 / (means + 1e-4)
            shape = 2 * (_filter(line, 3 * span + column, 1, window) - mx * my) + 9e-4
            shape_norm = 1 / (_filter(line, 2 * span + column, 1, window) - means + 9e-4)
            norm = light_norm * shape_norm
            value = light * shape * norm
            if top <= row < bottom:
                store(score, row * stride + column, value)
            at = local * span + column + _RADIUS
            store(
                partials, at, my * (shape - light) * norm + mx * value * (shape_norm - light_norm)
            )
            store(partials, plane + at, 0 - value * shape_norm)
            store(partials, 2 * plane + at, light * norm)
        partials[:, local, _RADIUS + width :] = 0
    for row in range(top, bottom):
        for n in range(3):
            for column in range(0, stride, LANES):
                down = _filter(partials, n * plane + (row - top) * span + column, span, window)
                store(line, n * span + column, down)
        for column in range(0, width, LANES):
            at = (row + _RADIUS) * stride + column + _RADIUS
            total = _filter(line, column, 1, window)
            total += _filter(line, span + column, 1, window) * load(x, at)
            total += _filter(line, 2 * span + column, 1, window) * load(y, at)
            store(slope, row * stride + column, 2 * total)


@parallel_kernel
def _ssim(
    x: ndarray, y: ndarray, width: int, window: ndarray, score: ndarray, slope: ndarray
) -> None:
    strips = (score.shape[1] + _STRIP - 1) // _STRIP
    for job in prange(len(x) * strips):
        strip, plane = divmod(np.int64(job), len(x))
        _strip(x[plane], y[plane], strip * _STRIP, width, window, score[plane], slope[plane])


class FusedSsim(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, target: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        use_torch_threads()
        channels, height, width = image.shape
        stride = -(-(width + 2 * _RADIUS) // LANES) * LANES
        margins = _RADIUS, stride - width - _RADIUS, _RADIUS, _RADIUS
        x, y = (as_array(F.pad(planes, margins)) for planes in (image, target))
        score, slope = torch.empty(2, channels, height, stride)
        _ssim(x, y, width, window.numpy(), score.numpy(), slope.numpy())
        score, ctx.slope = score[..., :width], slope[..., :width]
        ctx.mark_non_differentiable(score)
        ctx.set_materialize_grads(False)
        return score.mean(), score

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        return ctx.slope * (upstream[0] / ctx.slope.numel()), None, None
