"""One training step, and the schedule that it follows."""

from random import Random

import torch
from torch import Tensor

from compmarkgs_ns.codec.ordering import morton_codes
from compmarkgs_ns.codec.quantizer import Rounding
from compmarkgs_ns.render import Rendering
from compmarkgs_ns.scene.anchors import Gaussians, directions_from
from compmarkgs_ns.scene.growth import rearrange
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.training.frequency import frequency_error, on_high_error
from compmarkgs_ns.training.hsv import hsv_loss
from compmarkgs_ns.training.rate import LOSS_PER_MEGABYTE, RateEstimate
from compmarkgs_ns.training.settings import Settings, Span
from compmarkgs_ns.training.similarity import ssim
from compmarkgs_ns.training.state import LearnedScene

MASK_TRAVEL = 40.0
"""How far a mask's logit can move in a whole run."""


def _groups(learned: LearnedScene) -> dict[str, list[Tensor]]:
    scene, heads = learned.scene, learned.scene.heads
    return {
        "features": [scene.features],
        "marks": [scene.marks],
        "offsets": [scene.offsets],
        "scalings": [scene.log_reach, scene.log_size],
        "masks": [scene.mask_logits],
        "opacity": [*heads.opacity.parameters()],
        "covariance": [*heads.trunk.parameters(), *heads.scale.parameters(), *heads.rotation.parameters()],
        "colour": [*heads.colour_trunk.parameters(), *heads.colour.parameters()],
        "qdl": [*learned.quantizer.qdl.parameters()],
        "steps": [learned.quantizer.drift],
        "context": [*learned.context.parameters()],
    }


def decay(rates: Span, progress: float) -> float:
    return rates[0] ** (1 - progress) * rates[1] ** progress


class Fitter:
    def __init__(self, learned: LearnedScene, settings: Settings, photos: list[Photo], background: Tensor, steps: int) -> None:
        self.learned, self.settings, self.photos, self.steps = learned, settings, photos, steps
        self.background = background.to(learned.device)
        groups = [{"name": name, "params": params} for name, params in _groups(learned).items()]
        self.optimizer = torch.optim.Adam(groups, eps=1e-15, fused=True)
        self._coarse: dict[Photo, Photo] = {}
        self._rate: RateEstimate | None = None
        if learned.growth.seen.shape != (len(learned.scene),):
            learned.growth.reset(learned.scene)

    def _photo(self, step: int) -> Photo:
        """Each photo once in an epoch, in an order that a resumed run repeats."""
        epoch, place = divmod(step, len(self.photos))
        photo = Random(epoch).sample(self.photos, len(self.photos))[place]
        if step >= self.settings.schedule.coarse_until * self.steps:
            self._coarse.clear()
            return photo
        if photo not in self._coarse:
            self._coarse[photo] = photo.resized(photo.camera.scaled(0.5))
        return self._coarse[photo]

    def _rounding(self, progress: float) -> Rounding:
        schedule = self.settings.schedule
        if progress < schedule.noise_from:
            return "none"
        return "noise" if progress < schedule.round_from else "round"

    def _set_learning_rates(self, progress: float) -> None:
        for group in self.optimizer.param_groups:
            name, waiting = group["name"], progress < self.settings.schedule.rate_from
            if name in ("masks", "qdl", "steps") and waiting:
                group["lr"] = 0.0  # with bits free, they would only drift
            elif name == "masks":
                group["lr"] = min(MASK_TRAVEL / self.steps, 0.02)
            else:
                group["lr"] = decay(getattr(self.settings.learning_rates, name), progress)

    def step(self, step: int) -> dict[str, Tensor]:
        """Train on one view, and return the weighted losses."""
        settings, schedule, learned = self.settings, self.settings.schedule, self.learned
        progress, random = step / self.steps, Random(step)
        self._set_learning_rates(progress)
        photo, rounding = self._photo(step), self._rounding(progress)
        growing = progress < schedule.growth[1]
        by_frequency = settings.fag and growing and progress >= schedule.fag_from and photo.frequencies is not None
        background = self.background
        if photo.has_alpha and not by_frequency:  # so that the scene looks right on any background
            background = torch.rand(3, device=learned.device)

        visible = learned.scene.visible(photo.camera)
        anchors = learned.anchors(visible, rounding=rounding, feature_rounding=None if settings.qdl else "none", marked=False)
        rendering, gaussians = anchors.render(learned.scene.heads, photo.camera, background)
        image, target = rendering.image, photo.over(background)
        if photo.mask is not None:
            image = torch.where(photo.mask.to(image.device), image, target)
        losses = {
            "l1": (1 - settings.ssim_weight) * torch.nn.functional.l1_loss(image, target),
            "ssim": settings.ssim_weight * (1 - ssim(image, target)[0]),
        }
        eligible = None
        if by_frequency:
            loss, error = frequency_error(image, photo.frequencies.to(image.device))
            losses["frequency"] = settings.frequency_weight * loss
            eligible = on_high_error(error, rendering.centres, settings.fag_band)
        if progress >= schedule.rate_from:
            self._rate = self._rate or RateEstimate(learned)
            size = self._rate.megabytes(step, rounding, False)
            losses["rate"] = settings.rate * LOSS_PER_MEGABYTE * size

        torch.stack(list(losses.values())).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._observe(visible, rendering, gaussians, growing, eligible)
        if (step + 1) % max(self.steps // schedule.refinements, 20) == 0:
            self._refine(progress, by_frequency)
        return {name: loss.detach() for name, loss in losses.items()}

    def _observe(self, visible: Tensor, rendering: Rendering, gaussians: Gaussians, growing: bool, eligible: Tensor | None) -> None:
        pull = rendering.pull() if eligible is None else rendering.pull() * eligible
        self.learned.growth.observe(visible, gaussians.opacities, rendering.drawn, pull)

    @torch.no_grad()
    def _refine(self, progress: float, by_frequency: bool) -> None:
        """Grow, prune, and put the anchors back in Morton order."""
        settings, learned, scene = self.settings, self.learned, self.learned.scene
        keep = learned.growth.survivors(scene)
        anchors = learned.anchors(rounding="none")
        gaussians = anchors.gaussians(scene.heads, directions_from(self.photos[0].camera.eye, anchors.positions))
        start, end = settings.schedule.growth
        quota = min(settings.max_anchors - int(keep.sum()), len(scene) // 8) * (start <= progress < end)
        threshold = settings.fag_threshold if by_frequency else settings.growth_threshold
        sources = learned.growth.sources(scene, gaussians, threshold, max(quota, 0))
        seeds = gaussians.select(sources)
        size = (seeds.scales.mean(0) / scene.voxel).clamp_min(0.5)
        born = scene.newborn(scene.features[:, sources % len(scene)], size.log())
        cells = scene.cells_at(seeds.means)
        index = torch.cat([keep, torch.ones_like(sources, dtype=torch.bool)]).nonzero()[:, 0]
        if len(index):
            everyone = torch.cat([scene.cells, cells], 1)[:, index].cpu().numpy()
            order = morton_codes(everyone - everyone.min(1, keepdims=True)).argsort(kind="stable")
            rearrange(scene, self.optimizer, cells, born, index[torch.from_numpy(order).to(index.device)])
        # A Gaussian that has faded out is dropped for good.
        learned.growth.reset(scene)
        self._rate = None
