"""Everything that training learns, as one module. Its state dict is all that export needs."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from compmarkgs_ns.codec.context import ContextModel
from compmarkgs_ns.codec.quantizer import Quantizer, Rounding
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.render.stored import Sizing, StoredView, load_views, store_views
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.scene.anchors import Anchors
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.scene.growth import Growth
from compmarkgs_ns.scene.trainable import AnchorScene
from compmarkgs_ns.training.settings import Settings
from compmarkgs_ns.watermark.keyring import find_key
from compmarkgs_ns.watermark.keys import Key
from compmarkgs_ns.watermark.request import KeyRequest

CHECKPOINT_VERSION = 2


@dataclass
class Progress:
    done: int = 0
    planned: int = 0
    sizing: Sizing = (1600, 1e12, 1.0)
    key_path: str = ""
    """Where the run's key is, or will be. The key itself is never stored."""
    fingerprint: str = ""
    """Empty until marking starts."""
    request: KeyRequest = field(default_factory=lambda: KeyRequest("scene"))


class LearnedScene(nn.Module):
    background: Tensor
    photo_error: Tensor
    """A running mean of the squared error against the training photos."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self.progress, self.viewpoints = settings, Progress(), Viewpoints([], [])
        self.scene = AnchorScene(settings.layout)
        self.quantizer = Quantizer(settings.layout, *settings.base_steps)
        self.context = ContextModel(settings.layout, settings.context_model)
        self.growth = Growth()
        self.register_buffer("background", torch.ones(3))
        self.register_buffer("photo_error", torch.tensor(1e-3))

    def get_extra_state(self) -> dict[str, Any]:
        """As JSON, which `torch.load` accepts with `weights_only` on."""
        parts = {
            "settings": self.settings,
            "progress": self.progress,
            "views": store_views(self.viewpoints),
        }
        return {
            "version": CHECKPOINT_VERSION,
            **{k: msgspec.json.encode(v).decode() for k, v in parts.items()},
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.progress = msgspec.json.decode(state["progress"], type=Progress)
        self.viewpoints = load_views(msgspec.json.decode(state["views"], type=list[StoredView]))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LearnedScene":
        extra = state["_extra_state"]
        if extra["version"] == 1:  # it had no slack
            state = state | {"scene.slack": torch.zeros_like(state["scene.features"][:1])}
        elif extra["version"] != CHECKPOINT_VERSION:
            raise InputError(
                f"checkpoint version {extra['version']}, but this release "
                f"reads 1 to {CHECKPOINT_VERSION}"
            )
        learned = cls(msgspec.json.decode(extra["settings"], type=Settings))
        learned.load_state_dict(state)
        return learned

    def plan_key(self, request: KeyRequest) -> None:
        """Settle where the key comes from, or check that a resumed run can still have it."""
        progress = self.progress
        if progress.fingerprint:
            progress.key_path = str(
                find_key(Path(request.file or progress.key_path), progress.fingerprint)[0]
            )
        elif self.settings.watermark and (not progress.key_path or request.file):
            progress.request = replace(request, message=request.message or progress.request.message)
            progress.key_path = str(progress.request.plan())

    def find_key(self) -> tuple[Path, Key]:
        return find_key(Path(self.progress.key_path), self.progress.fingerprint)

    @property
    def device(self) -> torch.device:
        return self.background.device

    def anchors(
        self,
        index: Tensor | None = None,
        *,
        rounding: Rounding = "round",
        feature_rounding: Rounding | None = None,
        marked: bool = True,
    ) -> Anchors:
        """The anchors in `index`, or all, as a decoder would have them."""
        return self.quantizer.anchors(
            self.scene, index, rounding=rounding, feature_rounding=feature_rounding, marked=marked
        )

    @torch.no_grad()
    def finished(self, *, marked: bool = True, rounding: Rounding = "round") -> Scene:
        anchors = self.anchors(rounding=rounding, marked=marked)
        return Scene(anchors, self.scene.heads, self.viewpoints, self.background)
