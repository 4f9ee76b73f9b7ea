"""Atomic writes and bounded reads."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from compmarkgs_ns.errors import InputError


def _publish_new(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except OSError:  # FAT and some network drives have no links: claim the name, then fill it
        path.touch(exist_ok=False)
        partial.replace(path)


@contextmanager
def atomic_write(
    path: Path, *, replace: bool = True, mode: int = 0o666, scratch: Path | None = None
) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all.

    Args:
        replace: If false, raise FileExistsError and leave an existing file as it is.
        mode: Permissions, in force from the first byte.
        scratch: Where the unfinished file lives, on the same file system. Beside `path` if None.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = (scratch or path.parent) / f".{secrets.token_hex(8)}.partial"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else _publish_new)(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def require_file(path: Path, limit: int) -> None:
    """Refuse anything but a regular file of at most `limit` bytes."""
    if not path.is_file():
        raise InputError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size > limit:
        raise InputError(f"{path}: larger than the limit of {limit / 1e6:g} MB for such a file")
