"""Photos for Nerfstudio and for our training step."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
import tyro
from nerfstudio.configs.dataparser_configs import all_dataparsers
from nerfstudio.data.datamanagers.full_images_datamanager import (
    FullImageDatamanager,
    FullImageDatamanagerConfig,
)
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from compmarkgs_ns.errors import InputError, naming
from compmarkgs_ns.plugin.dataparser import PARSER_ERRORS, AutoDataParserConfig, present_frames
from compmarkgs_ns.plugin.dataset import PhotoDataset
from compmarkgs_ns.render.stored import Sizing
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.training.frequency import high_frequencies

if TYPE_CHECKING:
    AnyDataParser: TypeAlias = DataParserConfig
else:
    AnyDataParser = tyro.conf.OmitSubcommandPrefixes[
        tyro.extras.subcommand_type_from_defaults(
            {"auto-data": AutoDataParserConfig(), **all_dataparsers}, prefix_names=False
        )
    ]


@dataclass
class PhotoDatamanagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: PhotoDatamanager)
    dataparser: AnyDataParser = field(default_factory=AutoDataParserConfig)
    max_side: int = 1600
    """Photos are reduced to at most this many pixels on their longer side."""
    max_megapixels: float | None = None
    """And to about this area."""

    def sizing(self) -> Sizing:
        sizing = self.max_side, 1e6 * (self.max_megapixels or 1e6), self.camera_res_scale_factor
        if min(sizing) <= 0:
            raise InputError("the photos' size limits and scale factor must be above zero")
        return sizing


class PhotoDatamanager(FullImageDatamanager):
    config: PhotoDatamanagerConfig

    def __init__(self, config: PhotoDatamanagerConfig, **kwargs: Any) -> None:
        config.cache_images = "cpu"  # ours are bytes on the CPU anyway; this stops a notice
        with naming(config.data or config.dataparser.data, *PARSER_ERRORS):
            super().__init__(config, **kwargs)

    def _dataset(self, outputs: DataparserOutputs) -> PhotoDataset:
        return PhotoDataset(present_frames(outputs), *self.config.sizing())

    def create_train_dataset(self) -> PhotoDataset:
        return self._dataset(self.train_dataparser_outputs)

    def create_eval_dataset(self) -> PhotoDataset:
        return self._dataset(self.dataparser.get_dataparser_outputs(split=self.test_split))

    def training_photos(self, with_frequencies: bool) -> list[Photo]:
        """On the training device if they take up little of it, with their frequency maps."""
        photos, background = (
            self.train_dataset.photos,
            self.train_dataset.background.to(self.device),
        )
        if (
            background.is_cuda
            and 6 * sum(p.pixels.numel() for p in photos) < torch.cuda.mem_get_info()[0]
        ):
            photos = [replace(p, pixels=p.pixels.to(self.device)) for p in photos]
        if not with_frequencies:
            return photos
        maps = (
            high_frequencies(photo.over(background)).half().to(photo.pixels.device)
            for photo in photos
        )
        return [
            replace(photo, frequencies=found) for photo, found in zip(photos, maps, strict=True)
        ]

    def _load_images(self, split: str, cache_images_device: str) -> list[dict]:
        self.train_cameras = self.train_dataset.cameras
        dataset = self.train_dataset if split == "train" else self.eval_dataset
        return [dataset[index] for index in range(len(dataset))]

    @cached_property
    def eval_dataloader(self) -> FixedIndicesEvalDataloader:
        return FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)

    def get_train_rays_per_batch(self) -> int:
        return self.train_dataset.views[0].width * self.train_dataset.views[0].height
