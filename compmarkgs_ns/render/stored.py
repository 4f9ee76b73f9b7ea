"""Viewpoints as .cmgs files and keys store them."""

from typing import Annotated

import msgspec
import numpy as np
import torch
from msgspec import Meta
from torch import Tensor

from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.viewpoints import Viewpoints

Finite = Annotated[float, Meta(ge=-1e12, le=1e12)]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12)]
Side = Annotated[int, Meta(ge=1, le=8192)]
Sizing = tuple[Annotated[int, Meta(ge=1)], Positive, Positive]
"""How photos were reduced for training: the longest side, the area in pixels, and a factor."""


class StoredView(msgspec.Struct, frozen=True, array_like=True):
    viewmat: Annotated[list[Finite], Meta(min_length=12, max_length=12)]
    lens: tuple[Positive, Positive, Finite, Finite]
    width: Side
    height: Side
    distance: Positive


def short_floats(values: Tensor) -> list[float]:
    """float32 values with the fewest digits that still give them back exactly."""
    return [float(str(value)) for value in np.ravel(values.detach().float().cpu().numpy())]


def store_views(views: Viewpoints) -> list[StoredView]:
    stored = []
    for camera, distance in zip(views.cameras, views.distances, strict=True):
        fx, _, cx, _, fy, cy, *_ = short_floats(camera.K)
        pose, size = short_floats(camera.viewmat[:3]), (camera.width, camera.height)
        stored.append(StoredView(pose, (fx, fy, cx, cy), *size, float(f"{distance:.4g}")))
    return stored


def load_views(stored: list[StoredView]) -> Viewpoints:
    cameras = []
    for view in stored:
        fx, fy, cx, cy = view.lens
        viewmat = torch.tensor([*view.viewmat, 0, 0, 0, 1], dtype=torch.float32).view(4, 4)
        K = torch.tensor([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=torch.float32)
        cameras.append(Camera(viewmat, K, view.width, view.height))
    return Viewpoints(cameras, [view.distance for view in stored])
