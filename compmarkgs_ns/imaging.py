"""Differentiable image filters. Images are (..., channels, height, width), from 0 to 1."""

import math
from functools import lru_cache
from typing import Any

import cv2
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


@lru_cache
def _gaussian(sigma: float) -> Tensor:
    radius = math.ceil(3 * sigma)
    return torch.softmax(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2, 0)


@lru_cache(maxsize=256)
def _gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    taps = _gaussian(sigma)
    source = (torch.arange(size)[:, None] + torch.arange(len(taps)) - len(taps) // 2) % (2 * size)
    mirrored = torch.minimum(source, 2 * size - 1 - source)
    matrix = torch.zeros(size, size).scatter_add_(1, mirrored, taps.expand(size, -1))
    return matrix.to(device, non_blocking=True)


def matrix_blur(image: Tensor, sigma: float) -> Tensor:
    rows, columns = (_gaussian_matrix(n, sigma, image.device) for n in image.shape[-2:])
    return rows @ (image @ columns)


class _Blur(torch.autograd.Function):
    """OpenCV's filter, far faster on a CPU. With mirrored borders it is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, sigma: float) -> Tensor:
        ctx.sigma, taps, out = sigma, _gaussian(sigma).numpy(), torch.empty(image.shape)
        planes = image.detach().reshape(-1, *image.shape[-2:]).contiguous().numpy()
        for plane, target in zip(planes, out.view(planes.shape).numpy(), strict=True):
            cv2.sepFilter2D(plane, -1, taps, taps, target, borderType=cv2.BORDER_REFLECT)
        return out

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        return _Blur.apply(upstream[0], ctx.sigma), None


def blur(image: Tensor, sigma: float) -> Tensor:
    """Gaussian blur, with mirrored borders."""
    return _Blur.apply(image, sigma) if image.is_cpu else matrix_blur(image, sigma)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Antialiased bilinear resampling of one (C, H, W) image."""
    if image.shape[-2:] == (height, width):
        return image
    return F.interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]


class _Halve(torch.autograd.Function):
    """Several times faster on a CPU than avg_pool2d."""

    @staticmethod
    def forward(ctx: Any, image: Tensor) -> Tensor:
        rows = image[..., ::2, :] + image[..., 1::2, :]
        return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        quarter = 0.25 * upstream[0]
        rows = torch.view_as_real(torch.complex(quarter, quarter)).flatten(-2)
        return torch.stack([rows, rows], -2).flatten(-3, -2)


def _even(image: Tensor) -> Tensor:
    """With its last row and column repeated if need be."""
    right, bottom = image.shape[-1] % 2, image.shape[-2] % 2
    return F.pad(image, (0, right, 0, bottom), mode="replicate") if right or bottom else image


def halve(image: Tensor) -> Tensor:
    """The mean of each 2x2 block."""
    return _Halve.apply(_even(image))


def haar_ll(image: Tensor) -> Tensor:
    """The LL band of `haar_dwt`, without the cost of the other three."""
    return 2 * halve(image)


def haar_dwt(image: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """One level of the Haar transform, laid out and signed as `pywt.dwt2` has it."""
    even = _even(image)
    a, b, c, d = (even[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
    return haar_ll(image), ((a + b - c - d) / 2, (a - b + c - d) / 2, (a - b - c + d) / 2)


def to_bytes(image: Tensor) -> Tensor:
    return (image.detach().clamp(0, 1) * 255).round().byte()


def psnr(image: Tensor, target: Tensor) -> Tensor:
    return -10 * torch.log10(F.mse_loss(image, target))
