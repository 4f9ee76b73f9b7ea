"""Anchors, and the Gaussians that they stand for. The last axis of every tensor counts anchors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from compmarkgs_ns.render import Rendering, rasterize
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.scene.heads import Heads


@dataclass(frozen=True)
class Gaussians:
    means: Tensor
    """(3, M)"""
    quats: Tensor
    """(4, M), wxyz"""
    scales: Tensor
    """(3, M)"""
    opacities: Tensor
    """(M,)"""

    def select(self, index: Tensor) -> "Gaussians":
        return Gaussians(*(tensor[..., index] for tensor in vars(self).values()))

    def render(self, colours: Tensor, camera: Camera, background: Tensor) -> Rendering:
        """Draw them in (3, M) `colours`."""
        shape = self.means.T, self.quats.T, self.scales.T, self.opacities
        view = camera.viewmat, camera.K, camera.width, camera.height
        return rasterize(*shape, colours.T, *view, background)


def directions_from(eye: Tensor, points: Tensor) -> Tensor:
    rays = points - eye.to(points.device, non_blocking=True)[:, None]
    return rays * rays.square().sum(0).clamp_min(1e-12).rsqrt()


@dataclass(frozen=True)
class Anchors:
    positions: Tensor
    """(3, N)"""
    features: Tensor
    """(F, N), with any mark included."""
    reach: Tensor
    """(3, N) the unit of the offsets: Scaffold-GS's l[:3]."""
    size: Tensor
    """(3, N) the bound on the Gaussians' scales: l[3:]."""
    offsets: Tensor
    """(3, K, N)"""
    masks: Tensor
    """(K, N) 1 for a Gaussian that is kept, else 0."""

    def gaussians(self, heads: Heads, directions: Tensor) -> Gaussians:
        """All K * N Gaussians, those of one offset together. Dropped ones have no opacity."""
        opacities, scales, quats = heads.shapes(self.features, directions)
        means = torch.addcmul(self.positions[:, None], self.offsets, self.reach[:, None])
        scales, opacities = scales * self.size[:, None], opacities.relu() * self.masks
        return Gaussians(means.flatten(1), quats.flatten(1), scales.flatten(1), opacities.flatten())

    def render(
        self, heads: Heads, camera: Camera, background: Tensor
    ) -> tuple[Rendering, Gaussians]:
        directions = directions_from(camera.eye, self.positions)
        gaussians = self.gaussians(heads, directions)
        colours = heads.colours(self.features, directions).flatten(1)
        return gaussians.render(colours, camera, background), gaussians
