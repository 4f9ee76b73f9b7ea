"""The size of the file, as a loss."""

import torch
from torch import Tensor

from compmarkgs_ns.codec import ordering
from compmarkgs_ns.codec.context import ContextModel
from compmarkgs_ns.codec.quantizer import Rounding
from compmarkgs_ns.training.state import LearnedScene

EVERY, BATCH, POSITION_BITS = 2, 2048, 6
_BITS_PER_MEGABYTE = 8e6


class Neighbours:
    """What the context model may know of the other anchors, which are in Morton order."""

    def __init__(self, cells: Tensor, table: Tensor) -> None:
        self.cells = cells - ordering.corner(cells)
        self.parents = torch.from_numpy(ordering.parents(self.cells.cpu().numpy())).to(cells.device)
        self.rows = torch.nn.functional.pad(table, (0, 1)).T.contiguous()  # the last is "no parent"

    def bits(self, context: ContextModel, table: Tensor, index: Tensor) -> Tensor:
        """Code lengths for `table`, the symbols of the anchors in `index`."""
        parents = self.rows[self.parents[:, index]].permute(2, 0, 1).contiguous()
        return context.bits(table.contiguous(), self.cells[:, index], parents)


class RateEstimate:
    """Prices a different share of the anchors at each step. Make it anew when anchors change."""

    @torch.no_grad()
    def __init__(self, learned: LearnedScene) -> None:
        # Parents change slowly, so a snapshot of their symbols will do.
        symbols = learned.quantizer(
            learned.scene, None, learned.quantizer.steps, rounding="round", marked=False
        )
        self.learned, self.neighbours = learned, Neighbours(learned.scene.cells, symbols.table())

    def megabytes(self, step: int, rounding: Rounding, *, marked: bool) -> Tensor:
        learned, scene = self.learned, self.learned.scene
        stride = -(-len(scene) // BATCH)
        index = torch.arange(step % stride, len(scene), stride, device=learned.device)
        symbols = learned.quantizer(
            scene, index, learned.quantizer.steps, rounding=rounding, marked=marked
        )
        bits = (
            self.neighbours.bits(learned.context, symbols.table(), index).sum() / len(index)
            + POSITION_BITS
        )
        # A mask is charged its Gaussian's share of the anchor, so an anchor's last one pays most.
        price = bits.detach() / (scene.mask_logits > 0).sum(0).clamp_min(1)
        masks = (price * (scene.mask_logits - scene.mask_logits.detach())).sum()
        return (bits * len(scene) + masks) / _BITS_PER_MEGABYTE
