"""Fitting the scene to its photos: one step, and the growth that follows some steps."""

from collections.abc import Callable
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.codec.ordering import morton_order
from compmarkgs_ns.codec.quantizer import Rounding
from compmarkgs_ns.scene.anchors import directions_from
from compmarkgs_ns.scene.growth import rearrange
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.training.frequency import frequency_error, on_high_error
from compmarkgs_ns.training.hsv import hsv_loss
from compmarkgs_ns.training.rate import EVERY, RateEstimate
from compmarkgs_ns.training.similarity import compare
from compmarkgs_ns.training.state import LearnedScene

LOSS_PER_MEGABYTE, VOLUME_WEIGHT = 0.0026, 0.01


def backpropagate(losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """Take the gradient of their sum, and return their values."""
    torch.autograd.backward(list(losses.values()))
    return {name: loss.detach() for name, loss in losses.items()}


class Fitter:
    def __init__(self, learned: LearnedScene, photos: list[Photo]) -> None:
        self.learned, self.photos = learned, photos
        self._coarse: dict[Photo, Photo] = {}
        self._rate: RateEstimate | None = None

    def _photo(self, step: int, progress: float) -> Photo:
        """Each photo once in an epoch, in an order that a resumed run repeats."""
        epoch, place = divmod(step, len(self.photos))
        photo = Random(epoch).sample(self.photos, len(self.photos))[place]
        if progress >= self.learned.settings.schedule.coarse_until:
            self._coarse.clear()
            return photo
        if photo not in self._coarse:
            self._coarse[photo] = photo.resized(photo.camera.scaled(0.5))
        return self._coarse[photo]

    def _rounding(self, progress: float) -> Rounding:
        schedule = self.learned.settings.schedule
        if progress < schedule.noise_from:
            return "none"
        return "noise" if progress < schedule.round_from else "round"

    def _by_frequency(self, progress: float) -> bool:
        settings = self.learned.settings
        return settings.fag and settings.schedule.fag_from <= progress < settings.schedule.growth[1]

    def backward(
        self, step: int, progress: float, message_loss: Callable[[Tensor], Tensor] | None
    ) -> dict[str, Tensor]:
        """Take the gradient on one photo, and return the weighted losses.

        With a `message_loss`, the marked scene is fitted, as in the paper.
        """
        learned, settings, marked = self.learned, self.learned.settings, message_loss is not None
        photo, rounding = self._photo(step, progress), self._rounding(progress)
        frequencies = photo.frequencies if self._by_frequency(progress) else None
        background = learned.background
        # So that it looks right on any background. A cut-out's frequencies are for the usual one.
        if frequencies is None or not photo.has_alpha:
            background = torch.rand_like(background)
        visible = learned.scene.visible(photo.camera)
        feature_rounding = rounding if settings.qdl else "none"
        anchors = learned.anchors(
            visible, rounding=rounding, feature_rounding=feature_rounding, marked=marked
        )
        rendering, gaussians = anchors.render(learned.scene.heads, photo.camera, background)
        image, target = rendering.image, photo.over(background)
        compared = image, target
        if photo.mask is not None:  # blanked in both, or SSIM's windows would see across the edge
            mask = photo.mask.to(image.device, non_blocking=True)
            compared, image = (image * mask, target * mask), torch.where(mask, image, target)

        weights = 1 - settings.ssim_weight, settings.squared_weight, settings.ssim_weight
        difference, (x, y, z) = compare(*compared, weights), gaussians.scales
        losses = {
            "photo": difference.loss,
            "volume": VOLUME_WEIGHT * (x * y * z).sum() / max(len(x), 1),
        }
        eligible: Tensor | float = 1.0
        if frequencies is not None:
            loss, error_map = frequency_error(image, frequencies.to(image.device))
            losses["frequency"] = settings.frequency_weight * loss
            eligible = on_high_error(error_map, rendering.centres, settings.fag_band)
        if progress >= settings.schedule.rate_from and step % EVERY == 0:
            self._rate = self._rate or RateEstimate(learned)
            losses["rate"] = (
                settings.rate
                * LOSS_PER_MEGABYTE
                * EVERY
                * self._rate.megabytes(step // EVERY, rounding, marked=marked)
            )
        if message_loss is not None:
            losses["message"] = message_loss(image)
            if settings.hsv:
                error = F.mse_loss(image, target, reduction="none")
                losses["hsv"] = settings.hsv_weight * hsv_loss(error, target)

        found = backpropagate(losses)
        learned.photo_error.lerp_(difference.mean_square, 0.02)
        learned.growth.observe(visible, gaussians.opacities)
        if progress < settings.schedule.growth[1]:
            learned.growth.observe_pull(visible, rendering.drawn, rendering.pull() * eligible)
        return found

    @torch.no_grad()
    def refine(self, optimizer: torch.optim.Optimizer, progress: float) -> None:
        """Grow, prune, and put the anchors back in Morton order."""
        learned, settings, scene = self.learned, self.learned.settings, self.learned.scene
        keep, anchors = learned.growth.survivors(scene), learned.anchors(rounding="none")
        gaussians = anchors.gaussians(
            scene.heads, directions_from(self.photos[0].camera.eye, anchors.positions)
        )
        start, end = settings.schedule.growth
        room = min(settings.max_anchors - int(keep.sum()), len(scene) // 8 + 16)
        threshold = (
            settings.fag_threshold if self._by_frequency(progress) else settings.growth_threshold
        )
        sources = learned.growth.sources(
            scene, gaussians, threshold, max(room, 0) * (start <= progress < end)
        )
        seeds = gaussians.select(sources)
        size = (seeds.scales.mean(0) / scene.voxel).clamp_min(0.5)
        born = scene.newborn(scene.features[:, sources % len(scene)], size.log())
        cells = scene.cells_at(seeds.means)
        index = torch.cat([keep, torch.ones_like(sources, dtype=torch.bool)]).nonzero()[:, 0]
        if len(index):
            order = morton_order(torch.cat([scene.cells, cells], 1)[:, index])
            rearrange(scene, optimizer, cells, born, index[order])
        learned.growth.reset(scene)
        self._rate = None
