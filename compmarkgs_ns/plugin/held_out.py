"""A scene folder's held-out views, matched to a file that was trained on it."""

from pathlib import Path

import torch

from compmarkgs_ns.errors import InputError, naming
from compmarkgs_ns.plugin.dataparser import PARSER_ERRORS, AutoDataParserConfig
from compmarkgs_ns.plugin.dataset import PhotoDataset
from compmarkgs_ns.render.viewpoints import Viewpoints


def held_out_photos(
    data: Path, stored: Viewpoints, sizing: tuple[int, float, float]
) -> PhotoDataset:
    with naming(data, *PARSER_ERRORS):
        parser = AutoDataParserConfig(data=data).setup()
        train, held_out = (parser.get_dataparser_outputs(split) for split in ("train", "test"))
    eyes = torch.cat([outputs.cameras.camera_to_worlds[:, :, 3] for outputs in (train, held_out)])
    gaps = torch.stack([(eyes - camera.eye).norm(dim=1).min() for camera in stored.cameras])
    if gaps.median() > 1e-3 * max(stored.distances):
        raise InputError(
            f"{data}: its cameras are not the file's. It is another scene, or the "
            "run used an explicit dataparser"
        )
    return PhotoDataset(held_out, *sizing)
