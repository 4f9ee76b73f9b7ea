"""Embedding a key's bits by tuning f' alone, against renders of the unmarked scene."""

from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.codec.quantizer import Rounding
from compmarkgs_ns.training.fitter import backpropagate
from compmarkgs_ns.training.hsv import hsv_loss
from compmarkgs_ns.training.rate import EVERY, RateEstimate
from compmarkgs_ns.training.settings import decay
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.decoders import features_of
from compmarkgs_ns.watermark.exposure import Exposure
from compmarkgs_ns.watermark.keys import Key
from compmarkgs_ns.watermark.masking import tolerance

LANDMARKS = 1000
SHARPNESS, LOSS_PER_MEGABYTE, ROUND_FROM = 4.0, 0.15, 0.7
MESSAGE_WEIGHT = 5.2
ERROR_RANGE = (1e-4, 1e-3)
"""The mark is sized against the scene's own mean squared error, held within this range."""


class MessageLoss:
    """Binary cross-entropy on logits of unit size: a reading depends on their signs alone."""

    def __init__(self, key: Key, device: torch.device) -> None:
        self.decoder = key.calibration.decoder
        self.signed_readout = (key.signs()[:, None] * key.calibration.matrix()).to(device)

    def __call__(self, image: Tensor) -> Tensor:
        margins = self.signed_readout @ features_of(image, self.decoder)
        return F.softplus(-SHARPNESS * margins * (margins.square().mean() + 1e-12).rsqrt()).mean()


class Marker:
    def __init__(self, learned: LearnedScene, key: Key) -> None:
        self.learned, self.unmarked = learned, learned.finished(marked=False)
        self.message_loss, self.rate = MessageLoss(key, learned.device), RateEstimate(learned)
        self.landmarks = learned.scene.positions[:, :: 1 + len(learned.scene) // LANDMARKS].cpu()

    def losses(self, step: int, progress: float) -> dict[str, Tensor]:
        """For one sampled view. `progress` runs from 0 to 1 over the marking."""
        learned, settings = self.learned, self.learned.settings
        exposure = Exposure(self.unmarked, Random(step))
        (camera, share), background = exposure.window(self.landmarks), learned.background
        target = self.unmarked.render(camera, background).image
        rounding: Rounding = "noise" if progress < ROUND_FROM else "round"
        anchors = learned.anchors(
            learned.scene.visible(camera), feature_rounding=rounding if settings.qdl else "none"
        )
        image = anchors.render(learned.scene.heads, camera, background)[0].image
        handled = self.message_loss(exposure.handle(image, spared=0))
        message = torch.lerp(self.message_loss(image), handled, settings.handled_share)
        allowance = learned.photo_error.clamp(*ERROR_RANGE)
        error = (image - target).square().mean(0) * (share / allowance)
        losses = {
            "visibility": (error / tolerance(target)).mean(),
            "message": MESSAGE_WEIGHT * settings.mark_strength * message,
        }
        if settings.hsv:
            losses["hsv"] = settings.hsv_weight * hsv_loss(error, target)
        if step % EVERY == 0:
            price = settings.rate * LOSS_PER_MEGABYTE * EVERY
            losses["rate"] = price * self.rate.megabytes(step // EVERY, "noise", marked=True)
        return losses

    def step(self, optimizer: torch.optim.Optimizer, step: int, steps: int) -> dict[str, Tensor]:
        learned = self.learned
        for group in optimizer.param_groups:
            group["lr"] = decay(learned.settings.learning_rates.marks, step / steps)
        learned.requires_grad_(False).scene.marks.requires_grad_()
        losses = backpropagate(self.losses(step, step / steps))
        optimizer.step()
        optimizer.zero_grad()
        return losses
