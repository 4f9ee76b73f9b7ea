"""Which key a run marks with."""

import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.watermark.calibration import calibrate, capture_digest
from compmarkgs_ns.watermark.decoders import SHIPPED, hidden_name
from compmarkgs_ns.watermark.hidden import load_hidden
from compmarkgs_ns.watermark.keyring import beside, default_keyring
from compmarkgs_ns.watermark.keys import Key, load_key

MAX_MESSAGE = 1000


@dataclass(frozen=True)
class KeyRequest:
    scene_name: str
    file: str | None = None
    message: str | None = None
    bits: int = 48
    hidden_checkpoint: str | None = None

    def plan(self) -> Path:
        """Where the key will be. Raises now for anything that would fail an hour into training."""
        name = re.sub(r"[^\w-]+", "-", self.scene_name)[:60]
        path = (
            Path(self.file or default_keyring() / f"{name}-{secrets.token_hex(4)}.json")
            .expanduser()
            .resolve()
        )
        if self.message is not None and (
            len(self.message) > MAX_MESSAGE or re.search("[\ud800-\udfff]", self.message)
        ):
            raise InputError(f"the message must be valid text of at most {MAX_MESSAGE} characters")
        if self.hidden_checkpoint is not None:
            load_hidden(Path(self.hidden_checkpoint))
        if path.exists():
            key = load_key(path)
            if self.bits not in (KeyRequest.bits, key.calibration.bits):
                raise InputError(f"{path} is a key of {key.calibration.bits} bits, not {self.bits}")
            if self.message not in (None, key.message):
                raise InputError(
                    f"{path} holds another message, and a key is never overwritten. Drop "
                    "the message, or name a new key file"
                )
        else:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not os.access(path.parent, os.W_OK):
                raise InputError(f"{path.parent}: cannot write a key there")
        return path

    def fulfil(self, unmarked: Scene, path: Path, effort: int) -> tuple[Path, Key]:
        """The key at `path`, made now if there is none.

        A key is calibrated for one scene. For another, a key is derived from it and put beside it.
        """
        decoder = (
            SHIPPED if self.hidden_checkpoint is None else hidden_name(Path(self.hidden_checkpoint))
        )
        capture, parent = capture_digest(unmarked.viewpoints.cameras), None
        if path.exists():
            parent = load_key(path)
            if (parent.calibration.capture, parent.calibration.decoder) == (capture, decoder):
                return path, parent
        calibration = calibrate(unmarked, decoder, self.bits, effort)
        if parent is None:
            key = Key.create(self.scene_name if self.message is None else self.message, calibration)
        else:
            label = secrets.token_hex(4)
            path, key = (
                beside(path, label),
                parent.derive(f"scene:{label}", calibration=calibration),
            )
        key.save(path)
        return path, key
