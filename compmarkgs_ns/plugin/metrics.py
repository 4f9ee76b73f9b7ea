"""Image quality for ns-eval."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from compmarkgs_ns.imaging import psnr
from compmarkgs_ns.training.similarity import compare


@cache
def _lpips(device: torch.device) -> nn.Module | None:
    """Only if torch has AlexNet's weights already: evaluating never waits on a download."""
    if not any(Path(torch.hub.get_dir(), "checkpoints").glob("alexnet-owt-*.pth")):
        return None
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    return LearnedPerceptualImagePatchSimilarity(normalize=True).to(device)


def image_metrics(image: Tensor, photo: Tensor) -> dict[str, float]:
    metrics = {
        "psnr": float(psnr(image, photo)),
        "ssim": 1 - float(compare(image, photo, (0, 0, 1)).loss),
    }
    if (lpips := _lpips(image.device)) is not None:
        metrics["lpips"] = float(lpips(image[None], photo.clamp(0, 1)[None]))
    return metrics
