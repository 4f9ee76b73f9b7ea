"""A key: the secret, and everything else that reading one scene's mark takes."""

import hashlib
import hmac
import json
import secrets
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch
from msgspec import Meta
from torch import Tensor

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.files import atomic_write, require_file
from compmarkgs_ns.render.stored import Finite, Positive, StoredView

FORMAT, VERSION, MAX_BYTES = "compmarkgs-key", 1, 1_000_000
Point = tuple[Finite, Finite, Finite]


class Survey(msgspec.Struct, frozen=True):
    """Enough of a scene's shape to find its viewpoints again in a copy that was moved."""

    views: Annotated[list[StoredView], Meta(min_length=1, max_length=64)]
    centre: Point
    axes: tuple[Point, Point, Point]
    radius: Positive
    landmarks: Annotated[list[Point], Meta(min_length=1, max_length=1024)]


class Calibration(msgspec.Struct, frozen=True):
    """Made from the unmarked scene, with no knowledge of the secret or the message."""

    decoder: str
    bits: Annotated[int, Meta(ge=8, le=64)]
    pixels: Annotated[int, Meta(ge=64, le=1_000_000)]
    """The size of the views that are marked."""
    background: Point
    """The colour behind them."""
    readout: bytes
    """(bits, features) little-endian float16."""
    capture: str
    """A digest of the training cameras, to tell whether another run is of the same scene."""
    survey: Survey

    @property
    def scene_id(self) -> str:
        """The same for an owner's key and its recipients'."""
        return f"{self.capture} {self.survey.centre}"

    def matrix(self) -> Tensor:
        return torch.from_numpy(np.frombuffer(self.readout, "<f2").astype("f4")).view(self.bits, -1)


class Key(msgspec.Struct, frozen=True, kw_only=True):
    format: str
    version: int
    secret: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    message: str
    recipient: str | None = None
    parent: str | None = None
    """The fingerprint of the key that this one was derived from."""
    calibration: Calibration

    def __hash__(self) -> int:
        return hash(self.secret)

    def __repr__(self) -> str:
        return f"Key({self.fingerprint})"

    @classmethod
    def create(cls, message: str, calibration: Calibration) -> "Key":
        secret = secrets.token_hex(32)
        return cls(
            format=FORMAT, version=VERSION, secret=secret, message=message, calibration=calibration
        )

    def _keyed(self, purpose: str) -> bytes:
        return hmac.digest(bytes.fromhex(self.secret), purpose.encode(), "sha256")

    def derive(self, purpose: str, **changes: object) -> "Key":
        """A key whose pad is unrelated to this one's, and that only this one's holder can make."""
        return msgspec.structs.replace(
            self, secret=self._keyed(purpose).hex(), parent=self.fingerprint, **changes
        )

    def for_recipient(self, name: str) -> "Key":
        return self.derive(f"recipient:{name}", recipient=name)

    @property
    def fingerprint(self) -> str:
        """Safe to publish. It commits to all that decides a match."""
        about = self.calibration
        fields = [
            self.secret,
            self.message,
            self.recipient,
            about.decoder.split(":")[:2],
            about.bits,
        ]
        return hashlib.sha256(json.dumps(fields).encode() + about.readout).hexdigest()[:32]

    def signs(self) -> Tensor:
        """The embedded bits, message XOR pad, as -1 and 1."""
        message, pad = hashlib.sha256(self.message.encode()).digest(), self._keyed("pad")
        bits = np.unpackbits(np.frombuffer(message, "u1") ^ np.frombuffer(pad, "u1"))
        return torch.from_numpy(bits[: self.calibration.bits]) * 2.0 - 1

    def save(self, path: Path) -> None:
        try:
            with atomic_write(path, replace=False, mode=0o600) as file:
                file.write(msgspec.json.encode(self) + b"\n")
        except FileExistsError as error:
            raise InputError(f"{path} exists, and a key is never overwritten") from error


class _Heading(msgspec.Struct):
    format: str = ""
    version: int = 0


def load_key(path: Path | str) -> Key:
    """Raises InputError, with the cause, for a file that is not a usable key."""
    require_file(path := Path(path), MAX_BYTES)
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))  # Windows adds marks, or saves UTF-16
        heading = msgspec.json.decode(text, type=_Heading)
        if heading.format != FORMAT:
            raise InputError(f"{path}: not a CompMarkGS key")
        if heading.version != VERSION:
            raise InputError(
                f"{path}: key version {heading.version}, but this release reads {VERSION}"
            )
        key = msgspec.json.decode(text, type=Key)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}: not a CompMarkGS key, or a damaged one ({error})") from None
    readout = key.calibration.readout
    if (
        not readout
        or len(readout) % (2 * key.calibration.bits)
        or (np.frombuffer(readout, "<u2") & 0x7C00).max() == 0x7C00
    ):
        raise InputError(f"{path}: the key's read-out is damaged")
    return key
