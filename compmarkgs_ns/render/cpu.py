"""The CPU back end: Numba kernels behind one autograd function."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.render.binning import TILE, bin_splats
from compmarkgs_ns.render.blending import PLANES, blend, gather, unblend
from compmarkgs_ns.render.projection import project
from compmarkgs_ns.render.result import Rendering
from compmarkgs_ns.render.simd import LANES


def use_torch_threads() -> int:
    """Give Numba as many threads as torch has, so that one setting governs both."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != threads:  # Numba's start-up resets a shared OpenMP pool
        torch.set_num_threads(threads)
    return threads


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().numpy()


def _as_stored(tensor: Tensor) -> np.ndarray:
    return as_array(tensor.T if tensor.ndim == 2 and tensor.stride(0) == 1 else tensor)


def _empty(*shape: int) -> np.ndarray:
    return torch.empty(shape, dtype=torch.float32).numpy()  # aligned to cache lines; NumPy's isn't


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, view: np.ndarray, background: Tensor, pull: Tensor, *inputs: Tensor
    ) -> Any:
        ctx.set_materialize_grads(False)
        threads, (width, height) = use_torch_threads(), (int(n) for n in view[4, :2])
        means, quats, scales, opacities, colors = (_as_stored(tensor) for tensor in inputs)
        log2_opacities = as_array(inputs[3].clamp_min(1e-9).log2_())
        splats = _empty(len(opacities), 16)
        project((means, quats, scales, log2_opacities, colors), view, splats)
        columns, rows = -(-width // TILE), -(-height // TILE)
        entries, starts, slots = bin_splats(splats, columns, rows, threads)
        bins = entries, starts, slots, np.empty(len(entries), np.uint64)
        image = _empty(PLANES, rows * TILE, columns * TILE)
        blend(splats, bins, as_array(F.pad(background, (0, 1))), image, np.array([0, threads]))
        planes, records = torch.from_numpy(image)[:, :height, :width], torch.from_numpy(splats)
        ctx.saved = view, splats, bins, image, pull
        ctx.save_for_backward(*inputs)
        ctx.mark_non_differentiable(records)
        # Copies, since a caller may change them in place and backward reads `image`.
        return planes[:3].clone(), planes[3].clone(), planes[4].clone(), records

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        view, splats, bins, image, pull = ctx.saved
        threads, (width, height) = use_torch_threads(), (int(n) for n in view[4, :2])
        colour_only = upstream[1] is None and upstream[2] is None
        d_image = torch.zeros(3 if colour_only else PLANES, *image.shape[1:], dtype=torch.float32)
        for planes, gradient in zip((slice(3), slice(3, 4), slice(4, 5)), upstream, strict=False):
            if gradient is not None:
                d_image[planes, :height, :width] = gradient
        parts, filled = _empty(len(bins[0]), LANES), np.zeros(len(bins[0]), np.bool_)
        unblend(splats, bins, (image, d_image.numpy()), parts, filled, np.array([0, threads]))
        gaussians = tuple(_as_stored(tensor) for tensor in ctx.saved_tensors)
        out = tuple(_empty(*array.shape) for array in gaussians)
        gather(gaussians, view, (bins[2], parts, filled), (*out, pull.numpy()), threads)
        d_background = None
        if ctx.needs_input_grad[1]:
            d_background = (d_image[:3] * (1 - torch.from_numpy(image[4]))).sum((1, 2))
        gradients = (torch.from_numpy(a if len(a) == len(splats) else a.T) for a in out)
        return None, d_background, None, *gradients


def rasterize_cpu(
    gaussians: tuple[Tensor, ...],
    viewmat: Tensor,
    K: Tensor,
    width: int,
    height: int,
    background: Tensor,
) -> Rendering:
    count = len(gaussians[0])
    if count < LANES:  # the kernels take whole vectors; transparent Gaussians fill one
        gaussians = tuple(torch.cat([t, t.new_zeros(LANES, *t.shape[1:])]) for t in gaussians)
    (fx, _, cx), (_, fy, cy), _ = K.tolist()
    view = np.array([*viewmat.tolist()[:3], [fx, fy, cx, cy], [width, height, 0, 0]], np.float32)
    pull = torch.zeros(len(gaussians[0]), dtype=torch.float32)
    rgb, depth_sum, alpha, splats = _Rasterize.apply(view, background, pull, *gaussians)
    centres, drawn = splats[:count, :2], splats[:count, 11] >= 0
    return Rendering(rgb.permute(1, 2, 0), alpha, depth_sum, centres, drawn, lambda: pull[:count])
