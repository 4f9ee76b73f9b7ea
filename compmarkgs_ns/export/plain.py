"""Writing a run as standard splats."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch import Tensor

from compmarkgs_ns.codec.splat_files import write_splats
from compmarkgs_ns.export.compressed import require_mark, run_key
from compmarkgs_ns.scene.splats import Splats, bake
from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.detection import detect
from compmarkgs_ns.watermark.exposure import snapshots


def export_plain(
    learned: LearnedScene, path: Path, inside: Callable[[Tensor], Tensor] | None, *, plain_rgb: bool
) -> str:
    """`inside` says which (M, 3) centres to keep. Returns a line that says what was done."""
    owner, scene = run_key(learned), freeze(learned, effort=0).scene(learned.device)
    splats = bake(scene)
    if inside is not None:
        splats = splats.select(inside(splats.gaussians.means.T).flatten().nonzero()[:, 0])
    if plain_rgb:
        splats = Splats(splats.gaussians, splats.sh[:1])
    if owner is not None:
        images = snapshots(partial(splats.render, background=scene.background), scene.viewpoints)
        require_mark(detect(images, [owner[1]])[0], "Crop less, or train for longer")
    write_splats(splats, path, plain_rgb=plain_rgb)
    mark = "and the mark verifies" if owner else "with no mark"
    return f"Wrote {path}: {splats.sh.shape[-1]} Gaussians, {mark}."
