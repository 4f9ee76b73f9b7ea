"""Undoing what surrounds a scene: a viewer's borders, or another background.

The line where the scene meets either is a strong and misleading edge to the decoder.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.imaging import blur

_SAME = 0.02


def _busy_span(image: Tensor) -> slice:
    """The rows that hold the scene. Bars, and the odd line of text on them, are nearly flat."""
    busy = (image.diff(dim=2).abs().amax(0) > 1.5 / 255).float().mean(1).cpu().numpy()
    starts, ends = (
        np.flatnonzero(np.diff(busy > 0.03, prepend=False, append=False)).reshape(-1, 2).T
    )
    lengths = ends - starts
    if lengths.max(initial=0) < 32:
        return slice(None)
    start, end = starts[4 * lengths >= lengths.max()][0], ends[4 * lengths >= lengths.max()][-1]
    # A frame's edge runs straight across the scene: cut it away. An object keeps some room.
    edges = (image.diff(dim=1).abs().amax(0) > 6 / 255).sum(1).cpu().numpy()
    width = int((image[:, start:end].diff(dim=1).abs().amax(0) > 1.5 / 255).any(0).sum())
    straight = (edges[max(row - 6, 0) : row + 6].max() > 0.6 * width for row in (start, end))
    before, after = (-3 if found else (end - start) // 5 for found in straight)
    return slice(max(start - before, 0) if start else 0, end + after if end < len(busy) else None)


def without_borders(image: Tensor) -> Tensor:
    for _ in range(4):  # rows, columns, and both again
        image = image[:, _busy_span(image)].mT
    return image.contiguous()


def repainted(image: Tensor, background: Tensor) -> Tensor:
    """A (3, H, W) image with the usual colour of its rim replaced by `background`."""
    rim = torch.cat([image[:, 0], image[:, -1], image[:, :, 0], image[:, :, -1]], 1)
    colour = rim.median(1).values[:, None, None]
    offset = image - colour
    empty = (offset.abs().amax(0, keepdim=True) < _SAME).float()
    solid = 1 - F.max_pool2d(empty, 3, 1, 1)
    # A pixel on an outline mixes the background with the colour of the solid pixels nearby.
    known = torch.cat([offset * solid, solid])
    nearby = blur(known, 1.0) + 0.01 * blur(known, 4.0)
    inside = nearby[:3] / (nearby[3:] + 1e-9)
    cover = (offset * inside).sum(0) / (inside.square().sum(0) + 1e-4)
    alpha = torch.maximum(solid, cover.clamp(0, 1) * (1 - empty))
    return (image + (1 - alpha) * (background.to(image.device)[:, None, None] - colour)).clamp(0, 1)
