"""How far a render is from its photo.

SSIM is as 3D Gaussian splatting has it: an 11-tap Gaussian window, with zeros outside the image.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Weights = tuple[float, float, float]
"""Of the absolute error, the squared error, and 1 - SSIM."""


class Difference(NamedTuple):
    loss: Tensor
    """The weighted mean. It alone has a gradient, and only for the image."""
    mean_square: Tensor
    dissimilarity: Tensor
    """(C, H, W) 1 - SSIM."""


@lru_cache
def _window(device: torch.device) -> Tensor:
    return torch.softmax(-(torch.arange(-5.0, 6, device=device) ** 2) / (2 * 1.5**2), 0)


def plain_compare(image: Tensor, target: Tensor, weights: Weights) -> Difference:
    planes = torch.cat([image, target, image * image + target * target, image * target])
    window = _window(image.device).to(image.dtype).expand(len(planes), 1, 1, -1)
    planes = F.conv2d(planes, window, padding=(0, 5), groups=len(planes))
    planes = F.conv2d(planes, window.mT, padding=(5, 0), groups=len(planes))
    x, y, squares, product = planes.chunk(4)
    means = x * x + y * y
    score = (2 * x * y + 1e-4) * (2 * (product - x * y) + 9e-4)
    unlike = 1 - score / ((means + 1e-4) * (squares - means + 9e-4))
    parts = F.l1_loss(image, target), F.mse_loss(image, target), unlike.mean()
    loss = weights[0] * parts[0] + weights[1] * parts[1] + weights[2] * parts[2]
    return Difference(loss, parts[1].detach(), unlike.detach())


def compare(image: Tensor, target: Tensor, weights: Weights) -> Difference:
    if not image.is_cpu:
        return plain_compare(image, target, weights)
    from compmarkgs_ns.training.similarity_kernel import Compare  # keeps Numba off the CUDA path

    return Difference(*Compare.apply(image, target, weights, _window(image.device)))
