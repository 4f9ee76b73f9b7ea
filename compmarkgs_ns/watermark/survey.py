"""Finding a scene's viewpoints again after it was moved, turned or rescaled."""

import numpy as np
import torch
from numpy import ndarray
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from compmarkgs_ns.render.stored import load_views, short_floats, store_views
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.scene.anchors import Gaussians
from compmarkgs_ns.watermark.keys import Point, Survey

LANDMARKS, VIEWS, _MAX_POINTS = 96, 8, 1_000_000


def solid_points(gaussians: Gaussians) -> ndarray:
    """(N, 3) centres, without the faint Gaussians that converters like to drop."""
    solid = gaussians.opacities >= min(0.1, float(gaussians.opacities.median()))
    points = gaussians.means[:, solid].T.cpu().double().numpy()
    return points[:: 1 + len(points) // _MAX_POINTS]


def principal_frame(points: ndarray) -> tuple[ndarray, ndarray, float]:
    """Centre, right-handed axes as rows, and radius. Far strays barely move them."""
    centre = np.median(points, 0)
    for _ in range(12):
        distances = np.linalg.norm(points - centre, axis=1)
        radius = float(np.median(distances)) + 1e-9
        weights = 1 / np.maximum(distances, radius)
        centre = weights @ points / weights.sum()
    pulled = (points - centre) * weights[:, None]
    axes = np.linalg.eigh(pulled.T @ pulled)[1].T
    return centre, axes * np.linalg.det(axes), radius


def _point(values: ndarray) -> Point:
    x, y, z = short_floats(torch.from_numpy(values))
    return x, y, z


def survey(gaussians: Gaussians, views: Viewpoints) -> Survey:
    points = solid_points(gaussians)
    centre, axes, radius = principal_frame(points)
    landmarks = [_point(p) for p in np.random.default_rng(0).permutation(points)[:LANDMARKS]]
    frame = _point(axes[0]), _point(axes[1]), _point(axes[2])
    return Survey(store_views(views.spread(VIEWS)), _point(centre), frame, radius, landmarks)


def _similarity(source: ndarray, target: ndarray) -> tuple[float, ndarray, ndarray]:
    """The scale, rotation and shift that best take `source` to `target`."""
    a, b = source - source.mean(0), target - target.mean(0)
    u, _, vt = np.linalg.svd(b.T @ a)
    turn = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    scale = float(np.sum(b * (a @ turn.T)) / (np.sum(a * a) + 1e-30))
    return scale, turn, target.mean(0) - scale * turn @ source.mean(0)


def relocate(known: Survey, gaussians: Gaussians) -> Viewpoints:
    """The surveyed views, carried into the frame in which the landmarks best fit `gaussians`."""
    points, landmarks = solid_points(gaussians), np.array(known.landmarks)
    centre, axes, radius = principal_frame(points)
    tree, scale = KDTree(points, balanced_tree=False), radius / known.radius
    # Principal axes come in any order and sign. The copy may also not have moved at all.
    turns = [
        axes.T @ swap @ np.array(known.axes) for swap in Rotation.create_group("O").as_matrix()
    ]
    starts = [
        (1.0, np.eye(3), np.zeros(3)),
        *((scale, t, centre - scale * t @ known.centre) for t in turns),
    ]
    fits = []
    for pose in starts:
        for _ in range(10):
            gaps, nearest = tree.query(pose[0] * landmarks @ pose[1].T + pose[2], eps=0.2)
            close = gaps <= np.quantile(gaps, 0.75)
            misfit, pose = (
                gaps[close].mean() / (pose[0] + 1e-30),
                _similarity(landmarks[close], points[nearest[close]]),
            )
        fits.append((misfit, pose))
    scale, turn, shift = min(fits, key=lambda fit: fit[0])[1]
    rotation, offset, views = (
        torch.tensor(turn).float(),
        torch.tensor(shift).float(),
        load_views(known.views),
    )
    cameras = [
        c.moved(scale * rotation @ c.eye + offset, c.rotation @ rotation.T) for c in views.cameras
    ]
    return Viewpoints(cameras, [scale * distance for distance in views.distances])
