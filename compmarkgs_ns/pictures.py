"""Image files to and from (channels, height, width) tensors."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compmarkgs_ns.files import atomic_write
from compmarkgs_ns.imaging import to_bytes


def to_8_bit(image: Image.Image) -> Image.Image:
    """As RGB, or as premultiplied RGBa if anything is transparent."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            return image.convert("RGBa")
    return image.convert("RGB")


def planes_of(pixels: np.ndarray | Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.asarray(pixels)).transpose(2, 0, 1).copy())


def to_pillow(image: Tensor) -> Image.Image:
    return Image.fromarray(to_bytes(image).permute(1, 2, 0).contiguous().cpu().numpy())


def save_png(image: Tensor, path: Path) -> None:
    with atomic_write(path) as file:
        to_pillow(image).save(file, "PNG", compress_level=1)
