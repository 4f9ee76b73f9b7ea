"""A copy of a scene for each recipient, marked with a key of their own."""

import copy
import re
from contextlib import suppress
from pathlib import Path

import torch

from compmarkgs_ns.codec.coded import CodedScene
from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.training.marker import Marker
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.detection import detect
from compmarkgs_ns.watermark.exposure import snapshots
from compmarkgs_ns.watermark.keys import Key

STEPS = 700
_RESERVED = re.compile(r"scene|con|prn|aux|nul|com\d|lpt\d")


def check_names(names: list[str]) -> None:
    """Names become file names, on any system."""
    seen = set()
    for name in names:
        unsafe = re.search(r'[<>:"/\\|?*]|^[. ]|[. ]$', name) or _RESERVED.fullmatch(
            name.casefold()
        )
        if unsafe or not name.isprintable() or not 0 < len(name.encode()) <= 100:
            raise InputError(f"recipient {name!r} cannot be used as a file name")
        if name.casefold() in seen:
            raise InputError(f"recipient {name!r} is named twice")
        seen.add(name.casefold())


def remarked(learned: LearnedScene, key: Key) -> LearnedScene:
    """A copy whose f' holds `key`'s bits in place of the owner's."""
    learned = copy.deepcopy(learned)
    learned.scene.marks.data.zero_()
    marker, optimizer = (
        Marker(learned, key),
        torch.optim.Adam([learned.scene.marks], eps=1e-15, fused=True),
    )
    steps = min(STEPS, max(learned.progress.planned // 2, 100))
    for step in range(steps):
        marker.step(optimizer, step, steps)
    return learned


def is_finished(
    path: Path, learned: LearnedScene, key: Key, megabytes: float | None, kind: ContextKind | None
) -> bool:
    """Whether `path` is already this run's copy for `key`, so that a batch can carry on."""
    with suppress(InputError, OSError):
        data = path.read_bytes()
        found, ours = CodedScene.decode(data), freeze(learned, effort=0)
        as_asked = found.context.kind == (kind or ours.context.kind) and (
            found.description.steps == ours.description.steps
            if megabytes is None
            else len(data) <= megabytes * 1e6
        )
        if as_asked and torch.equal(found.heads.trunk.weight, ours.heads.trunk.weight):
            scene = found.scene(learned.device)
            return detect(snapshots(scene.render, scene.viewpoints.spread(4)), [key])[0].detected
    return False
