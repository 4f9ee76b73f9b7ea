"""Joins the datamanager and the model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig

from compmarkgs_ns.errors import exit_on_error
from compmarkgs_ns.plugin.datamanager import PhotoDatamanagerConfig
from compmarkgs_ns.plugin.model import CompMarkGSModelConfig
from compmarkgs_ns.render.cuda import require_gsplat
from compmarkgs_ns.training.checkpoint import learned_scene
from compmarkgs_ns.training.freezing import freeze


@dataclass
class CompMarkGSPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: CompMarkGSPipeline)
    datamanager: PhotoDatamanagerConfig = field(default_factory=PhotoDatamanagerConfig)
    model: CompMarkGSModelConfig = field(default_factory=CompMarkGSModelConfig)


class CompMarkGSPipeline(VanillaPipeline):
    def __init__(self, config: CompMarkGSPipelineConfig, device: str, **kwargs: Any) -> None:
        with exit_on_error():  # Nerfstudio's own commands come through here
            if str(device).startswith("cuda"):
                require_gsplat()
            super().__init__(config, device, **kwargs)
        self.model.panel.photo = self.datamanager.train_dataset.photo

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        with exit_on_error():
            self.model.learned = learned_scene(loaded_state).to(self.device)

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        metrics = super().get_average_eval_image_metrics(step, output_path, get_std)
        with exit_on_error():
            return metrics | {"size_mb": len(freeze(self.model.learned).encode()) / 1e6}
