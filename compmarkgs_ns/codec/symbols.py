"""A scene as the integers that the file stores."""

from dataclasses import dataclass

import torch
from torch import Tensor

from compmarkgs_ns.scene.anchors import Anchors
from compmarkgs_ns.scene.heads import Layout
from compmarkgs_ns.watermark.embedding import UNIT_LEVEL

REACH_STEP = 0.5


def group_sizes(layout: Layout) -> list[int]:
    """Rows of the symbol table, in coding order: level, masks, reach, size, features, offsets."""
    return [1, layout.gaussians, 3, 3, layout.features, 3 * layout.gaussians]


def feature_steps(level: Tensor, steps: Tensor) -> Tensor:
    """(F, N): the QDL's q. `steps` is (3 + F + 1, 1): for size, features, and all offsets."""
    return (steps[3:-1] / UNIT_LEVEL) @ level


@dataclass(frozen=True)
class Geometry:
    """The last axis counts anchors. Whole numbers in a file; in training, noise stands in."""

    masks: Tensor
    reach: Tensor
    size: Tensor
    offsets: Tensor

    def anchors(self, positions: Tensor, features: Tensor, voxel: Tensor, steps: Tensor) -> Anchors:
        """Dequantize."""
        return Anchors(
            positions=positions,
            features=features,
            reach=(self.reach * REACH_STEP).exp() * (voxel * steps[-1]),
            size=(self.size * steps[:3]).exp() * voxel,
            offsets=self.offsets,
            masks=self.masks,
        )


@dataclass(frozen=True)
class Symbols:
    level: Tensor
    features: Tensor
    geometry: Geometry

    @classmethod
    def from_table(cls, table: Tensor, layout: Layout) -> "Symbols":
        level, masks, reach, size, features, offsets = table.split(group_sizes(layout))
        geometry = Geometry(masks, reach, size, offsets.unflatten(0, (3, -1)))
        return cls(level + UNIT_LEVEL, features, geometry)

    def table(self) -> Tensor:
        """(channels, N). The offsets of dropped Gaussians are zero."""
        geometry, masks = self.geometry, self.geometry.masks.detach()
        head = [self.level - UNIT_LEVEL, masks, geometry.reach, geometry.size]
        return torch.cat([*head, self.features, (geometry.offsets * masks).flatten(0, 1)])

    def anchors(self, positions: Tensor, voxel: Tensor, steps: Tensor) -> Anchors:
        features = self.features * feature_steps(self.level, steps)
        return self.geometry.anchors(positions, features, voxel, steps)


def coded_rows(table: Tensor, layout: Layout) -> Tensor:
    """1 where the file stores a symbol: everywhere but the offsets of dropped Gaussians."""
    masks = table[1 : 1 + layout.gaussians].detach()
    return torch.cat([torch.ones_like(table[: -3 * layout.gaussians]), masks, masks, masks])
