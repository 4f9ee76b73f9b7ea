"""A posed photo."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from compmarkgs_ns.imaging import resize, to_bytes
from compmarkgs_ns.render.camera import Camera


@dataclass(frozen=True, eq=False)
class Photo:
    camera: Camera
    pixels: Tensor
    """(3 or 4, H, W) bytes. With alpha, the colours are premultiplied."""
    mask: Tensor | None = None
    """(1, H, W), false where the photo is to be ignored."""
    frequencies: Tensor | None = None
    """(1, H, W) the photo's high frequencies, in half precision."""

    @property
    def has_alpha(self) -> bool:
        return len(self.pixels) == 4

    def over(self, background: Tensor) -> Tensor:
        """(3, H, W) from 0 to 1, on `background`'s device."""
        planes = self.pixels.to(background.device, non_blocking=True).float().div_(255)
        if not self.has_alpha:
            return planes
        return planes[:3].addcmul_(1 - planes[3:], background[:, None, None])

    def resized(self, camera: Camera) -> "Photo":
        size = camera.height, camera.width
        if size == self.pixels.shape[1:]:
            return replace(self, camera=camera)
        mask = None if self.mask is None else resize(self.mask.to(torch.float32), *size) > 0.99
        return Photo(camera, to_bytes(resize(self.pixels / 255, *size)), mask)
