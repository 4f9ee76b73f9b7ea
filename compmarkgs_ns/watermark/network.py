"""Our decoder's network: convolutions on the LL band, pooled into one feature vector.

It multiplies two branches. The *residual* is the chroma that the nearby luma does not explain:
natural pictures have little. The *carriers* are patterns that follow the picture's own tones and
structure, so they stay on a surface however it is seen. Their mean products say how much of each
carrier was added. Every filter is round, so turning or mirroring a picture changes nothing.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from compmarkgs_ns.imaging import blur, to_ycbcr

CARRIERS, SIGMAS = 96, (1.2, 3.0)
PATTERNS = len(SIGMAS) * CARRIERS
FEATURES = 2 * PATTERNS
"""For Cb and then Cr, one for each scale and carrier."""


@dataclass(frozen=True)
class LumaFit:
    """A linear fit of any plane to the luma, within a Gaussian window."""

    sigma: float
    detail: Tensor
    energy: Tensor

    @classmethod
    def of(cls, luma: Tensor, sigma: float) -> "LumaFit":
        detail = luma - blur(luma, sigma)
        return cls(sigma, detail, blur(detail.square(), sigma))

    def residual(self, planes: Tensor) -> Tensor:
        detail = planes - blur(planes, self.sigma)
        return detail - blur(detail * self.detail, self.sigma) * (
            self.detail / (self.energy + 1e-4)
        )

    def transposed(self, planes: Tensor) -> Tensor:
        """The adjoint of `residual`."""
        slope = blur(planes * (self.detail / (self.energy + 1e-4)), self.sigma)
        planes = planes - slope * self.detail
        return planes - blur(planes, self.sigma)


@dataclass(frozen=True)
class Analysis:
    fits: list[LumaFit]
    trust: Tensor
    """(scales, h, w)"""
    residuals: Tensor
    """(2 * scales, h, w), weighted by trust."""
    carriers: Tensor
    """(CARRIERS, h, w)"""

    def features(self) -> Tensor:
        sums = self.residuals.flatten(1) @ self.carriers.flatten(1).T
        return sums.flatten() / self.trust[0].numel()

    def patterns(self, mix: Tensor | None = None) -> Tensor:
        """The change of chroma that raises each feature most: (PATTERNS, h, w), or their `mix`."""
        scales = zip(self.fits, self.trust, strict=True)
        if mix is None:
            return torch.cat([fit.transposed(self.carriers * trust) for fit, trust in scales])
        mixed = (part @ self.carriers.flatten(1) for part in mix.chunk(len(SIGMAS), 1))
        parts = [
            f.transposed(m.view(-1, *t.shape) * t) for (f, t), m in zip(scales, mixed, strict=True)
        ]
        return torch.stack(parts).sum(0)


def _pointwise(layer: nn.Linear, planes: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight, planes.flatten(1)).view(
        -1, *planes.shape[1:]
    )


class FeatureNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.waves, self.judge, self.verdict = (
            nn.Linear(7, CARRIERS),
            nn.Linear(7, 12),
            nn.Linear(12, 2),
        )
        nn.init.normal_(self.waves.weight, 0, 0.8)
        nn.init.uniform_(self.waves.bias, -math.pi, math.pi)
        nn.init.zeros_(self.verdict.weight)

    def analyse(self, band: Tensor) -> Analysis:
        """`band` is a (3, h, w) LL band. Only the residuals pass a gradient back to it: through
        the carriers it would differ from view to view, and waste the mark on noise."""
        ycbcr = to_ycbcr(band / 2)
        luma, chroma = ycbcr[:1].detach(), ycbcr[1:]
        fits = [LumaFit.of(luma, sigma) for sigma in SIGMAS]
        residuals = torch.stack([fit.residual(chroma) for fit in fits], 1)
        squares = residuals.detach().square().sum(0)
        power = (
            torch.stack([blur(p, sigma) for p, sigma in zip(squares, SIGMAS, strict=True)]) + 3e-5
        )
        energy = torch.cat([fit.energy for fit in fits])

        soft, near, middle, far = (blur(luma, sigma) for sigma in (0.5, 1.0, 2.0, 4.0))
        level, contrast = (
            soft.clamp_min(0) + 0.15,
            (blur((luma - middle).square(), 2.0) + 1e-4).sqrt(),
        )
        tone, tint = level.log(), blur(chroma.detach(), 1.0) / level
        bands = torch.cat([soft - near, near - middle, (middle - far) / 2]) / contrast
        context = torch.cat([8 * tone, 3 * tint, 1.2 * bands, 0.3 * contrast.log()])
        cues = [(power.log() + 8) / 2, ((energy + 1e-5).log() + 7) / 3, 2 * tone + 1, bands[1:2]]
        cues = torch.cat([*cues, 2 * tint.abs().sum(0, keepdim=True)])
        belief = _pointwise(self.verdict, _pointwise(self.judge, cues).tanh())
        # Flat areas give nothing, so a background or a border does not dilute the reading.
        trust = belief.exp() * power.rsqrt() * (energy / (energy + 1e-5))
        carriers = _pointwise(self.waves, context).sin_()
        return Analysis(fits, trust, (residuals * trust).flatten(0, 1), carriers)

    def forward(self, band: Tensor) -> Tensor:
        return self.analyse(band).features()
