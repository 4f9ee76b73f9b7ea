"""Pretrain the decoder's network: `python -m compmarkgs_ns.watermark.pretrain OUT.safetensors`.

Each patch gets a random mixture of its own carriers added, is warped as another viewpoint would
warp it, and is degraded. The network learns to recover the mixture.
"""

import math
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
import tyro
from safetensors.torch import save_file
from torch import Tensor

from compmarkgs_ns.imaging import haar_ll, to_rgb, to_ycbcr
from compmarkgs_ns.watermark.distortions import degrade, turn, warp
from compmarkgs_ns.watermark.masking import tolerance
from compmarkgs_ns.watermark.network import CARRIERS, FeatureNetwork
from compmarkgs_ns.watermark.pretrain_images import Patches

PATCH, BATCH = 128, 6
AMPLITUDE = torch.tensor([0.010, 0.013, 0.011])[:, None, None]  # RMS in Y, Cb and Cr


def _viewpoint(random: Random) -> Tensor:
    stretch = torch.tensor([2 ** random.uniform(-0.5, 0.5) for _ in range(2)]).diag()
    return turn(random.uniform(0, math.tau)) @ stretch @ turn(random.uniform(0, math.tau))


def _parallax() -> Tensor:
    field = F.interpolate(torch.randn(1, 2, PATCH // 12, PATCH // 12), PATCH, mode="bicubic")
    return field.permute(0, 2, 3, 1) * (3 / PATCH)


def recovery(network: FeatureNetwork, patches: Tensor, random: Random) -> Tensor:
    """Per colour channel, the cosine between the mixture that was added and the one read."""
    mask = tolerance(patches)
    weight = F.avg_pool2d(mask, 2).flatten(2)
    carriers = network.carriers(to_ycbcr(haar_ll(patches) / 2)).flatten(2) * weight
    # Whitening within each patch stops the network from settling on a few carriers.
    covariance = carriers @ carriers.mT / weight.square().sum(2, keepdim=True)
    floor = 0.01 * covariance.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-8
    root = torch.linalg.cholesky(covariance + floor * torch.eye(CARRIERS))
    mixture = torch.randn(len(patches), 3, CARRIERS).sign()
    mark = mixture @ torch.linalg.solve_triangular(root, carriers, upper=False)
    mark = mark * (weight.square().mean(2, keepdim=True) / mark.square().mean(2, keepdim=True)).sqrt()
    mark = F.interpolate(mark.unflatten(2, (PATCH // 2, -1)), scale_factor=2.0, mode="bilinear")
    marked = patches + to_rgb(mark * AMPLITUDE * 1.3)
    seen = torch.stack([degrade(warp(image, _viewpoint(random), shift=_parallax()), random) for image in marked])
    read = network(haar_ll(seen)).view(-1, 3, CARRIERS)
    read = torch.linalg.solve_triangular(root, read.mT, upper=False).mT
    return F.cosine_similarity(read, mixture, dim=2)


def main(output: Path, /, images: Path | None = None, steps: int = 8000, seed: int = 0) -> None:
    """Train the network and write its weights.

    Args:
        output: The safetensors file to write.
        images: A folder of further PNGs to train on.
        steps: Optimizer steps.
        seed: Seeds the weights and the data.
    """
    torch.manual_seed(seed)
    random = Random(seed)
    patches, network = Patches(random, images, PATCH), FeatureNetwork()
    from safetensors.torch import load_file
    w = load_file("/work/x/net1.safetensors"); w = {k: v[:32] if k.startswith("carriers.last") else v for k, v in w.items()}; network.load_state_dict(w, strict=False)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, total_steps=steps, pct_start=0.03, cycle_momentum=False
    )
    running = torch.zeros(3)
    for step in range(1, steps + 1):
        cosines = recovery(network, torch.stack([patches.draw() for _ in range(BATCH)]), random)
        optimizer.zero_grad()
        (-((cosines.clamp_min(0) + 0.3).log() + cosines.clamp_max(0)).mean(0) @ torch.tensor([0.4, 1, 1])).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        running += cosines.detach().mean(0)
        if step % 250 == 0 or step == steps:
            print(f"step {step}: cosine in Y, Cb, Cr {(running / 250).numpy().round(3)}", flush=True)
            running.zero_()
            save_file({k: v.contiguous() for k, v in network.state_dict().items()}, output)


if __name__ == "__main__":
    tyro.cli(main)
