"""Writing a .cmgs file that has been decoded again and found to hold its mark."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from compmarkgs_ns.codec.coded import CodedScene
from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.files import atomic_write
from compmarkgs_ns.imaging import psnr
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.detection import THRESHOLD, Match, detect
from compmarkgs_ns.watermark.exposure import snapshots
from compmarkgs_ns.watermark.keys import Key

MAX_COARSENING, _BISECTIONS = 8.0, 6


@dataclass(frozen=True)
class Cost:
    coarsening: float
    fidelity: float
    """PSNR of the decoded file's renders against the checkpoint's."""
    estimated_loss: float
    """In dB against the training photos, if the error of requantizing is unrelated to the fit's."""


@dataclass(frozen=True)
class Export:
    path: Path
    size: int
    match: Match | None
    cost: Cost | None
    """Of meeting a target size, if that took coarser steps."""


def run_key(learned: LearnedScene) -> tuple[Path, Key] | None:
    """None for a run with the watermark off."""
    if not learned.settings.watermark:
        return None
    if not learned.progress.fingerprint:
        done = f"step {learned.progress.done} of {learned.progress.planned}"
        raise InputError(
            f"this run stopped at {done}, before it was marked. Finish it with ns-train --load-dir"
        )
    return learned.find_key()


def _fit_size(
    learned: LearnedScene, kind: ContextKind | None, limit: float
) -> tuple[float, CodedScene, bytes]:
    """The finest steps whose file has at most `limit` bytes."""

    def attempt(coarsening: float) -> tuple[float, CodedScene, bytes]:
        coded = freeze(learned, coarsen=coarsening, kind=kind)
        return coarsening, coded, coded.encode()

    best, fine = attempt(1.0), 1.0
    if len(best[2]) <= limit:
        return best
    best = attempt(MAX_COARSENING)
    if len(best[2]) > limit:
        raise InputError(
            f"the smallest that this run can be is {len(best[2]) / 1e6:.3f} MB. Train "
            "with a higher --pipeline.model.rate"
        )
    for _ in range(_BISECTIONS):
        middle = attempt((fine * best[0]) ** 0.5)
        best, fine = (middle, fine) if len(middle[2]) <= limit else (best, middle[0])
    return best


def _cost(
    learned: LearnedScene, coarsening: float, views: Viewpoints, images: list[Tensor]
) -> Cost:
    before = snapshots(learned.finished().render, views)
    fidelity = psnr(*(torch.cat([image.flatten() for image in side]) for side in (images, before)))
    loss = 10 * torch.log10(1 + 10 ** (-fidelity / 10) / learned.photo_error)
    return Cost(coarsening, float(fidelity), float(loss))


def require_mark(match: Match, advice: str) -> None:
    if not match.detected:
        raise InputError(
            "the mark does not verify, so nothing was written: "
            f"{match.bit_accuracy:.0%} of the bits are right, "
            f"and the chance of that by accident is {match.p_value:.2g}, "
            f"above {THRESHOLD:g}. {advice}"
        )


def export_compressed(
    learned: LearnedScene,
    key: Key | None,
    path: Path,
    *,
    megabytes: float | None = None,
    kind: ContextKind | None = None,
) -> Export:
    if megabytes is not None and not megabytes > 0:
        raise InputError("the target size must be above zero")
    coarsening, coded, data = _fit_size(learned, kind, (megabytes or np.inf) * 1e6)
    decoded = CodedScene.decode(data)
    if not (
        np.array_equal(decoded.table, coded.table) and np.array_equal(decoded.cells, coded.cells)
    ):
        raise InputError("the file does not decode to what was encoded, so nothing was written")
    scene = decoded.scene(learned.device)
    images, match = snapshots(scene.render, scene.viewpoints), None
    if key is not None:
        (match,) = detect(images, [key])
        advice = "Train for longer, or with a higher --pipeline.model.mark-strength"
        require_mark(match, "Ask for a larger size" if coarsening > 1 else advice)
    cost = _cost(learned, coarsening, scene.viewpoints, images) if coarsening > 1 else None
    with atomic_write(path) as file:
        file.write(data)
    return Export(path, len(data), match, cost)
