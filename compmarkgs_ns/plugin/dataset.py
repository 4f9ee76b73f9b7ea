"""Photos at the training resolution, undistorted, with pinhole cameras to match."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from os.path import commonpath
from pathlib import Path

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.datamanagers.full_images_datamanager import _undistort_image
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from PIL import Image

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.imaging import to_bytes
from compmarkgs_ns.pictures import planes_of, to_8_bit
from compmarkgs_ns.plugin.cameras import from_nerfstudio, to_nerfstudio
from compmarkgs_ns.render.camera import Camera
from compmarkgs_ns.scene.photo import Photo


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot read this photo ({error})") from error


def _undistort(source: Cameras, camera: Camera, pixels: np.ndarray) -> tuple[Camera, np.ndarray]:
    pinhole = int(source.camera_type) == CameraType.PERSPECTIVE.value
    if not pinhole and int(source.camera_type) != CameraType.FISHEYE.value:
        raise InputError(f"{CameraType(int(source.camera_type)).name} cameras are not supported")
    distortion = torch.zeros(6) if source.distortion_params is None else source.distortion_params
    if pinhole and not distortion.any():
        return camera, pixels
    K, pixels, _ = _undistort_image(source, distortion.numpy(), {}, pixels, camera.K.numpy().copy())
    return Camera(camera.viewmat, torch.from_numpy(K).float(), *pixels.shape[1::-1]), pixels


class PhotoDataset(InputDataset):
    def __init__(
        self, outputs: DataparserOutputs, max_side: int, max_pixels: float, scale: float = 1.0
    ) -> None:
        super().__init__(outputs)
        self.background = torch.ones(3) if outputs.alpha_color is None else outputs.alpha_color
        self._sources = [outputs.cameras[i] for i in range(len(self))]
        self._reduced: list[Camera] = []
        self.views: list[Camera] = []
        lenses: dict[str, Camera] = {}
        for path, source in zip(self.image_filenames, self._sources, strict=True):
            camera = from_nerfstudio(source)
            with _opened(path) as image:
                width, height = image.size
            if abs(width / height * camera.height / camera.width - 1) > 0.02:
                raise InputError(
                    f"{path} is {width}x{height}, but its camera is {camera.width}x{camera.height}"
                )
            camera = camera.resized(width, height)
            camera = camera.scaled(scale * min(1, max_side / max(width, height)))
            # Halving is kept to when it comes near the limit: it resamples least.
            halved = camera.scaled(
                0.5 ** max(math.ceil(math.log(camera.width * camera.height / max_pixels, 4)), 0)
            )
            camera = (
                halved
                if halved.width * halved.height >= 0.75 * max_pixels
                else camera.limited(max_pixels)
            )
            self._reduced.append(camera)
            lens = f"{camera.K.tolist()} {camera.width} {camera.height} {source.distortion_params}"
            if lens not in lenses:
                lenses[lens] = _undistort(
                    source, camera, np.zeros((camera.height, camera.width), "u1")
                )[0]
            self.views.append(lenses[lens].moved(camera.eye, camera.rotation))
        self.cameras = to_nerfstudio(self.views)

    def names(self) -> list[str]:
        """The photos' names without extension, with their folders where names alone would clash."""
        paths = [path.absolute() for path in self.image_filenames]
        if len({path.stem for path in paths}) == len(paths):
            return [path.stem for path in paths]
        return [str(path.relative_to(commonpath(paths))) for path in paths]

    def _read(self, path: Path, index: int) -> torch.Tensor:
        camera = self._reduced[index]
        with _opened(path) as image:
            reduced = to_8_bit(image).resize((camera.width, camera.height), Image.Resampling.BOX)
        return planes_of(_undistort(self._sources[index], camera, np.asarray(reduced))[1])

    def photo(self, index: int) -> Photo:
        masks = self._dataparser_outputs.mask_filenames
        mask = self._read(masks[index], index)[:1] > 127 if masks else None
        return Photo(self.views[index], self._read(self.image_filenames[index], index), mask)

    @cached_property
    def photos(self) -> list[Photo]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(self.photo, range(len(self))))

    def get_numpy_image(self, image_idx: int) -> np.ndarray:
        return to_bytes(self.photo(image_idx).over(self.background)).permute(1, 2, 0).numpy()

    def get_data(self, image_idx: int, image_type: str = "float32") -> dict:
        photo = self.photo(image_idx)
        data = {"image_idx": image_idx, "image": photo.over(self.background).permute(1, 2, 0)}
        return data if photo.mask is None else {**data, "mask": photo.mask.permute(1, 2, 0)}
