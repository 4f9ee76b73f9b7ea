"""The CUDA back end: gsplat."""

from functools import cache

import torch
from torch import Tensor

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.render.result import Rendering


@cache
def require_gsplat() -> None:
    """Build gsplat's kernels if need be. Without a compiler it would fail later, and obscurely."""
    from gsplat.cuda._backend import _C

    if _C is None:
        raise InputError(
            "gsplat needs the CUDA compiler (nvcc) to use this GPU. Install the CUDA toolkit and "
            "put its bin folder on PATH, or set CUDA_VISIBLE_DEVICES= (empty) to use the CPU"
        )


def rasterize_cuda(
    gaussians: tuple[Tensor, ...],
    viewmat: Tensor,
    K: Tensor,
    width: int,
    height: int,
    background: Tensor,
) -> Rendering:
    require_gsplat()
    from gsplat import rasterization

    count, device = len(gaussians[0]), gaussians[0].device
    if count == 0:  # gsplat cannot launch on nothing, so it gets one transparent Gaussian
        gaussians = tuple(torch.cat([t, t.new_ones(1, *t.shape[1:]) * 1e-6]) for t in gaussians)
    viewmats, Ks = (matrix.to(device, non_blocking=True)[None] for matrix in (viewmat, K))
    planes, alphas, meta = rasterization(
        *gaussians, viewmats, Ks, width, height, packed=False, absgrad=True, render_mode="RGB+D"
    )
    centres, alpha = meta["means2d"], alphas[0, ..., 0]

    def pull() -> Tensor:
        x, y = centres.absgrad[0, :count].unbind(1)
        return torch.hypot(x * (width / 2), y * (height / 2))

    rgb = planes[0, ..., :3] + (1 - alphas[0]) * background.to(device, non_blocking=True)
    drawn = meta["radii"][0, :count] > 0
    return Rendering(rgb, alpha, planes[0, ..., 3], centres[0, :count].detach(), drawn, pull)
