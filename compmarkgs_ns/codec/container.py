"""The bytes of a .cmgs file: a header, sections and a checksum. See docs/format.md."""

import struct
import zlib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from compmarkgs_ns.codec.attributes import SECTIONS as ATTRIBUTE_SECTIONS
from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.files import require_file
from compmarkgs_ns.render.stored import Finite, Positive, Sizing, StoredView

MAGIC, VERSION = b"CMGS", 1
SECTIONS = ("description", "weights", "positions", *ATTRIBUTE_SECTIONS, "padding")
HEADER = struct.Struct(f"<4sII{len(SECTIONS)}I")
MAX_BYTES, MAX_ANCHORS, MAX_SYMBOLS, MAX_DESCRIPTION = 1_000_000_000, 8_000_000, 2**29, 65536
SYMBOLS_PER_BYTE = 32
"""A file is padded to at least a byte for this many symbols, so a tiny one cannot fill memory."""
Share = Annotated[float, Meta(ge=0, le=1)]


class Description(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    features: Annotated[int, Meta(ge=3, le=128)]
    gaussians: Annotated[int, Meta(ge=1, le=32)]
    hidden: Annotated[int, Meta(ge=1, le=256)]
    view_dependent_shape: bool
    context: ContextKind
    origin: tuple[Finite, Finite, Finite]
    voxel: Positive
    steps: list[Positive]
    background: tuple[Share, Share, Share]
    sizing: Sizing
    views: Annotated[list[StoredView], Meta(min_length=1, max_length=64)]

    @property
    def channels(self) -> int:
        return 7 + self.features + 4 * self.gaussians


def _check_count(anchors: int, description: Description) -> None:
    if anchors > MAX_ANCHORS or anchors * description.channels > MAX_SYMBOLS:
        raise InputError(f"{anchors} anchors are more than the format allows")


def _parse(text: bytes) -> Description:
    try:
        description = msgspec.json.decode(text, type=Description)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"its description is invalid ({error})") from error
    if len(description.steps) != description.features + 4:
        raise InputError("its description has the wrong number of steps")
    return description


def pack(anchors: int, description: Description, sections: dict[str, bytes]) -> bytes:
    text = msgspec.json.encode(description)
    _check_count(anchors, _parse(text))  # never write what would be refused
    shortfall = anchors * description.channels // SYMBOLS_PER_BYTE - sum(
        map(len, sections.values())
    )
    sections = {
        "description": zlib.compress(text, 9),
        "padding": bytes(max(shortfall, 0)),
        **sections,
    }
    parts = [sections[name] for name in SECTIONS]
    body = HEADER.pack(MAGIC, VERSION, anchors, *map(len, parts)) + b"".join(parts)
    return body + zlib.crc32(body).to_bytes(4, "little")


def unpack(data: bytes) -> tuple[int, Description, dict[str, bytes]]:
    """The anchor count, description and sections, checked as far as can be undecoded."""
    if not data or not MAGIC.startswith(data[:4]):
        raise InputError("not a .cmgs file")
    if len(data) < HEADER.size + 4:
        raise InputError("it is cut short")
    _, version, anchors, *lengths = HEADER.unpack_from(data)
    if version != VERSION:
        raise InputError(f"its format version is {version}, and this release reads {VERSION}")
    if (expected := HEADER.size + sum(lengths) + 4) != len(data):
        raise InputError(
            f"it is cut short or damaged: it has {len(data)} bytes, its header says {expected}"
        )
    if zlib.crc32(memoryview(data)[:-4]) != int.from_bytes(data[-4:], "little"):
        raise InputError("it is damaged: the checksum is wrong")
    sections, at = {}, HEADER.size
    for name, length in zip(SECTIONS, lengths, strict=True):
        sections[name] = data[at : (at := at + length)]
    try:
        description = _parse(
            zlib.decompressobj().decompress(sections["description"], MAX_DESCRIPTION)
        )
    except zlib.error as error:
        raise InputError(f"its description is invalid ({error})") from error
    _check_count(anchors, description)
    if anchors * description.channels > SYMBOLS_PER_BYTE * len(data):
        raise InputError(
            f"its header claims {anchors} anchors, more than {len(data)} bytes can hold"
        )
    return anchors, description, sections


def read(path: Path) -> bytes:
    require_file(path, MAX_BYTES)
    return path.read_bytes()
