"""Differentiable image filters. Images are (..., channels, height, width), from 0 to 1."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

_YCBCR = torch.tensor(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)


@lru_cache
def _colour_matrix(inverse: bool, device: torch.device) -> Tensor:
    return (_YCBCR.inverse() if inverse else _YCBCR).to(device)


def to_ycbcr(rgb: Tensor) -> Tensor:
    """JPEG's luma and chroma, with chroma centred on zero."""
    return (_colour_matrix(False, rgb.device) @ rgb.flatten(-2)).view(rgb.shape)


def to_rgb(ycbcr: Tensor) -> Tensor:
    return (_colour_matrix(True, ycbcr.device) @ ycbcr.flatten(-2)).view(ycbcr.shape)


@lru_cache(maxsize=256)
def _gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    at = torch.arange(size, device=device)
    distance = (at[:, None] - at).abs() / sigma
    weights = torch.exp(-0.5 * distance.clamp_max(5) ** 2) * (distance < 4)
    return weights / weights.sum(1, keepdim=True)


def blur(image: Tensor, sigma: float) -> Tensor:
    """Gaussian blur, renormalised at the borders.

    Below a megapixel, two matrix products beat torch's depthwise convolution.
    """
    rows, columns = (_gaussian_matrix(n, sigma, image.device) for n in image.shape[-2:])
    return rows @ (image @ columns.T)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Antialiased bilinear resampling of one (C, H, W) image."""
    if image.shape[-2:] == (height, width):
        return image
    return F.interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]


def haar_ll(image: Tensor) -> Tensor:
    """The LL band of `haar_dwt`, without the cost of the other three."""
    return 2 * F.avg_pool2d(image, 2, ceil_mode=True)


def haar_dwt(image: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """One level of the Haar transform, laid out and signed as `pywt.dwt2` has it."""
    even = F.pad(image, (0, image.shape[-1] % 2, 0, image.shape[-2] % 2), mode="replicate")
    a, b, c, d = (even[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
    return haar_ll(image), ((a + b - c - d) / 2, (a - b + c - d) / 2, (a - b - c + d) / 2)


def to_bytes(image: Tensor) -> Tensor:
    return (image.detach().clamp(0, 1) * 255).round().byte()


def psnr(image: Tensor, target: Tensor) -> Tensor:
    return -10 * torch.log10(F.mse_loss(image, target))
