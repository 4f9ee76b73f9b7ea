"""Plain 3D Gaussian splats with spherical harmonics, and baking an anchor scene into them."""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from compmarkgs_ns.render import Rendering
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.columns import take
from compmarkgs_ns.scene.anchors import Gaussians, directions_from
from compmarkgs_ns.scene.finished import Scene

SH_CONSTANT = 0.28209479177387814
_EYES, _CHUNK = 64, 8192
# Shrinking the higher degrees keeps colours calm from directions that no photo covers.
_RIDGE = torch.tensor([1e-6] + [1e-4] * 3 + [2e-4] * 5 + [4e-4] * 7)


def sh_basis(directions: Tensor) -> Tensor:
    """(16, ...) real spherical harmonics of (3, ...) unit vectors, in 3DGS's order and signs."""
    x, y, z = directions
    xx, yy, zz = x * x, y * y, z * z
    first = [-0.48860251 * y, 0.48860251 * z, -0.48860251 * x]
    second = [
        1.09254843 * x * y, -1.09254843 * y * z, 0.31539157 * (3 * zz - 1),
        -1.09254843 * x * z, 0.54627422 * (xx - yy),
    ]  # fmt: skip
    third = [
        -0.59004359 * y * (3 * xx - yy), 2.89061144 * x * y * z, -0.45704580 * y * (5 * zz - 1),
        0.37317633 * z * (5 * zz - 3), -0.45704580 * x * (5 * zz - 1),
        1.44530572 * z * (xx - yy), -0.59004359 * x * (xx - 3 * yy),
    ]  # fmt: skip
    return torch.stack([torch.full_like(x, SH_CONSTANT), *first, *second, *third])


@dataclass(frozen=True)
class Splats:
    gaussians: Gaussians
    sh: Tensor
    """(1, 4, 9 or 16, 3, M)"""

    def select(self, index: Tensor) -> "Splats":
        return Splats(self.gaussians.select(index), self.sh[..., index])

    def render(self, camera: Camera, background: Tensor) -> Rendering:
        basis = sh_basis(directions_from(camera.eye, self.gaussians.means))
        colours = torch.full_like(self.sh[0], 0.5)
        for weight, coefficients in zip(basis, self.sh, strict=False):
            colours.addcmul_(weight, coefficients)
        return self.gaussians.render(colours.clamp_min_(0), camera, background)


@torch.no_grad()
def bake(scene: Scene) -> Splats:
    """Fit each Gaussian's colours by least squares over the directions that it is seen from."""
    anchors, random = scene.anchors, Random(0)
    kept, gaussians = scene.shapes(scene.viewpoints.spread(1).cameras[0])
    eyes = torch.stack([scene.viewpoints.sample(random).eye for _ in range(_EYES)]).to(kept.device)
    fitted = anchors.features.new_empty(16, 3, *anchors.masks.shape)
    for start in range(0, anchors.masks.shape[1], _CHUNK):
        part = slice(start, start + _CHUNK)
        directions = torch.stack(
            [directions_from(eye, anchors.positions[:, part]) for eye in eyes], 1
        )
        features = anchors.features[:, part].contiguous()
        colours = torch.stack(
            [scene.heads.colours(features, towards) for towards in directions.unbind(1)]
        )
        basis = sh_basis(directions).permute(2, 0, 1).contiguous()
        gram = basis @ basis.mT + _EYES * _RIDGE.diag().to(kept.device)
        solved = torch.linalg.solve(
            gram, basis @ (colours.flatten(1, 2).permute(2, 0, 1) - 0.5).contiguous()
        )
        fitted[..., part] = solved.permute(1, 2, 0).unflatten(1, (3, -1))
    return Splats(gaussians, take(fitted.flatten(2), kept))
