"""Everything that training learns, as one module."""

import torch
from torch import Tensor, nn

from compmarkgs_ns.codec.context import ContextModel
from compmarkgs_ns.codec.quantizer import Quantizer, Rounding
from compmarkgs_ns.render.columns import take
from compmarkgs_ns.scene.anchors import Anchors
from compmarkgs_ns.scene.growth import Growth
from compmarkgs_ns.scene.trainable import AnchorScene
from compmarkgs_ns.training.settings import Settings


class LearnedScene(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.scene = AnchorScene(settings.layout)
        self.quantizer = Quantizer(settings.layout, *settings.base_steps)
        self.context = ContextModel(settings.layout, settings.context_model)
        self.growth = Growth()

    @property
    def device(self) -> torch.device:
        return self.scene.cells.device

    def anchors(
        self,
        index: Tensor | None = None,
        *,
        rounding: Rounding = "round",
        feature_rounding: Rounding | None = None,
        marked: bool = True,
    ) -> Anchors:
        """The anchors in `index`, or all, as a decoder would have them."""
        scene, steps = self.scene, self.quantizer.steps
        symbols = self.quantizer(
            scene, index, steps, rounding=rounding, feature_rounding=feature_rounding, marked=marked
        )
        return symbols.anchors(take(scene.positions, index), scene.voxel, steps)
