"""Pictures to pretrain the decoder on: generated, CC0 or public domain."""

import math
from pathlib import Path
from random import Random

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from compmarkgs_ns.imaging import blur, resize, to_rgb, to_ycbcr
from compmarkgs_ns.pictures import planes_of
from compmarkgs_ns.watermark.distortions import turn

# scikit-image's documentation gives each of these as CC0 or public domain.
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
TEXTURES = ("brick", "grass", "gravel", "camera")


def _planes(pixels: np.ndarray) -> Tensor:
    return planes_of(pixels) / 255


def dead_leaves(random: Random, textures: list[Tensor], size: int = 256) -> Tensor:
    """Overlapping shaded shapes with a power law of sizes, as natural pictures have."""
    canvas = Image.new("RGB", (2 * size, 2 * size), "grey")
    draw = ImageDraw.Draw(canvas)
    vivid = random.uniform(0.1, 0.9)
    palette = [
        [1 - vivid * random.random() ** 0.7 * (random.random() < 0.7) for _ in range(3)]
        for _ in range(random.randint(2, 9))
    ]
    smallest = random.choice((5, 8, 14, 25))
    for _ in range(int(200_000 / smallest**2)):
        radius = min(smallest / math.sqrt(1 - random.random()), size * 0.7)
        x, y, shade = random.uniform(0, 2 * size), random.uniform(0, 2 * size), random.random()
        colour = tuple(int(255 * c * (0.1 + 0.9 * shade)) for c in random.choice(palette))
        if random.random() < 0.4:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
        else:
            angle = random.uniform(0, math.pi)
            dx, dy = 1.5 * radius * math.cos(angle), 1.5 * radius * math.sin(angle)
            draw.line((x - dx, y - dy, x + dx, y + dy), colour, int(radius * random.random()) + 2)
    image = resize(_planes(np.array(canvas)), size, size)
    grain = resize(random.choice(textures), size, size)
    light = blur(torch.randn(3, size, size), 12.0)
    light = 1 + 5 * light[:1] + light
    return blur(image * light * (1 + random.random() ** 2 * (grain - 0.5)), 0.5).clamp(0, 1)


class Patches:
    """An endless, seeded supply of square patches."""

    def __init__(self, random: Random, folder: Path | None, size: int) -> None:
        self.random, self.size = random, size
        textures = [_planes(getattr(skimage.data, name)()) for name in TEXTURES]
        self.sources = [
            [dead_leaves(random, textures) for _ in range(200)],
            [_planes(getattr(skimage.data, name)()) for name in PHOTOS],
        ]
        if folder:
            paths = sorted(folder.glob("*.png"))
            self.sources.append([self._object(path) for path in paths])

    def _object(self, path: Path) -> Tensor:
        image = Image.open(path).convert("RGBA")
        rgba = _planes(np.array(image.crop(image.getbbox()).reduce(2)))
        return rgba[:3] * rgba[3:] + self.random.choice((0, 1, 1)) * (1 - rgba[3:])

    def draw(self) -> Tensor:
        random = self.random
        image = random.choice(random.choice(self.sources))
        side = min(int(self.size * 2 ** random.uniform(0, 1.3)), *image.shape[1:])
        top, left = (random.randint(0, n - side) for n in image.shape[1:])
        patch = resize(image[:, top : top + side, left : left + side], self.size, self.size)
        ycbcr = to_ycbcr(patch ** random.uniform(0.7, 1.4))
        hue = turn(random.uniform(0, math.tau)) * random.uniform(0.4, 1.5)
        chroma = torch.einsum("ij,jhw->ihw", hue, ycbcr[1:])
        return to_rgb(torch.cat([ycbcr[:1], chroma])).clamp(0, 1)
