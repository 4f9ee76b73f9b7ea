"""The size of the file, as a loss."""

import torch
from torch import Tensor

from compmarkgs_ns.codec import ordering
from compmarkgs_ns.codec.quantizer import Rounding
from compmarkgs_ns.training.state import LearnedScene

LOSS_PER_MEGABYTE = 0.002
BATCH, POSITION_BITS = 1536, 6
_BITS_PER_MEGABYTE = 8e6


class RateEstimate:
    """Prices a different share of the anchors at each step. Make it anew when the anchors change."""

    @torch.no_grad()
    def __init__(self, learned: LearnedScene) -> None:
        self.learned, scene = learned, learned.scene
        cells = scene.cells - scene.cells.amin(1, keepdim=True)
        self.cells = cells
        self.parents = torch.from_numpy(ordering.parents(cells.cpu().numpy())).to(cells.device)
        # Parents change slowly, so a snapshot of their symbols will do.
        table = learned.quantizer(scene, None, learned.quantizer.steps, rounding="round").table()
        self.snapshot = torch.nn.functional.pad(table, (0, 1)).T.contiguous()

    def megabytes(self, step: int, rounding: Rounding, marked: bool) -> Tensor:
        learned, scene = self.learned, self.learned.scene
        stride = -(-len(scene) // BATCH)
        index = torch.arange(step % stride, len(scene), stride, device=learned.device)
        symbols = learned.quantizer(scene, index, learned.quantizer.steps, rounding=rounding, marked=marked)
        parents = self.snapshot[self.parents[:, index]].permute(2, 0, 1)
        bits = learned.context.bits(symbols.table(), self.cells[:, index], parents)
        total = (bits.sum() + POSITION_BITS * len(index)) * (len(scene) / len(index))
        # A mask is charged its Gaussian's share of the anchor, so the last one of an anchor pays most.
        kept = (scene.mask_logits > 0).float()
        price = total.detach() / len(scene) / kept.sum(0).clamp_min(1)
        masks = (price * (scene.mask_logits - scene.mask_logits.detach())).sum()
        return (total + masks) / _BITS_PER_MEGABYTE
