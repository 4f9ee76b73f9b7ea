"""Pinhole cameras. They live on the CPU, so that reading one never waits for a GPU."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Camera:
    viewmat: Tensor
    """(4, 4) world to camera: x right, y down, z forward."""
    K: Tensor
    width: int
    height: int

    @classmethod
    def at(cls, eye: Tensor, rotation: Tensor, K: Tensor, width: int, height: int) -> "Camera":
        """`rotation`'s rows are the right, down and forward directions."""
        viewmat = torch.eye(4)
        viewmat[:3, :3], viewmat[:3, 3] = rotation, -rotation @ eye
        return cls(viewmat, K, width, height)

    @property
    def rotation(self) -> Tensor:
        return self.viewmat[:3, :3]

    @property
    def eye(self) -> Tensor:
        return -self.rotation.T @ self.viewmat[:3, 3]

    def moved(self, eye: Tensor, rotation: Tensor) -> "Camera":
        return Camera.at(eye, rotation, self.K, self.width, self.height)

    def resized(self, width: int, height: int) -> "Camera":
        stretch = torch.tensor([[width / self.width], [height / self.height], [1]])
        return Camera(self.viewmat, self.K * stretch, width, height)

    def scaled(self, factor: float) -> "Camera":
        return self.resized(*(max(1, round(n * factor)) for n in (self.width, self.height)))

    def limited(self, pixels: float) -> "Camera":
        """This view with no more than about `pixels` pixels."""
        return self.scaled(min(1, math.sqrt(pixels / (self.width * self.height))))

    def window(self, left: int, top: int, width: int, height: int) -> "Camera":
        shift = torch.tensor([[0, 0, left], [0, 0, top], [0, 0, 0]])
        return Camera(self.viewmat, self.K - shift, width, height)

    def zoomed(self, factor: float) -> "Camera":
        return replace(self, K=self.K * torch.tensor([factor, factor, 1]))

    def project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Pixel x, pixel y and depth of (3, N) points."""
        matrix = (self.K @ self.viewmat[:3]).to(points.device, non_blocking=True)
        x, y, depth = torch.addmm(matrix[:, 3:], matrix[:, :3], points)
        safe = depth.clamp_min(1e-6)
        return x / safe, y / safe, depth

    def sees(self, points: Tensor, radius: Tensor | float = 0.0) -> Tensor:
        """Whether balls about (3, N) points reach into the frustum."""
        across, down, forward = self.K @ self.viewmat[:3]
        planes = torch.stack(
            [across, down, self.width * forward - across, self.height * forward - down]
        )
        planes = (planes / planes[:, :3].norm(dim=1, keepdim=True)).to(
            points.device, non_blocking=True
        )
        return torch.addmm(planes[:, 3:], planes[:, :3], points).amin(0) > -radius


def look_along(forward: Tensor, down: Tensor) -> Tensor:
    """The rotation of a camera that faces `forward` and is as upright as `down` allows."""
    forward = F.normalize(forward, dim=0)
    right = F.normalize(torch.linalg.cross(down, forward), dim=0)
    return torch.stack([right, torch.linalg.cross(forward, right), forward])


def intrinsics(focal: float, width: int, height: int) -> Tensor:
    return torch.tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
