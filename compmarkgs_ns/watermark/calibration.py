"""Choosing a scene's read-out: the mixtures of features that suit a mark in this scene.

A good mixture is one that the scene's surfaces can raise from every side at once, and that the
unmarked scene leaves near zero however it is viewed and handled. Nothing here sees a key.
"""

import hashlib
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.imaging import haar_ll
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.columns import take
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.watermark.decoders import SHIPPED, load_decoder
from compmarkgs_ns.watermark.exposure import MAX_PIXELS, Exposure
from compmarkgs_ns.watermark.keys import Calibration
from compmarkgs_ns.watermark.network import FEATURES, PATTERNS, Analysis, FeatureNetwork
from compmarkgs_ns.watermark.survey import survey

_TILE, _TILE_SHARE, _RIDGE, _MAX_GAUSSIANS = 24, 0.3, 0.001, 40_000


def capture_digest(cameras: list[Camera]) -> str:
    eyes = torch.stack([camera.eye for camera in cameras]).mul(1000).round().int()
    eyes = F.pad(eyes, (0, 1), value=cameras[0].width)
    return hashlib.sha256(eyes.numpy().astype("<i4").tobytes()).hexdigest()[:16]


def _tile_features(found: Analysis, side: int) -> Tensor:
    """(tiles, 2, CARRIERS), which sum to the picture's features."""
    strips = zip(found.residual.split(side, 1), found.carriers.split(side, 1), strict=True)
    tiles = [
        residual.flatten(1) @ carriers.flatten(1).T
        for a, b in strips
        for residual, carriers in zip(a.split(side, 2), b.split(side, 2), strict=True)
    ]
    return torch.stack(tiles) / found.trust.numel()


def _patterns_at(found: Analysis, places: Tensor) -> Tensor:
    height, width = found.trust.shape[1:]
    x, y = places.long().T
    return take(found.patterns().flatten(1), y.clamp(0, height - 1) * width + x.clamp(0, width - 1))


@torch.no_grad()
def _interference(network: FeatureNetwork, exposure: Exposure, samples: int) -> Tensor:
    """The second moment of the unmarked features. Tiles stand in for the views not sampled."""
    wholes, parts = [], torch.zeros(FEATURES, FEATURES, device=exposure.scene.background.device)
    for sample in range(samples):
        if sample % 2 == 0:
            image = exposure.scene.render(exposure.view()).image
        fine, coarse = network.analyse(haar_ll(exposure.handle(image)))
        tiles = torch.cat([_tile_features(fine, _TILE), _tile_features(coarse, _TILE // 2)], 2)
        scaled = F.normalize(tiles.flatten(), dim=0).view(-1, FEATURES)
        parts += scaled.T @ scaled
        wholes.append(scaled.sum(0))
    whole = torch.stack(wholes).double()
    moment = torch.lerp(whole.T @ whole, parts.double(), _TILE_SHARE).cpu()
    return moment / (parts.diagonal().mean().cpu() + 1e-12) + _RIDGE * torch.eye(FEATURES)


def _reach(network: FeatureNetwork, exposure: Exposure, samples: int) -> Tensor:
    """How far a change of the Gaussians' colours moves the features in all views alike.

    Patterns are carried back onto the Gaussians in two independent sets of views. Whatever
    differs between views cancels in the product of the two.
    """
    scene = exposure.scene
    kept, gaussians = scene.shapes(scene.viewpoints.cameras[0])
    probes = torch.arange(0, len(kept), 1 + len(kept) // _MAX_GAUSSIANS, device=kept.device)
    painted = torch.zeros(2, len(probes), PATTERNS, device=kept.device)
    coverage = torch.ones(len(probes), device=kept.device)
    for sample in range(samples):
        camera = exposure.view()
        with torch.enable_grad():
            colours = scene.colours(camera.eye, kept).requires_grad_()
            rendering = gaussians.render(colours, camera, scene.background)
            (area,) = torch.autograd.grad(rendering.rgb[..., 0].sum(), colours)
        fine, coarse = network.analyse(haar_ll(rendering.image.detach()))
        shown = (area[0, probes] > 0.05).nonzero()[:, 0]
        centres = rendering.centres[probes[shown]]
        under = torch.cat([_patterns_at(fine, centres / 2), _patterns_at(coarse, centres / 4)])
        painted[sample % 2].index_add_(0, shown, (under * area[0, probes[shown]]).T.contiguous())
        coverage += area[0, probes]
    gram = ((painted[0] / coverage[:, None]).T @ painted[1]).double().cpu()
    return torch.block_diag(gram + gram.T, gram + gram.T)


def _readout(scene: Scene, bits: int, samples: int) -> Tensor:
    network, exposure = load_decoder(SHIPPED, scene.background.device), Exposure(scene, Random(0))
    assert isinstance(network, FeatureNetwork)
    whiten = torch.linalg.cholesky(_interference(network, exposure, samples)).inverse()
    gains, directions = torch.linalg.eigh(
        whiten @ _reach(network, exposure, samples // 6) @ whiten.T
    )
    gains = (gains / gains[-1].clamp_min(1e-30)).clamp_min(1e-3)
    best = directions[:, -bits:] / gains[-bits:] ** 0.25
    # A random rotation gives every bit the same share of strong and weak directions.
    draws = torch.randn(bits, bits, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    readout = (whiten.T @ best @ torch.linalg.qr(draws)[0]).T
    return readout / readout.abs().max()


def calibrate(scene: Scene, decoder: str, bits: int, effort: int) -> Calibration:
    """`effort` is the length of the run, in steps. HiDDeN brings its own read-out and bit count."""
    cameras = scene.viewpoints.cameras
    if decoder == SHIPPED:
        readout = _readout(scene, bits, min(max(effort // 8, 120), 400))
    else:
        readout = torch.eye(len(load_decoder(decoder, torch.device("cpu"))(torch.zeros(3, 8, 8))))
    red, green, blue = scene.background.tolist()
    return Calibration(
        decoder=decoder,
        bits=len(readout),
        pixels=max(64, min(max(camera.width * camera.height for camera in cameras), MAX_PIXELS)),
        background=(red, green, blue),
        readout=readout.numpy().astype("<f2").tobytes(),
        capture=capture_digest(cameras),
        survey=survey(scene.shapes(cameras[0])[1], scene.viewpoints),
    )
