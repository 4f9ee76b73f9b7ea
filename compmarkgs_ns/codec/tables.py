"""The frozen probability tables, and the distribution behind them.

It is Student's t with four degrees of freedom: a mixture of Gaussians of every width, whose
distribution function needs only + - * / and a square root. IEEE 754 fixes the results of those,
so every machine builds the same integers.
"""

from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

SCALES, SMALLEST_SCALE, SCALE_RATIO = 56, 0.04, 1.17
FRACTIONS = 8
"""A mean is known to an eighth of a step, or to half of one from WIDE_SCALE on."""
WIDE_SCALE = 20
Array = TypeVar("Array", np.ndarray, Tensor)


def _upper_tail(t: Array, root: Array) -> Array:
    """P(T > t), given sqrt(4 + t*t)."""
    gap = 1 - t / root
    return gap * gap * (3 - gap) / 4


def scale_of(index: Tensor) -> Tensor:
    return SMALLEST_SCALE * (index * np.log(SCALE_RATIO)).exp()


def estimated_bits(residual: Tensor, scale_index: Tensor) -> Tensor:
    """Differentiable code lengths for symbols that lie `residual` from their predicted mean."""
    held = scale_index + (scale_index.clamp(0, SCALES - 1) - scale_index).detach()
    sharpness, distance = 1 / scale_of(held), residual.abs()
    near, far = (distance - 0.5) * sharpness, (distance + 0.5) * sharpness
    mass = _upper_tail(near, (4 + near * near).sqrt()) - _upper_tail(far, (4 + far * far).sqrt())
    # The second term stops a scale from running away past the end of its range.
    return 0.01 * (scale_index - held.detach()).square() - torch.log2(mass.clamp_min(0) + 1e-9)


@cache
def frequencies(table: int) -> np.ndarray:
    """Counts for residuals -R to R, then the escape. `table` is scale * FRACTIONS + fraction."""
    index, fraction = divmod(table, FRACTIONS)
    scale = SMALLEST_SCALE
    for _ in range(index):
        scale *= SCALE_RATIO
    radius = int(12 * scale) + 6
    t = (np.arange(-radius, radius + 2) - 0.5 - fraction / FRACTIONS) / scale
    above = _upper_tail(t, np.sqrt(4 + t * t))
    mass = np.append(above[:-1] - above[1:], 1 - above[0] + above[-1])
    return np.floor(mass * (1 << 20)).astype(np.int64) + 1
