"""SSIM as 3D Gaussian splatting has it: an 11-tap Gaussian window, with zeros outside the image."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


@lru_cache
def _window(device: torch.device) -> Tensor:
    return torch.softmax(-(torch.arange(-5.0, 6, device=device) ** 2) / (2 * 1.5**2), 0)


def plain_ssim(image: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    planes = torch.cat([image, target, image * image + target * target, image * target])
    window = _window(image.device).to(image.dtype).expand(len(planes), 1, 1, -1)
    planes = F.conv2d(planes, window, padding=(0, 5), groups=len(planes))
    x, y, squares, product = F.conv2d(planes, window.mT, padding=(5, 0), groups=len(planes)).chunk(
        4
    )
    means = x * x + y * y
    score = (2 * x * y + 1e-4) * (2 * (product - x * y) + 9e-4)
    score = score / ((means + 1e-4) * (squares - means + 9e-4))
    return score.mean(), score.detach()


def ssim(image: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, with a gradient for `image`, and the (C, H, W) map, without."""
    if image.is_cuda:
        return plain_ssim(image, target)
    from compmarkgs_ns.training.ssim_kernel import FusedSsim  # keeps Numba off the CUDA path

    mean, score = FusedSsim.apply(image, target, _window(image.device))
    return mean, score
