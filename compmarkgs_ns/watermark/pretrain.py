"""Pretrain the decoder's network: `python -m compmarkgs_ns.watermark.pretrain OUT.safetensors`.

Each patch gets a random mixture of its own patterns added, is warped as another viewpoint would
warp it, and is degraded. The network learns to recover the mixture.
"""

import math
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
import tyro
from safetensors.torch import save
from torch import Tensor

from compmarkgs_ns.files import atomic_write
from compmarkgs_ns.imaging import haar_ll, to_rgb
from compmarkgs_ns.watermark.distortions import degrade, turn, warp
from compmarkgs_ns.watermark.masking import tolerance
from compmarkgs_ns.watermark.network import PATTERNS, FeatureNetwork, pooled
from compmarkgs_ns.watermark.pretrain_images import Patches

PATCH, BATCH, MIXED, AMPLITUDE = 192, 2, 28, 0.013


def _another_view(image: Tensor, random: Random) -> Tensor:
    stretch = torch.tensor([2 ** random.uniform(-0.8, 0.8) for _ in range(2)]).diag()
    matrix = turn(random.uniform(0, math.tau)) @ stretch @ turn(random.uniform(0, math.tau))
    parallax = F.interpolate(torch.randn(1, 2, PATCH // 6, PATCH // 6), PATCH, mode="bicubic")
    return degrade(warp(image, matrix, shift=parallax.permute(0, 2, 3, 1) * (4 / PATCH)), random)


def recovery(network: FeatureNetwork, mix: Tensor, patch: Tensor, random: Random) -> Tensor:
    """The cosine between the mixture that was added and the one that is read back."""
    clean, weight = network.analyse(haar_ll(patch)), haar_ll(tolerance(patch)) / 2
    fine, coarse = (
        found.patterns(part) for found, part in zip(clean, mix.chunk(2, 1), strict=True)
    )
    patterns = fine + F.interpolate(coarse[None], scale_factor=2.0, mode="bilinear")[0]
    # Whitening within each patch stops the network from settling on a few patterns.
    gram = (patterns * weight).flatten(1) @ patterns.flatten(1).T
    root = torch.linalg.cholesky(gram + (0.01 * gram.diagonal().mean() + 1e-6) * torch.eye(MIXED))
    mixture = torch.randn(2, MIXED).sign()
    amounts = torch.linalg.solve_triangular(root, mixture, upper=False, left=False)
    mark = (amounts @ patterns.flatten(1)).view(2, *weight.shape[1:]) * weight
    mark = mark * AMPLITUDE * (weight.square().mean() / (mark.square().mean() + 1e-12)).sqrt()
    mark = to_rgb(F.pad(F.interpolate(mark[None], PATCH, mode="bilinear")[0], (0, 0, 0, 0, 1, 0)))
    # Calibration will cancel most of what the scene itself contributes.
    read = network(haar_ll(_another_view(patch + mark, random))) - 0.8 * pooled(clean)
    read = torch.linalg.solve_triangular(root, mix @ read.view(2, -1).T, upper=False).T
    return F.cosine_similarity(read.flatten(), mixture.flatten(), dim=0)


def main(output: Path, /, images: Path | None = None, steps: int = 1400, seed: int = 0) -> None:
    """Train the network and write its weights.

    Args:
        output: The safetensors file to write.
        images: A folder of further PNGs to train on.
        steps: Optimizer steps.
        seed: Seeds the weights and the data.
    """
    torch.manual_seed(seed)
    random = Random(seed)
    network, patches = FeatureNetwork(), Patches(random, images, PATCH)
    mix = (0.3 * torch.randn(MIXED, PATTERNS)).requires_grad_()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.004, betas=(0.9, 0.98))
    optimizer.add_param_group({"params": [mix], "lr": 0.02})
    schedule, running = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), 0.0
    for step in range(1, steps + 1):
        cosines = torch.stack(
            [recovery(network, mix, patches.draw(), random) for _ in range(BATCH)]
        )
        optimizer.zero_grad()
        (cosines - 1).square().mean().backward()
        torch.nn.utils.clip_grad_norm_([*network.parameters(), mix], 0.2)
        optimizer.step()
        schedule.step()
        running += cosines.mean().item() / 200
        if step % 200 == 0:
            print(f"step {step}: cosine {running:.3f}", flush=True)
            running = 0.0
    with atomic_write(output) as file:
        file.write(save(network.state_dict()))


if __name__ == "__main__":
    tyro.cli(main)
