"""The first anchors: the sparse points if there are any, and points found by a depth sweep."""

import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.imaging import blur
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.scene.heads import BASE_COLOUR
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.scene.trainable import AnchorScene, cell_keys, first_of_each

_DEPTHS, _NEIGHBOURS, _VIEWS, _PIXELS, _MAX_SWEPT = 96, 6, 40, 40_000, 100_000
Points = tuple[Tensor, Tensor]
"""(3, N) positions, and (3, N) colours from 0 to 1."""


def _converging_views(cameras: list[Camera]) -> Viewpoints:
    """Guess distances with no points: cameras aim at their subject, so their axes meet there."""
    eyes = torch.stack([camera.eye for camera in cameras])
    axes = torch.stack([camera.rotation[2] for camera in cameras])
    spread = float((eyes - eyes.mean(0)).norm(dim=1).mean()) or 1.0
    across = torch.eye(3) - axes[:, :, None] * axes[:, None]
    # The weak pull towards a point ahead settles the case of parallel axes.
    ahead = (eyes + 5 * spread * axes).mean(0)
    pulled = (across @ eyes[..., None]).mean(0)[:, 0] + 1e-3 * ahead
    centre = torch.linalg.solve(across.mean(0) + 1e-3 * torch.eye(3), pulled)
    distances = ((centre - eyes) * axes).sum(1)
    return Viewpoints(
        cameras, torch.where(distances > 0.1 * spread, distances, 2 * spread).tolist()
    )


def _describe(photo: Photo) -> Tensor:
    """Colour, detail at two scales, and alpha: what should agree between views of one point."""
    planes = photo.resized(photo.camera.limited(_PIXELS)).pixels.cpu() / 255
    colour, alpha = planes[:3], planes[3:] if photo.has_alpha else torch.ones_like(planes[:1])
    fine, coarse = blur(colour, 1.0), blur(colour, 3.0)
    return torch.cat([colour, 2 * (fine - coarse), blur(colour, 6.0), alpha])


def _look_up(description: Tensor, camera: Camera, points: Tensor) -> Tensor:
    x, y, _ = camera.project(points)
    grid = torch.stack([2 * x / camera.width - 1, 2 * y / camera.height - 1], 1)[None, None]
    return F.grid_sample(description[None], grid, padding_mode="border", align_corners=False)[
        0, :, 0
    ]


def sweep_depths(photos: list[Photo], views: Viewpoints, count: int) -> Points:
    """For random pixels, the depth at which neighbouring photos agree best."""
    photos, cameras = photos[:: 1 + len(photos) // 150], views.cameras[:: 1 + len(photos) // 150]
    distances = views.distances[:: 1 + len(views.cameras) // 150]
    separation = Viewpoints(cameras, distances).separation
    descriptions = [_describe(photo) for photo in photos]
    chosen = torch.linspace(0, len(photos) - 1, min(_VIEWS, len(photos))).long().tolist()
    rays, found = 2 * count // len(chosen) + 1, []
    for i in chosen:
        camera, description = cameras[i], descriptions[i].flatten(1)
        pixel = torch.multinomial(description[-1] + 1e-6, rays, replacement=True)
        height, width = descriptions[i].shape[1:]
        at = torch.stack([pixel % width + 0.5, pixel // width + 0.5, torch.ones(rays)])
        along = camera.rotation.T @ camera.resized(width, height).K.inverse() @ at
        nearness = (torch.arange(_DEPTHS)[:, None] + torch.rand(rays)) / _DEPTHS
        depths = distances[i] / (0.2 + 2.0 * nearness)
        points = (camera.eye[:, None, None] + along[:, None] * depths).flatten(1)
        costs = []
        for j in separation[i].argsort()[1 : _NEIGHBOURS + 1].tolist() or [i]:
            seen = _look_up(descriptions[j], cameras[j], points).view(-1, _DEPTHS, rays)
            # Capped, since the point may be hidden or out of frame in that photo.
            cost = (seen - description[:, None, pixel]).abs().sum(0).clamp_max(0.8)
            costs.append(torch.where(cameras[j].sees(points).view_as(cost), cost, 0.6))
        total = torch.stack(costs).mean(0)
        if photos[i].has_alpha:  # far views carve away most wrong depths
            for j in torch.randperm(len(photos))[:12].tolist():
                empty = 1 - _look_up(descriptions[j][-1:], cameras[j], points)[0]
                total += (empty * cameras[j].sees(points)).view_as(total)
        cost, best = total.min(0)
        sure = (cost / total.mean(0).clamp_min(1e-6)).argsort()[: rays // 2 + 1]
        found.append(
            torch.cat([points[:, best * rays + torch.arange(rays)], description[:3, pixel]])[
                :, sure
            ]
        )
    return torch.cat(found, 1)[:3], torch.cat(found, 1)[3:]


@torch.no_grad()
def seed(
    scene: AnchorScene, photos: list[Photo], sparse: Points | None, count: int, voxel: float | None
) -> None:
    """Give an empty scene about `count` anchors. With no `voxel` size, it is about one pixel."""
    cameras = [photo.camera for photo in photos]
    if not all(camera.viewmat.isfinite().all() and camera.K.isfinite().all() for camera in cameras):
        raise InputError("a camera's pose or focal length is not a finite number")
    found = []
    if sparse is not None and sparse[0].shape[1] >= 16:
        usable = sparse[0].isfinite().all(0).nonzero()[:, 0]
        found.append(torch.cat(sparse)[:, usable[torch.randperm(len(usable))[: 3 * count]]])
    views = Viewpoints.of(cameras, found[0][:3]) if found else _converging_views(cameras)
    missing = max(count - sum(points.shape[1] for points in found), count // 4)
    found.append(torch.cat(sweep_depths(photos, views, min(missing, _MAX_SWEPT))))
    points, colours = torch.cat(found, 1).split(3)

    pixels = [d / float(c.K[0, 0]) for c, d in zip(cameras, views.distances, strict=True)]
    scene.voxel.fill_(voxel or float(torch.tensor(pixels).median()))
    scene.origin.copy_(points.median(1, keepdim=True).values)
    cells = scene.cells_at(points.to(scene.origin.device)).cpu()
    keep = first_of_each(cell_keys(cells))
    cells, colours = cells[:, keep], colours[:, keep]
    gaps = torch.from_numpy(KDTree(cells.T).query(cells.T, 4)[0][:, 1:]).float().mean(1)
    gaps = gaps.clamp(1, min(3 * float(gaps.quantile(0.9).nan_to_num(8)), 64))
    features = 0.1 * torch.randn(scene.layout.features, len(keep))
    features[:3] = BASE_COLOUR.inverse() @ colours.logit(0.03)
    scene.cells = cells.to(scene.origin.device)
    for name, value in scene.newborn(features, gaps.log()).items():
        getattr(scene, name).data = value.to(scene.origin.device)
