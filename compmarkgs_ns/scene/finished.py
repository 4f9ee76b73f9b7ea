"""A scene that no longer changes, ready to render."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from compmarkgs_ns.render import Rendering
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.columns import take
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.scene.anchors import Anchors, Gaussians, directions_from
from compmarkgs_ns.scene.heads import Heads


@dataclass(frozen=True)
class Scene:
    anchors: Anchors
    heads: Heads
    viewpoints: Viewpoints
    background: Tensor

    def _shapes(self, camera: Camera) -> tuple[Tensor, Gaussians]:
        with torch.no_grad():
            gaussians = self.anchors.gaussians(
                self.heads, directions_from(camera.eye, self.anchors.positions)
            )
            kept = (gaussians.opacities > 1 / 255).nonzero()[:, 0]
            return kept, gaussians.select(kept)

    @cached_property
    def _fixed_shapes(self) -> tuple[Tensor, Gaussians]:
        return self._shapes(self.viewpoints.cameras[0])

    def shapes(self, camera: Camera) -> tuple[Tensor, Gaussians]:
        """Which of the K * N Gaussians show, and those Gaussians."""
        return (
            self._shapes(camera) if self.heads.layout.view_dependent_shape else self._fixed_shapes
        )

    def colours(self, eye: Tensor, kept: Tensor) -> Tensor:
        """(3, M) colours of the Gaussians in `kept`."""
        with torch.no_grad():
            directions = directions_from(eye, self.anchors.positions)
            return take(self.heads.colours(self.anchors.features, directions).flatten(1), kept)

    def render(self, camera: Camera, background: Tensor | None = None) -> Rendering:
        kept, gaussians = self.shapes(camera)
        background = self.background if background is None else background
        return gaussians.render(self.colours(camera.eye, kept), camera, background)
