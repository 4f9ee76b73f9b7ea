"""From whatever leaked to images that can be tested."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.evidence.pictures import read_image, read_video
from compmarkgs_ns.imaging import to_bytes
from compmarkgs_ns.render import Rendering
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.render.viewpoints import Viewpoints
from compmarkgs_ns.watermark.exposure import snapshots
from compmarkgs_ns.watermark.keys import Key

IMAGES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif")
VIDEOS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".wmv", ".flv", ".ogv")
SPLATS = (".ply", ".spz", ".splat")
RENDERED_VIEWS, _CACHED_IMAGES = 8, 16
Reader = Callable[[Path], Tensor]


@dataclass(frozen=True)
class View:
    file: Path
    detail: str
    """Which frame or viewpoint of the file this is."""
    load: Callable[[], Tensor]
    """(3, H, W) bytes. Image files are read on demand, so a large folder needs no memory."""
    scene_id: str | None = None
    """Set if the viewpoint came from the keys of one scene, and is of use to those alone."""

    @property
    def source(self) -> str:
        return f"{self.file} ({self.detail})" if self.detail else str(self.file)


def _held(pixels: Tensor) -> Callable[[], Tensor]:
    return lambda: pixels


class Images(Sequence):
    def __init__(self, views: list[View]) -> None:
        self.views = views

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        return self.views[index].load() / 255


def _rendered(
    path: Path,
    render: Callable[[Camera], Rendering],
    views: Viewpoints,
    scene_id: str | None = None,
) -> list[View]:
    images = snapshots(render, views.spread(RENDERED_VIEWS))
    return [
        View(path, f"view {n + 1}", _held(to_bytes(image)), scene_id)
        for n, image in enumerate(images)
    ]


def _views_of(path: Path, keys: list[Key], read: Reader) -> list[View]:
    """Each kind of scene imports its own reader, so that verifying one image starts quickly."""
    suffix = path.suffix.lower()
    if suffix in VIDEOS:
        return [View(path, f"at {time:.2f} s", _held(frame)) for time, frame in read_video(path)]
    if suffix in SPLATS:
        from compmarkgs_ns.codec.splat_files import read_splats
        from compmarkgs_ns.watermark.survey import relocate

        splats = read_splats(path)
        surveys = {key.calibration.scene_id: key.calibration.survey for key in keys}
        render = partial(splats.render, background=torch.ones(3))
        return [
            view
            for name, known in surveys.items()
            for view in _rendered(path, render, relocate(known, splats.gaussians), name)
        ]
    if suffix == ".cmgs":
        from compmarkgs_ns.codec.coded import load_scene

        scene = load_scene(path)
    elif suffix in (".yml", ".yaml"):
        from compmarkgs_ns.training.checkpoint import load_run

        scene = load_run(path, torch.device("cpu")).finished()
    elif suffix in IMAGES:
        read(path)  # so that an unreadable one is refused now
        return [View(path, "", partial(read, path))]
    else:
        raise InputError(
            f"{path}: not an image, a video, a .cmgs, .ply, .spz or .splat "
            "file, or a run's config.yml"
        )
    return _rendered(path, scene.render, scene.viewpoints)


def gather(
    paths: Sequence[Path], keys: list[Key], skipped: Callable[[Exception], None]
) -> Iterator[View]:
    """A named file must be readable. One found in a folder goes to `skipped` if it is not."""
    read = lru_cache(_CACHED_IMAGES)(read_image)
    for path in dict.fromkeys(paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if not path.is_dir():
            yield from _views_of(path, keys, read)
            continue
        for file in sorted(path.rglob("[!.]*")):
            if file.suffix.lower() in (*IMAGES, *VIDEOS, *SPLATS, ".cmgs") and not file.is_dir():
                try:
                    yield from _views_of(file, keys, read)
                except (InputError, OSError) as error:
                    skipped(error)
