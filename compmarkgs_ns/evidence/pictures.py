"""Suspect images and videos."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageOps
from torch import Tensor

from compmarkgs_ns.errors import InputError, naming
from compmarkgs_ns.files import require_file
from compmarkgs_ns.pictures import planes_of, to_8_bit

MAX_IMAGE_BYTES, MAX_PIXELS, MAX_VIDEO_PIXELS, MAX_VIDEO_BYTES = (
    300_000_000,
    80_000_000,
    36_000_000,
    50_000_000_000,
)
KEPT_PIXELS, FRAMES, _SEEK_FROM_SECONDS = 4_000_000, 16, 20
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
# Not playlists and the like, which would make FFmpeg open other files or addresses.
_VIDEO_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,asf,flv,ogg",
    "protocol_whitelist": "file",
}


def _reduced(image: Image.Image) -> Tensor:
    """(3, H, W) bytes over white, halved until they are of a size worth keeping."""
    image = to_8_bit(image)
    while image.width * image.height > KEPT_PIXELS:
        image = image.reduce(2)
    planes = planes_of(image)
    return planes if len(planes) == 3 else planes[:3].minimum(planes[3:]) + (255 - planes[3:])


def read_image(path: Path) -> Tensor:
    require_file(path, MAX_IMAGE_BYTES)
    with naming(path, Exception), Image.open(path, formats=_IMAGE_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise InputError(
                f"{image.width}x{image.height} is over the limit of "
                f"{MAX_PIXELS // 10**6} megapixels"
            )
        return _reduced(ImageOps.exif_transpose(image))


def read_video(path: Path) -> list[tuple[float, Tensor]]:
    """Up to FRAMES frames spread over the video, with their times in seconds."""
    import av  # slow to import

    require_file(path, MAX_VIDEO_BYTES)
    with (
        naming(path, Exception),
        path.open("rb") as file,
        av.open(file, "r", options=_VIDEO_OPTIONS) as video,
    ):
        if not video.streams.video:
            raise InputError("it holds no video")
        stream, seconds = video.streams.video[0], (video.duration or 0) / av.time_base
        if stream.width * stream.height > MAX_VIDEO_PIXELS:
            raise InputError(
                f"{stream.width}x{stream.height} is over the limit of "
                f"{MAX_VIDEO_PIXELS // 10**6} megapixels"
            )

        def keyframes() -> Iterator[av.VideoFrame]:
            for n in range(FRAMES):
                video.seek(
                    (video.start_time or 0) + int((n + 0.5) / FRAMES * seconds * av.time_base)
                )
                yield from (frame for frame, _ in zip(video.decode(stream), [None], strict=False))

        kept: list[tuple[float, Tensor]] = []
        stride = 1
        for n, frame in enumerate(
            keyframes() if seconds > _SEEK_FROM_SECONDS else video.decode(stream)
        ):
            if (
                n % stride == 0 and len(kept) == FRAMES
            ):  # the length may be unknown: thin out as it grows
                kept, stride = kept[::2], 2 * stride
            if n % stride == 0:
                kept.append((frame.time or 0.0, _reduced(frame.to_image())))
        if not kept:
            raise InputError("it holds no frame that can be decoded")
    return kept
