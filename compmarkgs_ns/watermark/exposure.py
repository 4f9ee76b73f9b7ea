"""The views and mishandling that a mark is prepared for."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from compmarkgs_ns.imaging import to_bytes
from compmarkgs_ns.render import Rendering
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.watermark.distortions import SPARED, degrade, random_crop, turn, warp

MAX_PIXELS = 650_000
"""Larger scenes are marked at this size, so that a modest screenshot still holds the mark."""
WINDOW, MIN_WINDOW, _MARGIN = 0.55, 192, 6


@dataclass(frozen=True)
class Exposure:
    scene: Scene
    random: Random

    def view(self) -> Camera:
        camera = self.scene.viewpoints.sample(self.random).limited(MAX_PIXELS)
        return camera.zoomed(2 ** self.random.uniform(-0.25, 0.25))

    def window(self, landmarks: Tensor) -> tuple[Camera, float]:
        """Part of a view, and the share of the frame that the scene's (3, N) `landmarks` span.

        It lies within that span and is at most WINDOW of the frame, which keeps marking quick.
        """
        camera = self.view()
        places = torch.stack(camera.project(landmarks[:, camera.sees(landmarks)])[:2])
        if not places.numel():
            return camera, 1.0
        frame = torch.tensor([camera.width, camera.height])
        low = (places.amin(1) - _MARGIN).clamp_min(0)
        span = (places.amax(1) + _MARGIN).minimum(frame) - low
        share = float(span.prod() / frame.prod())
        # Multiples of 16 keep the set of shapes, and so the caches of filters, small.
        size = 16 * (span * min(WINDOW / share, 1) ** 0.5 / 16).round()
        size = size.clamp_min(MIN_WINDOW).minimum(frame)
        corner = low + (span - size) * torch.tensor([self.random.random() for _ in size])
        share = max(share, float(size.prod() / frame.prod()))
        return camera.window(*corner.round().int().tolist(), *size.int().tolist()), share

    def handle(self, image: Tensor, spared: float = SPARED) -> Tensor:
        random = self.random
        if random.random() < 0.1:
            image = warp(image, turn(random.uniform(-0.6, 0.6)), "zeros")
        if random.random() < 0.2:
            image = random_crop(image, random, 0.4)
        return degrade(image, random, spared)


@torch.no_grad()
def snapshots(render: Callable[[Camera], Rendering], views: Viewpoints) -> list[Tensor]:
    """8-bit renders, at no more than the size that is marked."""
    return [to_bytes(render(camera.limited(MAX_PIXELS)).image) / 255 for camera in views.cameras]
