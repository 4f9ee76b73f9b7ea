"""What happens to pictures in the wild, in forms that pass gradients. Images are (3, H, W)."""

import io
import math
from random import Random

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from compmarkgs_ns.imaging import blur, to_rgb, to_ycbcr
from compmarkgs_ns.pictures import planes_of, to_pillow

SPARED = 0.45


def recompress(image: Tensor, codec: str, quality: int, effort: int = 0) -> Tensor:
    """A round trip through "JPEG" or "WEBP", with no gradient. WebP's usual `effort` is 4."""
    buffer = io.BytesIO()
    to_pillow(image).save(buffer, codec, quality=quality, method=effort)
    return planes_of(Image.open(buffer)).to(image.device, non_blocking=True) / 255


def blur_chroma(image: Tensor, sigma: float) -> Tensor:
    ycbcr = to_ycbcr(image)
    return to_rgb(torch.cat([ycbcr[:1], blur(ycbcr[1:], sigma)]))


def compress(image: Tensor, codec: str, quality: int) -> Tensor:
    """The codec's real output, with the gradient of the chroma low-pass that it amounts to."""
    smooth = blur_chroma(image, 2.0)
    return smooth + (recompress(image, codec, quality) - smooth).detach()


def warp(
    image: Tensor, matrix: Tensor, padding: str = "reflection", shift: Tensor | float = 0.0
) -> Tensor:
    """Resample about the centre; the 2x2 `matrix` maps output pixels to input pixels."""
    height, width = image.shape[1:]
    half = torch.tensor([width, height]) / 2
    theta = F.pad(matrix * half / half[:, None], (0, 1)).to(image.device, non_blocking=True)
    grid = F.affine_grid(theta[None], [1, 3, height, width], align_corners=False)
    return F.grid_sample(image[None], grid + shift, padding_mode=padding, align_corners=False)[0]


def turn(radians: float) -> Tensor:
    cos, sin = math.cos(radians), math.sin(radians)
    return torch.tensor([[cos, -sin], [sin, cos]])


def random_crop(image: Tensor, random: Random, smallest_area: float) -> Tensor:
    side = math.sqrt(random.uniform(smallest_area, 1))
    # Multiples of 16 keep the set of shapes, and so the caches of filters, small.
    height, width = (min(n, max(32, round(n * side / 16) * 16)) for n in image.shape[1:])
    top, left = (
        random.randint(0, image.shape[1] - height),
        random.randint(0, image.shape[2] - width),
    )
    return image[:, top : top + height, left : left + width]


def degrade(image: Tensor, random: Random, spared: float = SPARED) -> Tensor:
    """A random change of exposure, then JPEG, WebP, noise or blur for all but the `spared`."""
    if random.random() < 0.5:
        image = image * random.uniform(0.94, 1.06)
    image = image.clamp(0, 1)
    # WebP comes most often because it drops the most colour.
    draw = random.random() / (1 - spared)
    if draw < 0.35:
        return compress(image, "JPEG", random.randint(40, 70))
    if draw < 0.85:
        return compress(image, "WEBP", random.randint(40, 70))
    if draw < 0.93:
        return (image + random.uniform(0.01, 0.04) * torch.randn_like(image)).clamp(0, 1)
    if draw < 1:
        return blur(image, random.choice((0.7, 1.0, 1.3)))
    return image
