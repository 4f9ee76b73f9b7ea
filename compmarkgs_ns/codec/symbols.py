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


@dataclass(frozen=True)
class Symbols:
    """The last axis counts anchors. Whole numbers in a file; in training, noise stands in."""

    level: Tensor
    masks: Tensor
    reach: Tensor
    size: Tensor
    features: Tensor
    offsets: Tensor

    @classmethod
    def from_table(cls, table: Tensor, layout: Layout) -> "Symbols":
        *rest, offsets = table.split(group_sizes(layout))
        level, masks, reach, size, features = rest
        return cls(level + UNIT_LEVEL, masks, reach, size, features, offsets.unflatten(0, (3, -1)))

    def table(self) -> Tensor:
        """(channels, N). The offsets of dropped Gaussians are zero."""
        offsets = (self.offsets * self.masks.detach()).flatten(0, 1)
        head = [self.level - UNIT_LEVEL, self.masks.detach(), self.reach, self.size]
        return torch.cat([*head, self.features, offsets])

    def anchors(self, positions: Tensor, voxel: Tensor, steps: Tensor) -> Anchors:
        """Dequantize. `steps` is (3 + F + 1, 1): for size, features, and all offsets."""
        return Anchors(
            positions=positions,
            features=self.features * (self.level / UNIT_LEVEL) * steps[3:-1],
            reach=(self.reach * REACH_STEP).exp() * (voxel * steps[-1]),
            size=(self.size * steps[:3]).exp() * voxel,
            offsets=self.offsets,
            masks=self.masks,
        )


def coded_rows(table: Tensor, layout: Layout) -> Tensor:
    """1 where the file stores a symbol: everywhere but the offsets of dropped Gaussians."""
    masks = table[1 : 1 + layout.gaussians].detach()
    return torch.cat([torch.ones_like(table[: -3 * layout.gaussians]), masks, masks, masks])
