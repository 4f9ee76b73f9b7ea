"""Putting an object back on the background that it was marked on.

Against another colour, every outline is a strong and misleading edge to the decoder.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.imaging import blur

_SAME = 0.02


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
