"""Adding anchors where the image pulls hard, and removing those that draw nothing."""

from typing import Any

import torch
from torch import Tensor, nn

from compmarkgs_ns.scene.anchors import Gaussians
from compmarkgs_ns.scene.trainable import AnchorScene, cell_keys, first_of_each

GRID_LEVELS = (16, 4, 1)
MIN_OPACITY = 0.01


@torch.no_grad()
def rearrange(
    scene: AnchorScene,
    optimizer: torch.optim.Optimizer,
    cells: Tensor,
    born: dict[str, Tensor],
    keep: Tensor,
) -> None:
    """Append anchors, then keep those that `keep` indexes, optimizer state and all."""
    scene.cells = torch.cat([scene.cells, cells], 1)[:, keep].contiguous()
    for name, added in born.items():
        old = getattr(scene, name)
        new = nn.Parameter(torch.cat([old, added], -1).index_select(-1, keep))
        setattr(scene, name, new)
        for group in optimizer.param_groups:
            group["params"] = [new if param is old else param for param in group["params"]]
        if state := optimizer.state.pop(old, None):
            for moment in ("exp_avg", "exp_avg_sq"):
                padded = torch.cat([state[moment], torch.zeros_like(added)], -1)
                state[moment] = padded.index_select(-1, keep)
            optimizer.state[new] = state


def _add(totals: Tensor, index: Tensor | None, values: Tensor) -> None:
    totals.add_(values) if index is None else totals.index_add_(-1, index, values)


class Growth(nn.Module):
    """Statistics since the last refinement, and the refinement that they lead to."""

    pull: Tensor
    drawn: Tensor
    opacity: Tensor
    seen: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("pull", "drawn", "opacity", "seen"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(Growth._take_saved_count)

    def _take_saved_count(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name, buffer in self.named_buffers():
            buffer.resize_(state[prefix + name].shape)

    def reset(self, scene: AnchorScene) -> None:
        self.pull, self.drawn = (torch.zeros_like(scene.mask_logits.detach()) for _ in range(2))
        self.opacity, self.seen = (torch.zeros_like(self.pull[0]) for _ in range(2))

    @torch.no_grad()
    def observe(self, visible: Tensor | None, opacities: Tensor) -> None:
        """Add one view's values for the Gaussians of the `visible` anchors."""
        opacity = opacities.unflatten(0, (len(self.pull), -1)).sum(0)
        _add(self.opacity, visible, opacity)
        _add(self.seen, visible, torch.ones_like(opacity))

    @torch.no_grad()
    def observe_pull(self, visible: Tensor | None, drawn: Tensor, pull: Tensor) -> None:
        _add(self.pull, visible, pull.unflatten(0, (len(self.pull), -1)))
        _add(self.drawn, visible, drawn.unflatten(0, (len(self.pull), -1)).float())

    def survivors(self, scene: AnchorScene) -> Tensor:
        """Which anchors stay. One that no recent view held gets the benefit of the doubt."""
        return (self.opacity >= MIN_OPACITY * self.seen) & (scene.mask_logits.amax(0) > 0)

    def sources(
        self, scene: AnchorScene, gaussians: Gaussians, threshold: float, quota: int
    ) -> Tensor:
        """Up to `quota` Gaussians, hardest pulled first, in an empty voxel of some level."""
        # The 2 keeps a Gaussian that was glimpsed once from outranking the rest.
        score = (self.pull / (self.drawn + 2)).flatten() * (gaussians.opacities > 0)
        best = score.topk(min(4 * quota, int((score > threshold).sum()))).indices
        cells = scene.cells_at(gaussians.means[:, best])
        chosen = torch.zeros_like(best, dtype=torch.bool)
        for rank, level in enumerate(GRID_LEVELS):
            keys = cell_keys(cells // level)
            taken = torch.cat([cell_keys(scene.cells // level), keys[chosen]])
            # Finer levels ask for a harder pull, as in Scaffold-GS.
            free = (~torch.isin(keys, taken) & (score[best] > threshold * 1.5**rank)).nonzero()[
                :, 0
            ]
            chosen[free[first_of_each(keys[free])]] = True
        return best[chosen][:quota]
