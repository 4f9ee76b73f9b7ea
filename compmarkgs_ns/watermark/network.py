"""Our decoder's network: convolutions on the LL band, pooled into one feature vector.

It multiplies two branches. The *residual* is the chroma that the nearby luma does not explain:
natural pictures have little. The *carriers* are patterns that follow the picture's own tones and
structure, so they stay on a surface however it is seen. Their mean products say how much of each
carrier was added. Every filter is round, so turning or mirroring a picture changes nothing.

This runs at two scales. The fine one reads clean pictures best, and the coarse one outlasts JPEG.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from compmarkgs_ns.imaging import blur, halve, to_ycbcr

CARRIERS, SCALES, WINDOW = 96, 2, 1.6
PATTERNS = SCALES * CARRIERS
FEATURES = 2 * PATTERNS
"""For Cb and then Cr, one for each scale and carrier."""
_KERNEL_FROM = 250_000
"""Reading fewer pixels than this does not repay loading the kernel."""


def _high_pass(planes: Tensor) -> Tensor:
    return planes - blur(planes, WINDOW)


def _carriers(context: Tensor, waves: nn.Linear) -> Tensor:
    return torch.addmm(waves.bias[:, None], waves.weight, context).sin_()


def plain_products(residual: Tensor, context: Tensor, waves: nn.Linear) -> Tensor:
    """A CPU takes the pixels in runs whose carriers fit its cache."""
    run = 2048 if context.is_cpu else context.shape[1]
    pairs = zip(residual.split(run, 1), context.split(run, 1), strict=True)
    return torch.stack([chroma @ _carriers(part, waves).T for chroma, part in pairs]).sum(0)


@dataclass(frozen=True)
class Analysis:
    """One scale of one picture."""

    detail: Tensor
    """(1, h, w) high-passed luma."""
    regressor: Tensor
    """The same, over its local energy."""
    trust: Tensor
    """(1, h, w)"""
    residual: Tensor
    """(2, h, w), weighted by trust."""
    context: Tensor
    """(7, h, w) the measures that the carriers follow."""
    waves: nn.Linear

    @cached_property
    def carriers(self) -> Tensor:
        """(CARRIERS, h, w)"""
        return _carriers(self.context.flatten(1), self.waves).view(-1, *self.trust.shape[1:])

    def features(self) -> Tensor:
        """(2, CARRIERS)"""
        inputs = self.residual.flatten(1), self.context.flatten(1), self.waves
        pays = self.residual.requires_grad or self.trust.numel() >= _KERNEL_FROM
        if self.waves.weight.requires_grad or not (pays and self.residual.is_cpu):
            return plain_products(*inputs) / self.trust.numel()
        from compmarkgs_ns.watermark.carrier_kernel import Products  # Numba is slow to import

        return Products.apply(*inputs) / self.trust.numel()

    def patterns(self, mix: Tensor | None = None) -> Tensor:
        """The change of chroma that raises each feature most, or each row of `mix` of them."""
        planes = self.carriers if mix is None else torch.tensordot(mix, self.carriers, 1)
        planes = planes * self.trust
        return _high_pass(planes - blur(planes * self.regressor, WINDOW) * self.detail)


def pooled(analyses: list[Analysis]) -> Tensor:
    return torch.cat([analysis.features() for analysis in analyses], 1).flatten()


def _analyse(ycbcr: Tensor, waves: nn.Linear) -> Analysis:
    luma, chroma = ycbcr[:1].detach(), ycbcr[1:]
    detail, colour = _high_pass(luma), _high_pass(chroma)
    energy = blur(detail.square(), WINDOW)
    regressor = detail / (energy + 1e-4)
    residual = colour - blur(colour * detail, WINDOW) * regressor
    power = blur(residual.detach().square().sum(0, keepdim=True), WINDOW)
    # Flat areas give nothing, so a background or a border does not dilute the reading.
    trust = (power + 3e-5).rsqrt() * (energy / (energy + 1e-5))

    soft, near, middle, far = (blur(luma, sigma) for sigma in (0.5, 1.0, 2.0, 4.0))
    level, contrast = soft.clamp_min(0) + 0.15, (blur(energy, 1.0) + 1e-4).sqrt()
    bands = torch.cat([soft - near, near - middle, (middle - far) / 2]) / contrast
    tint = blur(chroma.detach(), 1.0) / level
    context = torch.cat([8 * level.log(), 3 * tint, 1.2 * bands, 0.3 * contrast.log()])
    return Analysis(detail, regressor, trust, residual * trust, context, waves)


class FeatureNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = nn.Linear(7, CARRIERS), nn.Linear(7, CARRIERS)
        for waves in (self.fine, self.coarse):
            nn.init.normal_(waves.weight, 0, 0.8)
            nn.init.uniform_(waves.bias, -math.pi, math.pi)

    def analyse(self, band: Tensor) -> list[Analysis]:
        """`band` is a (3, h, w) LL band. Only the residuals pass a gradient back to it: through
        the carriers it would differ from view to view, and waste the mark on noise."""
        ycbcr = to_ycbcr(band / 2)
        halved = halve(blur(ycbcr, 0.8))
        return [_analyse(ycbcr, self.fine), _analyse(halved, self.coarse)]

    def forward(self, band: Tensor) -> Tensor:
        return pooled(self.analyse(band))
