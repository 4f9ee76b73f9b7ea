"""Where keys are kept."""

import glob
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.watermark.keys import Key, load_key


def default_keyring() -> Path:
    return user_data_path("compmarkgs", appauthor=False) / "keys"


def beside(path: Path, label: str) -> Path:
    """Where a key derived from the one at `path` goes."""
    return path.with_name(f"{path.stem}.{label}{path.suffix}")


def keep(key: Key, path: Path) -> None:
    """Save a key, unless that very key is there already."""
    if not path.exists() or load_key(path).fingerprint != key.fingerprint:
        key.save(path)


def _family(path: Path) -> dict[Path, Key]:
    keys = {path: load_key(path)}
    known = {keys[path].fingerprint}
    for other in sorted(path.parent.glob(f"{glob.escape(path.stem)}.*"), key=lambda p: len(p.name)):
        with suppress(InputError, OSError):
            if (key := load_key(other)).parent in known:
                keys[other] = key
                known.add(key.fingerprint)
    return keys


def load_keys(place: Path | None, skipped: Callable[[Exception], None]) -> dict[Path, Key]:
    """A folder's keys, or a key and those beside it that derive from it. None is the keyring."""
    if place is not None and not place.is_dir():
        return _family(place)
    folder, keys = place or default_keyring(), {}
    for path in sorted(p for p in folder.glob("[!.]*") if p.is_file()):
        try:
            keys[path] = load_key(path)
        except (InputError, OSError) as error:
            if path.suffix.lower() in (".json", ".key"):
                skipped(error)
    if not keys:
        raise InputError(f"no keys in {folder}. Name a key file or a folder of them with --key")
    return keys


def find_key(path: Path, fingerprint: str) -> tuple[Path, Key]:
    """A run's key: at `path`, or moved into the keyring."""
    for place in (path, None):
        with suppress(InputError, OSError):
            for found, key in load_keys(place, lambda _: None).items():
                if key.fingerprint == fingerprint:
                    return found, key
    raise InputError(
        f"this run's key (fingerprint {fingerprint}) is neither at "
        f"{path} nor in {default_keyring()}"
    )
