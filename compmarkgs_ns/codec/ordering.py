"""The order in which anchors are coded, and whom each is predicted from. Integers throughout."""

from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from compmarkgs_ns.scene.trainable import GRID_BITS

STRIDES = (16, 4, 2, 1)
"""Coarse to fine: a level holds every n-th anchor on the Morton curve that no earlier one has."""
_SHIFT_MASKS = (
    (32, 0x001F00000000FFFF),
    (16, 0x001F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)


def morton_codes(cells: ndarray) -> ndarray:
    """Interleave the bits of (3, N) non-negative cells, x lowest."""
    spread = cells.astype(np.int64)
    for shift, mask in _SHIFT_MASKS:
        spread = (spread | spread << shift) & mask
    return spread[0] | spread[1] << 1 | spread[2] << 2


def corner(cells: Tensor) -> Tensor:
    """(3, 1): what to subtract from cells so that none is negative."""
    return cells.amin(1, keepdim=True) if cells.shape[1] else cells.new_zeros(3, 1)


def morton_order(cells: Tensor) -> Tensor:
    codes = morton_codes((cells - corner(cells)).cpu().numpy())
    return torch.from_numpy(codes.argsort(kind="stable")).to(cells.device)


def morton_cells(codes: ndarray) -> ndarray:
    packed = codes >> np.arange(3)[:, None]
    for shift, mask in reversed(_SHIFT_MASKS):
        packed &= mask
        packed |= packed >> shift
    return packed & (1 << GRID_BITS) - 1


def levels(count: int) -> list[ndarray]:
    everyone = np.arange(count)
    finer = [everyone[::s][everyone[::s] % c != 0] for c, s in pairwise(STRIDES)]
    return [everyone[:: STRIDES[0]], *finer]


def parents(cells: ndarray) -> ndarray:
    """(2, N): of the six nearest coarser anchors on the curve, the two nearest in space.

    `cells` are in Morton order. The coarsest level has none, which is written as N.
    """
    count, cells = cells.shape[1], cells.astype(np.int64)
    found = np.full((2, count), count)
    for members, stride in zip(levels(count)[1:], STRIDES, strict=False):
        around = (
            np.clip(members // stride + np.arange(-2, 4)[:, None], 0, (count - 1) // stride)
            * stride
        )
        distance = sum((axis[around] - axis[members]) ** 2 for axis in cells)
        ranked = np.sort(distance * 8 + np.arange(6)[:, None], axis=0)[:2] & 7
        found[:, members] = np.take_along_axis(around, ranked, 0)
    return found
