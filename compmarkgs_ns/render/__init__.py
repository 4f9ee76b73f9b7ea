"""One differentiable Gaussian rasterizer for both kinds of device."""

import torch
from torch import Tensor

from compmarkgs_ns.render.result import Rendering

__all__ = ["Rendering", "default_device", "rasterize"]


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def rasterize(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmat: Tensor,
    K: Tensor,
    width: int,
    height: int,
    background: Tensor,
) -> Rendering:
    """Draw Gaussians with gsplat's conventions, on the device that `means` is on.

    Args:
        means: (N, 3) centres.
        quats: (N, 4) rotations, wxyz, of any length.
        scales: (N, 3) standard deviations.
        opacities: (N,) from 0 to 1.
        colors: (N, 3) RGB.
        viewmat: (4, 4) world to camera: x right, y down, z forward. It gets no gradient on a CPU.
        K: (3, 3) intrinsics, with pixel centres at +0.5.
        background: (3,) RGB.
    """
    gaussians, count = (means, quats, scales, opacities, colors), len(means)
    shapes = [tuple(tensor.shape) for tensor in (*gaussians, viewmat, K, background)]
    expected = [(count, 3), (count, 4), (count, 3), (count,), (count, 3), (4, 4), (3, 3), (3,)]
    if shapes != expected or min(width, height) < 1:
        raise ValueError(f"expected shapes {expected} and a size, got {shapes}, {width}x{height}")
    # Each back end is slow to import, and reading a mark from images needs neither.
    if not means.is_cpu:
        from compmarkgs_ns.render.cuda import rasterize_cuda

        return rasterize_cuda(gaussians, viewmat, K, width, height, background)
    from compmarkgs_ns.render.cpu import rasterize_cpu

    return rasterize_cpu(gaussians, viewmat, K, width, height, background)
