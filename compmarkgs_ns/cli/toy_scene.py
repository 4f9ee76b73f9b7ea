"""A small textured scene with known cameras, for the demo and the tests."""

import json
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.imaging import resize
from compmarkgs_ns.pictures import save_png
from compmarkgs_ns.render.camera import Camera, intrinsics, look_along

FIELD_OF_VIEW = 0.7
_BALLS = torch.tensor(
    [[0, 0, -50.5, 50], [0.1, 0.1, 0, 0.55], [-0.7, -0.4, -0.2, 0.35], [0.5, -0.75, -0.25, 0.3]]
)
"""Centre and radius. The first is the ground."""
_TINTS = torch.tensor([[0.75, 0.7, 0.55], [0.85, 0.45, 0.3], [0.35, 0.55, 0.8], [0.45, 0.75, 0.4]])


def toy_cameras(count: int, size: int) -> list[Camera]:
    K, cameras = intrinsics(size / 2 / math.tan(FIELD_OF_VIEW / 2), size, size), []
    for n in range(count):
        turn, rise = 2.4 * n, 0.75 + 0.4 * ((0.618 * n + 0.5) % 1)
        eye = 3.2 * torch.tensor(
            [math.cos(turn) * math.cos(rise), math.sin(turn) * math.cos(rise), math.sin(rise)]
        )
        cameras.append(Camera.at(eye, look_along(-eye, torch.tensor([0.0, 0, -1])), K, size, size))
    return cameras


def _grain(points: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    waves = torch.randn(3, 24, generator=generator) * torch.linspace(3, 16, 24)
    level = torch.sin(points @ waves + torch.arange(24)).mean(-1, keepdim=True)
    return 0.7 + 0.25 * torch.tanh(12 * level) + 0.5 * level


def trace(camera: Camera) -> tuple[Tensor, Tensor]:
    """The (H, W, 3) points that its pixels see, and their colours."""
    y, x = torch.meshgrid(
        torch.arange(camera.height) + 0.5, torch.arange(camera.width) + 0.5, indexing="ij"
    )
    rays = F.normalize(
        torch.stack([x, y, torch.ones_like(x)], -1) @ camera.K.inverse().T @ camera.rotation, dim=-1
    )
    offsets = _BALLS[:, :3] - camera.eye
    along = rays @ offsets.T
    depths = along - (along**2 - offsets.square().sum(1) + _BALLS[:, 3] ** 2).sqrt()
    depth, ball = depths.nan_to_num(20).min(-1)
    points = camera.eye + rays * depth[..., None]
    light = 0.75 + 0.25 * F.normalize(points - _BALLS[ball, :3], dim=-1)[..., 2:]
    return points, _TINTS[ball] * _grain(points) * light


def photograph(camera: Camera) -> Tensor:
    """(3, H, W)"""
    return resize(trace(camera.scaled(2))[1].permute(2, 0, 1), camera.height, camera.width)


def write_toy_scene(folder: Path, count: int = 32, size: int = 192) -> None:
    """In Nerfstudio's layout, with no points."""
    frames = []
    for n, camera in enumerate(toy_cameras(count, size)):
        save_png(photograph(camera), folder / "images" / f"{n:03d}.png")
        pose = camera.viewmat.inverse() * torch.tensor([1, -1, -1, 1])
        frames.append({"file_path": f"images/{n:03d}.png", "transform_matrix": pose.tolist()})
    focal = float(camera.K[0, 0])
    lens = {"fl_x": focal, "fl_y": focal, "cx": size / 2, "cy": size / 2, "w": size, "h": size}
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))
