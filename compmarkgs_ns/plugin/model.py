"""The scene as Nerfstudio's viewer, renderer and evaluator see it."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.plugin.cameras import from_nerfstudio
from compmarkgs_ns.plugin.metrics import image_metrics
from compmarkgs_ns.plugin.panel import MarkPanel
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.training.settings import Settings
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.detection import bit_accuracy
from compmarkgs_ns.watermark.keys import Key


@dataclass
class CompMarkGSModelConfig(Settings, ModelConfig):
    _target: type = field(default_factory=lambda: CompMarkGSModel)
    key_file: Path | None = None
    """The key to mark with, made if it does not exist. By default, a new one in your keyring."""
    message: str | None = None
    """What a verdict reports, such as your name. By default, the scene's name."""
    message_bits: Literal[32, 48, 64] = 48
    """The length of the mark."""
    hidden_checkpoint: Path | None = None
    """Mark for this HiDDeN decoder, as the paper does, in place of ours."""

    def settings(self) -> Settings:
        return Settings(**{entry.name: getattr(self, entry.name) for entry in fields(Settings)})


class CompMarkGSModel(SplatfactoModel):
    """A SplatfactoModel in name only: so the viewer knows a splat's depth and background."""

    config: CompMarkGSModelConfig

    def populate_modules(self) -> None:
        self.learned, self.panel = LearnedScene(self.config.settings()), MarkPanel()
        self._background: Tensor | None = None
        self._scenes: dict[tuple[int, bool], Scene] = {}
        self._key: Key | None = None

    def __dir__(self) -> list[str]:
        """The viewer reads every attribute, and splatfacto's properties have no meaning here."""
        return [
            n for n in super().__dir__() if not isinstance(vars(SplatfactoModel).get(n), property)
        ]

    @property
    def means(self) -> Tensor:
        return self.learned.scene.positions.T

    def get_param_groups(self) -> dict[str, list]:
        return {}  # the training step has its own optimizer, and needs no Nerfstudio

    def get_training_callbacks(self, training_callback_attributes: Any) -> list:
        return []

    def set_background(self, background_color: Tensor) -> None:
        self._background = background_color

    def scene(self, *, marked: bool = True) -> Scene:
        """As export would round it. Kept until the next training step."""
        state = self.learned.progress.done, marked
        if state not in self._scenes:
            self._scenes = {k: v for k, v in self._scenes.items() if k[0] == state[0]}
            self._scenes[state] = self.learned.finished(marked=marked)
        return self._scenes[state]

    def key(self) -> Key | None:
        """Viewing and evaluating work without it."""
        if self._key is None and self.learned.progress.fingerprint:
            with suppress(InputError):
                self._key = self.learned.find_key()[1]
        return self._key

    def _cropped(self, scene: Scene, box: OrientedBox | None) -> Scene:
        if box is None:
            return scene
        anchors = scene.anchors
        means = anchors.positions[:, None] + anchors.offsets * anchors.reach[:, None]
        inside = box.within(means.flatten(1).T).view_as(anchors.masks)
        return replace(scene, anchors=replace(anchors, masks=anchors.masks * inside))

    def _outputs(self, camera: Cameras, box: OrientedBox | None) -> dict[str, Tensor]:
        view, scene = from_nerfstudio(camera), self._cropped(self.scene(), box)
        # The viewer sets a background before each of its renders. Evaluation must not inherit it.
        choices = self._background, renderers.BACKGROUND_COLOR_OVERRIDE, scene.background
        background, self._background = (
            next(c for c in choices if c is not None).to(self.device),
            None,
        )
        rendering = scene.render(view, background)
        depth = rendering.depth
        outputs = {
            "rgb": rendering.rgb.clamp(0, 1),
            "depth": torch.where(rendering.alpha > 0, depth, depth.max())[..., None],
            "accumulation": rendering.alpha[..., None],
        }
        if self.panel.is_open:
            unmarked = self._cropped(self.scene(marked=False), box)
            outputs["rgb"] = self.panel.show(
                outputs["rgb"], view, background, scene, unmarked, self.key()
            )
        self._last_background = background
        return outputs

    @torch.no_grad()
    def get_outputs_for_camera(
        self, camera: Cameras, obb_box: OrientedBox | None = None
    ) -> dict[str, Tensor]:
        # The viewer interrupts a render by raising from a tracer, which breaks Numba's compiler.
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return self._outputs(camera, obb_box)
        finally:
            sys.settrace(tracer)

    def get_outputs(self, camera: Cameras) -> dict[str, Tensor]:
        return self.get_outputs_for_camera(camera)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Tensor:
        alpha = outputs["accumulation"]
        colour = (outputs[output_name] - (1 - alpha) * self._last_background) / alpha.clamp_min(
            1e-4
        )
        return torch.cat([colour.clamp(0, 1), alpha], -1)

    def get_metrics_dict(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> dict[str, float]:
        return self.get_image_metrics_and_images(outputs, batch)[0]

    def get_loss_dict(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        return {"l1": (outputs["rgb"] - batch["image"].to(self.device)).abs().mean()}

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        image, photo = outputs["rgb"], batch["image"].to(self.device)
        compared = (
            torch.where(batch["mask"].to(self.device), image, photo) if "mask" in batch else image
        )
        metrics = image_metrics(compared.permute(2, 0, 1), photo.permute(2, 0, 1))
        if key := self.key():
            metrics["bit_accuracy"] = bit_accuracy(image.permute(2, 0, 1), key)
        return metrics, {"img": torch.cat([photo, image], 1)}
