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


def _settle(
    landmarks: ndarray, placed: ndarray, tree: KDTree, rounds: int, *, rescale: bool
) -> tuple[ndarray, ndarray, ndarray]:
    """Iterated closest points, from many (starts, L, 3) placings of the centred landmarks.

    Returns the placings, their scales and their rotations, the best fit first.
    """
    scale = np.linalg.norm(placed.std(1), axis=1) / (np.linalg.norm(landmarks.std(0)) + 1e-30)
    for _ in range(rounds):
        gaps, nearest = tree.query(placed, eps=0.3)
        # A landmark's own Gaussian may have been deleted, so far matches count for less.
        weights = 1 / (gaps + np.median(gaps, 1, keepdims=True) + 1e-30)[..., None]
        weights /= weights.sum(1, keepdims=True)
        target = tree.data[nearest]
        centre, source = (
            (weights * target).sum(1),
            landmarks - (weights * landmarks).sum(1)[:, None],
        )
        u, _, vt = np.linalg.svd((target - centre[:, None]).swapaxes(1, 2) @ (weights * source))
        u[..., 2] *= np.linalg.det(u @ vt)[:, None]
        turned = source @ (u @ vt).swapaxes(1, 2)
        if rescale:
            overlap = (weights * turned * (target - centre[:, None])).sum((1, 2))
            scale = overlap / ((weights * source**2).sum((1, 2)) + 1e-30)
        placed = scale[:, None, None] * turned + centre[:, None]
    order = (gaps.mean(1) / (scale + 1e-30)).argsort()
    return placed[order], scale[order], (u @ vt)[order]


def relocate(known: Survey, gaussians: Gaussians) -> Viewpoints:
    """The surveyed views, carried into the frame in which the landmarks best fit `gaussians`."""
    points, landmarks = solid_points(gaussians), np.array(known.landmarks)
    centre, axes, radius = principal_frame(points)
    # Principal axes come in any order and sign, and a round scene leaves two of them open.
    spins = Rotation.from_rotvec(np.kron(np.radians([[-30], [-15], [15], [30], [45]]), np.eye(3)))
    swaps = Rotation.create_group("O").as_matrix()
    turns = np.concatenate([swaps, (spins.as_matrix()[:, None] @ swaps).reshape(-1, 3, 3)])
    local = (landmarks - known.centre) @ np.array(known.axes).T * (radius / known.radius)
    placed = np.concatenate([landmarks[None], local @ turns @ axes + centre])  # or it never moved
    tree, centred = KDTree(points, balanced_tree=False), landmarks - landmarks.mean(0)
    placed = _settle(centred, placed, tree, 3, rescale=False)[0][:24]
    best, scale, turn = (found[0] for found in _settle(centred, placed, tree, 25, rescale=True))
    scale, shift = float(scale), best.mean(0) - scale * turn @ landmarks.mean(0)
    rotation, offset, views = (
        torch.tensor(turn).float(),
        torch.tensor(shift).float(),
        load_views(known.views),
    )
    cameras = [
        c.moved(scale * rotation @ c.eye + offset, c.rotation @ rotation.T) for c in views.cameras
    ]
    return Viewpoints(cameras, [scale * distance for distance in views.distances])
