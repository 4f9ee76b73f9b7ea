"""The presets that Nerfstudio discovers. Every ns-* command imports this, so keep it light."""

from typing import Any

from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.plugins.types import MethodSpecification

from compmarkgs_ns.plugin.datamanager import PhotoDatamanagerConfig
from compmarkgs_ns.plugin.exporters import extend_ns_export
from compmarkgs_ns.plugin.model import CompMarkGSModelConfig
from compmarkgs_ns.plugin.pipeline import CompMarkGSPipelineConfig
from compmarkgs_ns.plugin.trainer import LOOPBACK, CompMarkGSTrainerConfig
from compmarkgs_ns.training.presets import PRESETS

extend_ns_export()


def _method(name: str, description: str, **photos: Any) -> MethodSpecification:
    steps, settings = PRESETS[name]
    config = CompMarkGSTrainerConfig(
        method_name=name,
        max_num_iterations=steps,
        steps_per_save=500,
        steps_per_eval_batch=0,
        steps_per_eval_all_images=0,
        pipeline=CompMarkGSPipelineConfig(
            datamanager=PhotoDatamanagerConfig(**photos),
            model=CompMarkGSModelConfig(**vars(settings)),
        ),
        optimizers={},
        logging=LoggingConfig(steps_per_log=50, profiler="none"),
        viewer=ViewerConfig(
            websocket_host=LOOPBACK, quit_on_train_completion=True, max_num_display_images=64
        ),
        vis="viewer+tensorboard",
    )
    return MethodSpecification(config, description)


default = _method("compmarkgs", "Small, watermarked Gaussian splats: the best settings.")
lite = _method(
    "compmarkgs-lite",
    "Small, watermarked Gaussian splats in minutes, on a laptop.",
    max_megapixels=0.2,
)
paper = _method("compmarkgs-paper", "CompMarkGS with its authors' settings. It needs a GPU.")
