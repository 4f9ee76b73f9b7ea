"""Recognise a scene folder's layout, and hand it to the right one of Nerfstudio's parsers."""

import json
import struct
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import (
    DataParser,
    DataParserConfig,
    DataparserOutputs,
)
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParser, ColmapDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from compmarkgs_ns.errors import InputError

COLMAP_FOLDERS = ("sparse/0", "colmap/sparse/0", "sparse")
IMAGE_FOLDERS = ("images", "images_2", "images_4", "images_8")
_WHOLE: dict[str, Any] = {"eval_mode": "fraction", "train_split_fraction": 1.0}
# What Nerfstudio's parsers raise for a damaged or incomplete folder.
PARSER_ERRORS = (
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)


class Llff(ColmapDataParser):
    """Poses from poses_bounds.npy, and points from COLMAP's model if it is there."""

    def _get_all_images_and_cameras(self, recon_dir: Path) -> dict[str, Any]:
        data = self.config.data
        rows = np.load(data / "poses_bounds.npy")[:, :15].reshape(-1, 3, 5)
        folder = next(
            (data / name for name in IMAGE_FOLDERS if (data / name).is_dir()), data / "images"
        )
        paths = sorted(
            p for p in folder.glob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg", ".png")
        )
        if len(paths) != len(rows):
            raise InputError(
                f"{folder} has {len(paths)} photos, but poses_bounds.npy has {len(rows)}"
            )
        frames = []
        for path, row in zip(paths, rows, strict=True):
            down, right, back, position, (height, width, focal) = row.T
            pose = np.vstack([np.stack([right, -down, back, position], 1), [0, 0, 0, 1]])
            lens = {
                "fl_x": focal,
                "fl_y": focal,
                "cx": width / 2,
                "cy": height / 2,
                "w": width,
                "h": height,
            }
            frames.append({"file_path": path, "transform_matrix": pose, **lens})
        return {"frames": frames, "camera_model": "PINHOLE"}


def _find(path: Path) -> Path | None:
    """The listed photo, or the reduced copy that stands in for it."""
    options = [path, path.with_name(path.name + ".png")]
    options += [path.parent.with_name(f"{path.parent.name}_{n}") / path.name for n in (2, 4, 8)]
    return next((option for option in options if option.is_file()), None)


def _subset(outputs: DataparserOutputs, index: list[int]) -> DataparserOutputs:
    masks = outputs.mask_filenames
    return replace(
        outputs,
        image_filenames=[outputs.image_filenames[i] for i in index],
        mask_filenames=masks and [masks[i] for i in index],
        cameras=outputs.cameras[torch.tensor(index)],
    )


def present_frames(outputs: DataparserOutputs) -> DataparserOutputs:
    """Without the frames whose photo is missing."""
    paths = [_find(path) for path in outputs.image_filenames]
    index = [i for i, path in enumerate(paths) if path]
    if not index:
        raise InputError(f"none of the listed photos exists, such as {outputs.image_filenames[0]}")
    if len(index) < len(paths):
        print(
            f"Skipped {len(paths) - len(index)} of {len(paths)} frames: their photos are missing."
        )
    return _subset(replace(outputs, image_filenames=paths), index)


@dataclass
class AutoDataParserConfig(DataParserConfig):
    """Nerfstudio, COLMAP, Blender, LLFF or instant-ngp: whichever the folder holds."""

    _target: type = field(default_factory=lambda: AutoDataParser)
    eval_interval: int = 8
    """Hold out every n-th photo, unless the folder names its own split. 0 trains on them all."""


class AutoDataParser(DataParser):
    config: AutoDataParserConfig

    def _generate_dataparser_outputs(self, split: str = "train") -> DataparserOutputs:
        train, held_out = self._splits
        return train if split == "train" else held_out

    @cached_property
    def _splits(self) -> tuple[DataparserOutputs, DataparserOutputs]:
        everything, *held_out = (present_frames(outputs) for outputs in self._parse())
        if held_out:
            return everything, held_out[0]
        paths, interval = everything.image_filenames, self.config.eval_interval
        order = sorted(range(len(paths)), key=paths.__getitem__)
        if interval < 2 or len(order) < 3:
            return everything, everything
        train = [i for n, i in enumerate(order) if n % interval]
        return _subset(everything, train), _subset(everything, order[::interval])

    def _parse(self) -> list[DataparserOutputs]:
        """All the frames, or the training and held-out ones if the folder tells them apart."""
        data = self.config.data
        if not data.exists():
            raise InputError(f"{data}: no such folder")
        if (data / "transforms_train.json").exists():
            return self._blender(data)
        transforms = data if data.suffix == ".json" else data / "transforms.json"
        if transforms.exists():
            return self._transforms(transforms)
        models = (Path(f) for f in COLMAP_FOLDERS if any((data / f).glob("points3D.*")))
        config = ColmapDataParserConfig(data=data, downscale_factor=1, **_WHOLE)
        config.colmap_path = next(models, Path())
        config.load_3D_points = config.colmap_path != Path()
        if config.load_3D_points and any((data / config.colmap_path).glob("images.*")):
            config.masks_path = Path("masks") if (data / "masks").is_dir() else None
            listed = (data / "train_list.txt").exists() and (data / "test_list.txt").exists()
            return [
                config.setup().get_dataparser_outputs(s) for s in ("train", "test")[: 1 + listed]
            ]
        if (data / "poses_bounds.npy").exists():
            config.assume_colmap_world_coordinate_convention = False
            return [Llff(config).get_dataparser_outputs("train")]
        raise InputError(
            f"{data} is not a scene: it has no transforms.json, transforms_train.json, "
            "poses_bounds.npy, or COLMAP model in sparse/0 or colmap/sparse/0"
        )

    def _blender(self, data: Path) -> list[DataparserOutputs]:
        # instant-ngp's parser reads the same files as Blender's, and copes with missing photos.
        files = [data / f"transforms_{split}.json" for split in ("train", "test", "val")]
        configs = [
            InstantNGPDataParserConfig(data=f, scene_scale=1, **_WHOLE) for f in files if f.exists()
        ]
        return [config.setup().get_dataparser_outputs("train") for config in configs[:2]]

    def _transforms(self, path: Path) -> list[DataparserOutputs]:
        meta = json.loads(path.read_bytes())
        if not {"fl_x", "fl_y", "cx", "cy", "w", "h"} <= {*meta, *meta["frames"][0]}:
            return [
                InstantNGPDataParserConfig(data=path, **_WHOLE)
                .setup()
                .get_dataparser_outputs("train")
            ]
        config = NerfstudioDataParserConfig(data=path, downscale_factor=1, **_WHOLE)
        config.load_3D_points = "ply_file_path" in meta
        splits = [split for split in ("test", "val") if meta.get(f"{split}_filenames")]
        return [config.setup().get_dataparser_outputs(split) for split in ["train", *splits[:1]]]
