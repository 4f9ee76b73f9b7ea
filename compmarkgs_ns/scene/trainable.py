"""The parameters of a Scaffold-GS scene while it trains."""

from typing import Any

import torch
from torch import Tensor, nn

from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.scene.heads import Heads, Layout

GRID_BITS = 21  # three coordinates fit one int64
GRID_LIMIT = 2 ** (GRID_BITS - 1) - 1
MOSTLY = 0.7
KEPT = 3.0  # a new mask's logit


class AnchorScene(nn.Module):
    """Anchors on a voxel grid. The last axis of each per-anchor tensor counts anchors."""

    PER_ANCHOR = (
        "features",
        "marks",
        "log_reach",
        "log_size",
        "offsets",
        "mask_logits",
        "slack",
    )

    cells: Tensor
    """(3, N) integer positions, in voxels from the origin."""
    voxel: Tensor
    origin: Tensor
    features: nn.Parameter
    marks: nn.Parameter
    """The paper's f'."""
    log_reach: nn.Parameter
    """Like `log_size`, the logarithm of a length in voxels."""
    log_size: nn.Parameter
    offsets: nn.Parameter
    mask_logits: nn.Parameter
    slack: nn.Parameter
    """(1, N) a bias of the QDL: high where little depends on the feature, so it can be coarse."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.heads = layout, Heads(layout)
        self.register_buffer("cells", torch.zeros(3, 0, dtype=torch.int32))
        self.register_buffer("voxel", torch.tensor(1.0))
        self.register_buffer("origin", torch.zeros(3, 1))
        for name, value in self.newborn(torch.zeros(layout.features, 0), torch.zeros(0)).items():
            setattr(self, name, nn.Parameter(value))
        self.register_load_state_dict_pre_hook(AnchorScene._take_saved_count)

    def _take_saved_count(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name in ("cells", *self.PER_ANCHOR):
            tensor = getattr(self, name)
            tensor.data = tensor.new_empty(state[prefix + name].shape)

    def __len__(self) -> int:
        return self.cells.shape[1]

    def newborn(self, features: Tensor, log_size: Tensor) -> dict[str, Tensor]:
        """Per-anchor values for new anchors of the given (N,) size."""
        shape = self.layout.gaussians, len(log_size)
        # Every anchor starts as the same octahedra, so a slot means the same to the shared heads.
        slots = torch.arange(shape[0], device=features.device)
        corners = torch.eye(3, device=features.device)[:, slots % 3] * (-1) ** (slots // 3)
        pattern = (0.7 * corners / (1 + slots // 6))[..., None]
        return {
            "features": features,
            "marks": torch.zeros_like(features),
            "log_reach": log_size.expand(3, -1).clone(),
            "log_size": log_size.expand(3, -1).clone(),
            "offsets": pattern + 0.06 * torch.randn(3, *shape, device=features.device),
            "mask_logits": features.new_full(shape, KEPT),
            "slack": torch.zeros_like(features[:1]),
        }

    @property
    def positions(self) -> Tensor:
        return self.origin + self.cells * self.voxel

    def cells_at(self, points: Tensor) -> Tensor:
        return ((points - self.origin) / self.voxel).round().clamp(-GRID_LIMIT, GRID_LIMIT).int()

    @torch.no_grad()
    def visible(self, camera: Camera) -> Tensor | None:
        """Indices of the anchors whose Gaussians may reach the image. None stands for all.

        Choosing does not pay if most are in view. Nor on a GPU, which would have to stop and wait.
        """
        positions = self.positions
        if not positions.is_cpu or camera.sees(positions[:, ::16]).float().mean() > MOSTLY:
            return None
        spread = (self.offsets.abs().amax(1) * self.log_reach.exp()).amax(0)
        radius = (1.5 * spread + 3 * self.log_size.amax(0).exp()) * self.voxel
        return camera.sees(positions, radius).nonzero()[:, 0]


def cell_keys(cells: Tensor) -> Tensor:
    """One int64 for each of the (3, N) cells."""
    x, y, z = cells.long() + GRID_LIMIT + 1
    return (x << 2 * GRID_BITS) | (y << GRID_BITS) | z


def first_of_each(keys: Tensor) -> Tensor:
    """The index of each distinct key's first occurrence, in ascending order of index."""
    ordered, order = keys.sort(stable=True)
    first = torch.ones_like(keys, dtype=torch.bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return order[first].sort().values
