"""A whole training run: fit, calibrate, make the key, mark."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.scene.seeding import Points, seed
from compmarkgs_ns.training.fitter import Fitter
from compmarkgs_ns.training.marker import Marker, MessageLoss
from compmarkgs_ns.training.settings import Settings, decay
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.keys import Key

MASK_TRAVEL = 40.0
"""How far a mask's logit can move in a whole run."""
MIN_MARK_STEPS = 200
JOINT_MESSAGE_WEIGHT = 0.045
"""The paper's 0.45, over the 10 by which it multiplies the other losses."""


def _parameter_groups(learned: LearnedScene) -> list[dict[str, object]]:
    scene, heads = learned.scene, learned.scene.heads
    groups = {
        "features": [scene.features],
        "marks": [scene.marks],
        "offsets": [scene.offsets],
        "scalings": [scene.log_reach, scene.log_size],
        "masks": [scene.mask_logits],
        "opacity": [*heads.opacity.parameters()],
        "covariance": [
            *heads.trunk.parameters(),
            *heads.scale.parameters(),
            *heads.rotation.parameters(),
        ],
        "colour": [*heads.colour_trunk.parameters(), *heads.colour.parameters()],
        "qdl": [*learned.quantizer.qdl.parameters()],
        "steps": [learned.quantizer.drift],
        "context": [*learned.context.parameters()],
        "slack": [scene.slack],
    }
    return [{"name": name, "params": params} for name, params in groups.items()]


def start(
    learned: LearnedScene, photos: list[Photo], sparse: Points | None, background: Tensor
) -> None:
    """Give a new scene its first anchors."""
    seed(
        learned.scene, photos, sparse, learned.settings.initial_anchors, learned.settings.voxel_size
    )
    learned.viewpoints = Viewpoints.of([photo.camera for photo in photos], learned.scene.positions)
    learned.background.copy_(background)
    learned.growth.reset(learned.scene)


def first_marking_step(steps: int, settings: Settings) -> int:
    """A short run gives up a larger share of its steps, so that it still ends marked."""
    marking = max(round(steps * (1 - settings.schedule.mark_from)), min(MIN_MARK_STEPS, steps // 2))
    return max(steps - marking, 1)


class Run:
    def __init__(self, learned: LearnedScene, photos: list[Photo], seed: int = 0) -> None:
        """`learned.progress.planned` must be set."""
        self.learned, self.seed = learned, seed
        self.fitter = Fitter(learned, photos)
        self.optimizer = torch.optim.Adam(_parameter_groups(learned), eps=1e-15, fused=True)
        self._marker: Marker | None = None
        self._message_loss: MessageLoss | None = None
        self.mark_start = first_marking_step(learned.progress.planned, learned.settings)

    def load_optimizer(self, saved: dict[str, Any]) -> None:
        """Groups that an earlier release lacked come last, and start afresh."""
        added = self.optimizer.state_dict()["param_groups"][len(saved["param_groups"]) :]
        self.optimizer.load_state_dict(saved | {"param_groups": saved["param_groups"] + added})

    def _set_learning_rates(self, step: int, progress: float) -> None:
        settings, steps = self.learned.settings, self.learned.progress.planned
        elapsed = step / steps if settings.joint_marking else min(step / self.mark_start, 1)
        for group in self.optimizer.param_groups:
            if (
                group["name"] in ("masks", "qdl", "steps", "slack")
                and progress < settings.schedule.rate_from
            ):
                group["lr"] = 0.0  # while bits are free, these would only drift
            elif group["name"] == "masks":
                # Once the other rates have run down, nothing could make up for a dropped Gaussian.
                group["lr"] = min(MASK_TRAVEL / steps, 0.02) * (elapsed < 1)
            else:
                group["lr"] = decay(getattr(settings.learning_rates, group["name"]), elapsed)

    def _key(self) -> Key:
        progress = self.learned.progress
        if progress.fingerprint:
            return self.learned.find_key()[1]
        path, key = progress.request.fulfil(
            self.learned.finished(marked=False), Path(progress.key_path), progress.planned
        )
        progress.key_path, progress.fingerprint = str(path), key.fingerprint
        return key

    def _joint_loss(self, marking: float) -> Callable[[Tensor], Tensor]:
        loss = self._message_loss = self._message_loss or MessageLoss(
            self._key(), self.learned.device
        )
        weight = JOINT_MESSAGE_WEIGHT * self.learned.settings.mark_strength * min(2 * marking, 1)
        return lambda image: weight * loss(image)

    def step(self) -> dict[str, Tensor]:
        """Take the next step, and return its weighted losses."""
        learned, settings = self.learned, self.learned.settings
        step, steps, mark_from = (
            learned.progress.done,
            learned.progress.planned,
            settings.schedule.mark_from,
        )
        # Seeded by the step, so that a resumed run draws what an unbroken one would.
        random.seed(self.seed * 1_000_003 + step)
        torch.default_generator.manual_seed(self.seed * 1_000_003 + step)
        marking = (step - self.mark_start) / max(steps - self.mark_start, 1)
        marked = settings.watermark and marking >= 0
        if marked and not settings.joint_marking:
            self._marker = self._marker or Marker(learned, self._key())
            losses = self._marker.step(
                self.optimizer, step - self.mark_start, steps - self.mark_start
            )
        else:
            progress = mark_from * min(step / self.mark_start, 1) + (1 - mark_from) * max(
                marking, 0
            )
            self._set_learning_rates(step, progress)
            losses = self.fitter.backward(
                step, progress, self._joint_loss(marking) if marked else None
            )
            self.optimizer.step()
            self.optimizer.zero_grad()
            if (step + 1) % max(steps // settings.schedule.refinements, 20) == 0:
                self.fitter.refine(self.optimizer, progress)
        learned.progress.done += 1
        return losses
