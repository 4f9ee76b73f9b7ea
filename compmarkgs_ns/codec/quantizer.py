"""From a training scene's parameters to symbols, by rounding or by its noisy stand-in."""

import math
import random
from functools import lru_cache, partial
from typing import Literal

import torch
from torch import Tensor, nn

from compmarkgs_ns.codec.symbols import REACH_STEP, Geometry, Symbols, feature_steps
from compmarkgs_ns.render.columns import take
from compmarkgs_ns.scene.anchors import Anchors
from compmarkgs_ns.scene.heads import Layout
from compmarkgs_ns.scene.trainable import AnchorScene
from compmarkgs_ns.watermark.embedding import (
    QuantizationDistortion,
    embed,
    round_through,
)

Rounding = Literal["none", "noise", "round"]
MAX_DRIFT = math.log(4)
_POOL_SLACK = 1 << 16


@lru_cache(maxsize=32)
def _noise_pool(size: int, device: torch.device) -> Tensor:
    generator = torch.Generator(device).manual_seed(0)
    return torch.rand(size + _POOL_SLACK, generator=generator, device=device) - 0.5


def uniform_noise(like: Tensor) -> Tensor:
    """U(-1/2, 1/2), as a random window on a pool: torch's CPU generator is slow and serial."""
    pool = _noise_pool(1 << like.numel().bit_length(), like.device)
    start = random.randrange(len(pool) - like.numel())
    return pool[start : start + like.numel()].view(like.shape)


def _snap(values: Tensor, rounding: Rounding) -> Tensor:
    if rounding == "noise":
        return values + uniform_noise(values)
    return round_through(values) if rounding == "round" else values


def _geometry(
    scene: AnchorScene, index: Tensor | None, steps: Tensor, rounding: Rounding
) -> Geometry:
    rows = partial(take, index=index)
    logits, reach = rows(scene.mask_logits), rows(scene.log_reach) / REACH_STEP
    # The offsets absorb the rounding of their unit, so it can be coarse at no cost.
    coarse = round_through(reach)
    offsets = rows(scene.offsets) * (((reach - coarse) * REACH_STEP).exp() / steps[-1])[:, None]
    return Geometry(
        masks=(logits > 0).float() + (logits - logits.detach()),
        reach=coarse,
        size=_snap(rows(scene.log_size) / steps[:3], rounding),
        offsets=_snap(offsets, rounding),
    )


def _features(scene: AnchorScene, index: Tensor | None, marked: bool) -> Tensor:
    features = take(scene.features, index)
    return embed(features, take(scene.marks, index)) if marked else features


class Quantizer(nn.Module):
    """Holds the step sizes. Training may move each by a factor of four from its base."""

    base: Tensor

    def __init__(
        self, layout: Layout, size_step: float, feature_step: float, offset_step: float
    ) -> None:
        super().__init__()
        base = [size_step] * 3 + [feature_step] * layout.features + [offset_step]
        self.register_buffer("base", torch.tensor(base)[:, None])
        self.drift = nn.Parameter(torch.zeros_like(self.base))
        self.qdl = QuantizationDistortion(layout.features)

    @property
    def steps(self) -> Tensor:
        return self.base * (MAX_DRIFT * (self.drift / MAX_DRIFT).tanh()).exp()

    def forward(
        self,
        scene: AnchorScene,
        index: Tensor | None,
        steps: Tensor,
        *,
        rounding: Rounding,
        marked: bool = True,
    ) -> Symbols:
        """The symbols of the anchors in `index`, or of all."""
        features = _features(scene, index, marked)
        level = self.qdl(features, take(scene.slack, index))
        symbols = _snap(features / feature_steps(level, steps), rounding)
        return Symbols(level, symbols, _geometry(scene, index, steps, rounding))

    def anchors(
        self,
        scene: AnchorScene,
        index: Tensor | None,
        *,
        rounding: Rounding,
        feature_rounding: Rounding | None = None,
        marked: bool = True,
    ) -> Anchors:
        """What those symbols stand for, in half the passes over the features."""
        steps, features = self.steps, _features(scene, index, marked)
        if (feature_rounding := feature_rounding or rounding) != "none":
            q = feature_steps(self.qdl(features, take(scene.slack, index)), steps)
            if feature_rounding == "noise":
                error = uniform_noise(features)
            else:
                exact = features.detach() / q.detach()
                error = exact.round().sub_(exact)
            features = torch.addcmul(features, error, q)
        geometry = _geometry(scene, index, steps, rounding)
        return geometry.anchors(take(scene.positions, index), features, scene.voxel, steps)
