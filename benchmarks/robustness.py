"""Bit accuracy and detection from ten views, after handling: `robustness.py [SCENE...]`."""

import copy
import math
import sys
from dataclasses import replace
from random import Random

import torch
from runs import SCENES, Run, mean, print_table

from compmarkgs_ns.imaging import blur, resize, to_bytes, to_ycbcr
from compmarkgs_ns.scene.anchors import Anchors
from compmarkgs_ns.watermark.distortions import blur_chroma, recompress, turn, warp


def centre_crop(image, area):
    top, left = (round(n * (1 - math.sqrt(area)) / 2) for n in image.shape[1:])
    return image[:, top:-top, left:-left]


HANDLING = {
    "JPEG, quality 50": lambda x: recompress(x, "JPEG", 50),
    "WebP, quality 50": lambda x: recompress(x, "WEBP", 50, effort=4),
    "Noise, sigma 0.03": lambda x: x + 0.03 * torch.randn_like(x),
    "Blur, sigma 1 px": lambda x: blur(x, 1.0),
    "Resize by 0.5": lambda x: resize(x, x.shape[1] // 2, x.shape[2] // 2),
    "Resize by 2": lambda x: resize(x, 2 * x.shape[1], 2 * x.shape[2]),
    "Centre crop to 40% of the area": lambda x: centre_crop(x, 0.4),
    "Rotate +30 degrees": lambda x: warp(x, turn(math.radians(30)), "zeros"),
    "Rotate -30 degrees": lambda x: warp(x, turn(math.radians(-30)), "zeros"),
    "Brightness +20%": lambda x: 1.2 * x,
    "Brightness -20%": lambda x: 0.8 * x,
    "Mirror": lambda x: x.flip(2),
    "Noise, sigma 0.1": lambda x: x + 0.1 * torch.randn_like(x),
    "Chroma blur, sigma 2 px": lambda x: blur_chroma(x, 2.0),
    "Greyscale": lambda x: to_ycbcr(x)[:1].expand(3, -1, -1),
}


def ten(items):
    return [items[n * len(items) // min(10, len(items))] for n in range(min(10, len(items)))]


def with_anchors(scene, index):
    return replace(scene, anchors=Anchors(*(t[..., index] for t in vars(scene.anchors).values())))


def coarser(run):
    table, about = run.coded.table.astype("f4"), run.coded.description
    features = table[7 + about.gaussians :][: about.features]
    features[:] = 2 * (features / 2).round()
    return replace(run.coded, table=table).scene()


def fine_tuned(scene, steps=100):
    """Features, offsets and networks trained on its own renders, at training's last rates."""
    tuned, random = (
        replace(scene, anchors=copy.deepcopy(scene.anchors), heads=copy.deepcopy(scene.heads)),
        Random(0),
    )
    groups = [
        ([tuned.anchors.features], 3e-3),
        ([tuned.anchors.offsets], 3e-2),
        ([*tuned.heads.parameters()], 1e-4),
    ]
    optimizer = torch.optim.Adam(
        [{"params": [p.requires_grad_() for p in ps], "lr": lr} for ps, lr in groups], eps=1e-15
    )
    for _ in range(steps):
        camera = scene.viewpoints.sample(random)
        image = tuned.anchors.render(tuned.heads, camera, scene.background)[0].image
        (image - to_bytes(scene.render(camera).image) / 255).abs().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return tuned


def rerendered(run):
    scene, cameras = run.scene, ten([photo.camera for photo in run.photos])
    distance, order = mean(scene.viewpoints.distances), torch.randperm(run.coded.cells.shape[1])
    fifth = len(order) // 5
    for label, factor in (("half", 0.5), ("twice", 2)):
        yield (
            f"Rendered at {label} the resolution",
            run.renders(cameras=[c.scaled(factor) for c in cameras]),
        )
    for label, share in (("nearer", 0.3), ("farther", -0.3)):
        moved = [c.moved(c.eye + share * distance * c.rotation[2], c.rotation) for c in cameras]
        yield f"Cameras 30% {label}", run.renders(cameras=moved)
    yield "Dark blue background", run.renders(None, cameras, torch.tensor([0.1, 0.15, 0.4]))
    yield "20% of anchors removed", run.renders(with_anchors(scene, order[fifth:]), cameras)
    yield (
        "20% of anchors cloned",
        run.renders(with_anchors(scene, torch.cat([order, order[:fifth]])), cameras),
    )
    yield "Features rounded twice as coarsely", run.renders(coarser(run), cameras)
    yield "Fine-tuned on its own renders, 100 steps", run.renders(fine_tuned(scene), cameras)


names, results = sys.argv[1:] or SCENES, {}
for name in names:
    torch.manual_seed(0)
    run = Run(name)
    clean = ten(run.renders())
    handled = (
        (label, [to_bytes(change(x)) / 255 for x in clean]) for label, change in HANDLING.items()
    )
    for cases in ([("None", clean)], handled, rerendered(run)):
        for label, images in cases:
            results.setdefault(label, []).append(run.match(images))
rows = []
for label, matches in results.items():
    scores = [100 * mean(match.views) for match in matches]
    found = f"{sum(match.detected for match in matches)} of {len(matches)}"
    rows.append([label, *(f"{score:.1f}" for score in (*scores, mean(scores))), found])
print_table(["Handling", *names, "Mean", "Found"], rows)
