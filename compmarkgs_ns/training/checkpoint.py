"""Reading a run's checkpoints without Nerfstudio, its config or the photos."""

from pathlib import Path
from typing import Any

import torch

from compmarkgs_ns.errors import InputError, naming
from compmarkgs_ns.files import require_file
from compmarkgs_ns.training.state import LearnedScene

PREFIX, MAX_BYTES = "_model.learned.", 16_000_000_000


def latest_checkpoint(place: Path) -> Path:
    """The newest in a run, given its config.yml, its folder or its checkpoint folder."""
    if not place.exists():
        raise InputError(f"{place}: no such file or folder")
    folder = place if place.is_dir() else place.parent
    found = [*folder.glob("step-*.ckpt")] or [*folder.glob("*/step-*.ckpt")]
    if not found:
        raise InputError(f"{place}: this is not a run that has saved a checkpoint")
    return max(found)


def read_checkpoint(path: Path) -> dict[str, Any]:
    require_file(path, MAX_BYTES)
    with naming(path, Exception):
        return torch.load(path, "cpu", weights_only=True)


def is_ours(checkpoint: dict[str, Any]) -> bool:
    return PREFIX + "_extra_state" in checkpoint.get("pipeline", ())


def learned_scene(pipeline_state: dict[str, Any]) -> LearnedScene:
    return LearnedScene.from_state(
        {k.removeprefix(PREFIX): v for k, v in pipeline_state.items() if k.startswith(PREFIX)}
    )


def load_run(config: Path, device: torch.device) -> LearnedScene:
    """config.yml itself is not parsed: Nerfstudio's YAML can run code."""
    checkpoint = read_checkpoint(path := latest_checkpoint(config))
    with naming(path, Exception):
        if not is_ours(checkpoint):
            raise InputError("not a checkpoint of a compmarkgs run")
        return learned_scene(checkpoint["pipeline"]).to(device)
