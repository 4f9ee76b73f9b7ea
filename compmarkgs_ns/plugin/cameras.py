"""Between Nerfstudio's cameras (x right, y up, z back) and ours (x right, y down, z forward)."""

import torch
from nerfstudio.cameras.cameras import Cameras

from compmarkgs_ns.render.camera import Camera

_FLIP = torch.tensor([1.0, -1.0, -1.0])


def from_nerfstudio(camera: Cameras) -> Camera:
    pose = camera.camera_to_worlds.detach().cpu().float().view(3, 4)
    rotation = (torch.nn.functional.normalize(pose[:, :3], dim=0) * _FLIP).T
    K = camera.get_intrinsics_matrices().cpu().view(3, 3)
    return Camera.at(pose[:, 3], rotation, K, int(camera.width), int(camera.height))


def to_nerfstudio(cameras: list[Camera]) -> Cameras:
    poses = torch.stack([torch.cat([c.rotation.T * _FLIP, c.eye[:, None]], 1) for c in cameras])
    K = torch.stack([camera.K for camera in cameras])
    width, height = torch.tensor([[camera.width, camera.height] for camera in cameras]).T
    return Cameras(poses, K[:, 0, 0], K[:, 1, 1], K[:, 0, 2], K[:, 1, 2], width, height)
