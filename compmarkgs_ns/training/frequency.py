"""Frequency-aware anchor growth (FAG): find where fine detail is wrong."""

from functools import lru_cache

import torch
from torch import Tensor

from compmarkgs_ns.training.similarity import compare

CUTOFF = 0.06
"""Of the Gaussian high-pass, in cycles a pixel."""


@lru_cache(maxsize=8)
def _response(height: int, width: int, device: torch.device) -> Tensor:
    down, across = (
        torch.fft.fftfreq(height, device=device),
        torch.fft.rfftfreq(width, device=device),
    )
    return 1 - torch.exp(-(down[:, None] ** 2 + across**2) / (2 * CUTOFF**2))


def high_frequencies(image: Tensor) -> Tensor:
    """(1, H, W): the brightness of a (3, H, W) image, high-passed by DFT."""
    size = image.shape[1:]
    spectrum = torch.fft.rfft2(image.mean(0, keepdim=True))
    return torch.fft.irfft2(spectrum * _response(*size, image.device), size)


def frequency_error(image: Tensor, photo_frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """L_freq and the (H, W) error map that it is the mean of: 1 - SSIM of the high frequencies."""
    # Centred on grey, or SSIM's brightness term would divide noise by noise.
    found = compare(high_frequencies(image) + 0.5, photo_frequencies.float() + 0.5, (0, 0, 1))
    return found.loss, found.dissimilarity[0]


def on_high_error(error: Tensor, centres: Tensor, band: tuple[float, float]) -> Tensor:
    """Which (N, 2) centres, x first, land on a pixel whose error is `band` above the median."""
    height, width = error.shape
    x, y = centres.T.nan_to_num().floor().contiguous()
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    above = error.flatten()[row.long() * width + column.long()] - error[::8, ::8].median()
    return (above.clamp(*band) - above).abs() + (column - x).abs() + (row - y).abs() == 0
