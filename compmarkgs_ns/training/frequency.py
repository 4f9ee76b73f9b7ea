"""Frequency-aware anchor growth (FAG): find where fine detail is wrong."""

import math

import torch
from torch import Tensor

from compmarkgs_ns.imaging import blur
from compmarkgs_ns.training.similarity import compare

CUTOFF = 0.06
"""Of the Gaussian high-pass, in cycles a pixel."""


def high_frequencies(image: Tensor) -> Tensor:
    """(1, H, W): the brightness of a (3, H, W) image, under a Gaussian high-pass.

    The paper's product of DFTs is this convolution, which is quicker and does not wrap round.
    """
    brightness = image.sum(0, keepdim=True) / 3  # a mean's gradient would divide every channel
    return brightness - blur(brightness, 1 / (math.tau * CUTOFF))


def frequency_error(image: Tensor, photo_frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """L_freq and the (H, W) error map that it is the mean of: 1 - SSIM of the high frequencies."""
    # Centred on grey, or SSIM's brightness term would divide noise by noise.
    found = compare(high_frequencies(image) + 0.5, photo_frequencies.float() + 0.5, (0, 0, 1))
    return found.loss, found.dissimilarity[0]


def on_high_error(error: Tensor, centres: Tensor, band: tuple[float, float]) -> Tensor:
    """Which (N, 2) centres, x first, land on a pixel whose error is `band` above the median."""
    height, width = error.shape
    x, y = torch.stack(centres.unbind(1)).nan_to_num_().floor_()
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    pixels = torch.add(column.int(), row.int(), alpha=width)
    above = error.flatten().index_select(0, pixels) - error[::8, ::8].median()
    return (above.clamp(*band) - above).abs() + (column - x).abs() + (row - y).abs() == 0
