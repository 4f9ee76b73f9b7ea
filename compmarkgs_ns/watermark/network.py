"""Our decoder's network: convolutions on the LL band, pooled into one feature vector.

It multiplies two branches. The *carriers* are patterns that follow the picture's own structure,
so they move with a surface however it is seen. The *residual* estimates what was added to the
picture. Their mean product measures how much of each carrier was added to each colour channel.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from compmarkgs_ns.imaging import blur, to_ycbcr

CARRIERS = 32
FEATURES = 3 * CARRIERS


def _halve(planes: Tensor) -> Tensor:
    return F.avg_pool2d(planes, 2)


def _pointwise(layer: nn.Linear, planes: Tensor) -> Tensor:
    weight = layer.weight.expand(len(planes), -1, -1)
    return torch.baddbmm(layer.bias[:, None], weight, planes.flatten(2)).unflatten(
        2, planes.shape[2:]
    )


class Carriers(nn.Module):
    """Built from round filters alone, so turning or mirroring the picture turns the carriers."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.first = nn.Linear(12, width)
        self.spread = nn.Linear(width, 16)
        self.second = nn.Linear(width + 32, width)
        self.last = nn.Linear(width, CARRIERS)
        self.waves = nn.Linear(6, width)
        self.mix = nn.Linear(width, CARRIERS)
        nn.init.normal_(self.waves.weight, 0, 0.8)
        nn.init.uniform_(self.waves.bias, -3.14, 3.14)

    def forward(self, ycbcr: Tensor) -> Tensor:
        luma = ycbcr[:, :1]
        smooth = blur(luma, 1.0)
        detail = _halve((luma - smooth).square())
        levels = [_halve(smooth)]
        levels += [blur(levels[0], sigma) for sigma in (1.0, 2.0, 4.0, 8.0)]
        stack = torch.cat(levels, 1)
        bands = stack[:, :-1] - stack[:, 1:]
        energy = blur(torch.cat([detail, bands[:, :2].square()], 1), 1.0) + 3e-5
        contrast = blur(energy.sum(1, keepdim=True), 3.0)
        tint = blur(_halve(ycbcr[:, 1:]), 2.5) / (levels[2] + 0.15)
        context = [
            2.5 * bands * contrast.rsqrt(),
            (3 * energy / contrast).log(),
            0.5 * contrast.log() + 3,
            2 * (levels[1].clamp_min(0) + 0.1).log() + 1.2,
            (stack[:, :1] - stack[:, 3:4]) / (stack[:, 3:4] + 0.1) * 3,
            3 * tint,
        ]
        hidden = F.gelu(_pointwise(self.first, torch.cat(context, 1)))
        spread = _pointwise(self.spread, hidden)
        around = [hidden, 2 * blur(spread, 1.0), 3 * blur(spread, 2.5)]
        broad = _pointwise(self.last, F.gelu(_pointwise(self.second, torch.cat(around, 1))))
        # Functions of a point's own colour stay the same from every side of an intricate object.
        soft, surround = blur(ycbcr, 0.7), blur(luma, 2.5)
        level = soft[:, :1].clamp_min(0) + 0.15
        local = [
            8 * level.log(),
            3 * (surround.clamp_min(0) + 0.15).log(),
            3 * soft[:, 1:] / level,
            8 * (luma - smooth) / level,
            0.3 * (blur((luma - smooth).square(), 1.0) + 3e-5).log(),
        ]
        fine = _pointwise(self.mix, _pointwise(self.waves, torch.cat(local, 1)).sin())
        return fine + F.interpolate(broad, luma.shape[2:], mode="bilinear")


class Residual(nn.Module):
    """What luma and the surroundings fail to explain, weighted by how far it can be trusted."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.fine = nn.Conv2d(8, width, 4, stride=2, padding=1)
        self.coarse = nn.Conv2d(8, width, 3, padding=1)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(3))
        self.up = nn.Conv2d(width, 64, 1)
        self.detail = nn.Conv2d(8, 16, 3, padding=1)
        self.out = nn.Conv2d(16, 3, 3, padding=1)

    @staticmethod
    def _cues(ycbcr: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        """Detail that is left once chroma is fitted to luma nearby, and the local activity."""
        mean = blur(ycbcr, sigma)
        detail = ycbcr - mean
        moments = blur(detail * detail[:, :1], sigma)
        slope = moments[:, 1:] / (moments[:, :1] + 1e-4)
        left = torch.cat([detail[:, :1], detail[:, 1:] - slope * detail[:, :1]], 1)
        power = blur(left.square(), sigma) + 2e-5
        noise = power[:, 1:].sum(1, keepdim=True)
        cues = [
            left * power.rsqrt(),
            detail[:, 1:] * (noise + 0.1 * power[:, :1]).rsqrt(),
            0.5 * power.log() + 4,
        ]
        return torch.cat(cues, 1).contiguous(memory_format=torch.channels_last), moments[:, :1]

    def forward(self, ycbcr: Tensor) -> Tensor:
        fine, activity = self._cues(ycbcr, 2.0)
        coarse, _ = self._cues(_halve(ycbcr), 2.5)
        hidden = self.fine(fine) + self.coarse(coarse)
        for block in self.blocks:
            hidden = hidden + block(F.gelu(hidden))
        # Flat areas give nothing, so a background or a border does not dilute the reading.
        detail = self.detail(fine) + F.pixel_shuffle(self.up(F.gelu(hidden)), 2)
        return self.out(F.gelu(detail)) * (activity / (activity + 1e-5))


class FeatureNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.carriers = Carriers()
        self.residual = Residual()

    def forward(self, band: Tensor) -> Tensor:
        """(B, 3, h, w) LL bands to (B, FEATURES)."""
        ycbcr = to_ycbcr(band[..., : band.shape[2] & -2, : band.shape[3] & -2] / 2)
        residual, carriers = self.residual(ycbcr).flatten(2), self.carriers(ycbcr).flatten(2)
        return (residual @ carriers.mT).flatten(1) / residual.shape[-1]
