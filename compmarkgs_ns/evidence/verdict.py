"""The answer to "is this mine?", for programs and for people."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.evidence.sources import Images, View, gather
from compmarkgs_ns.watermark.detection import THRESHOLD, Match, detect
from compmarkgs_ns.watermark.keyring import load_keys
from compmarkgs_ns.watermark.keys import Key

_WORTH_ANOTHER_LOOK = 1e-2


@dataclass(frozen=True)
class Finding:
    """One key's result."""

    key_path: Path
    match: Match
    views: list[View]


@dataclass(frozen=True)
class Verdict:
    best: Finding
    others: list[Finding]
    """Further keys that were found too."""
    keys_tried: int
    skipped: list[str]

    @property
    def detected(self) -> bool:
        return self.best.match.detected

    @property
    def p_value(self) -> float:
        return self.best.match.p_value

    def as_json(self) -> dict[str, Any]:
        match = self.best.match
        views = zip(self.best.views, match.views, strict=True)
        return {
            "detected": self.detected,
            "p_value": self.p_value,
            "key": str(self.best.key_path),
            "fingerprint": match.key.fingerprint,
            "message": match.key.message if self.detected else None,
            "recipient": match.key.recipient if self.detected else None,
            "owner_fingerprint": match.key.parent if self.detected else None,
            "bit_accuracy": match.bit_accuracy,
            "views": [
                {"source": view.source, "bit_accuracy": accuracy} for view, accuracy in views
            ],
            "also_detected": [str(other.key_path) for other in self.others],
            "keys_tried": self.keys_tried,
            "skipped": self.skipped,
        }

    @property
    def headline(self) -> str:
        return "Watermark found." if self.detected else "Watermark not found."

    def facts(self) -> list[tuple[str, str]]:
        match, key = self.best.match, self.best.match.key
        odds = f"1 in {1 / match.p_value:,.0f}" if match.p_value < 0.5 else "even or better"
        chance = ("Odds of a match this good by chance", f"{odds} (p = {match.p_value:.2g})")
        effort = ("Tested", f"{len(match.views)} view(s) against {self.keys_tried} key(s)")
        if not self.detected:
            return [chance, ("Needed", f"1 in {1 / THRESHOLD:,.0f}"), effort]
        facts = [
            ("Key", str(self.best.key_path)),
            ("Fingerprint", key.fingerprint),
            ("Message", key.message),
        ]
        if key.recipient is not None:
            facts.append(("This copy was made for", key.recipient))
        if key.parent is not None:
            facts.append(("Derived from the owner's key", key.parent))
        bits = key.calibration.bits
        where = (
            ""
            if match.single_view is None or len(match.views) == 1
            else f", in {self.best.views[match.single_view].source}"
        )
        facts += [
            ("Bits that match", f"{round(match.bit_accuracy * bits)} of {bits}{where}"),
            chance,
            effort,
        ]
        return facts + [("Also found", str(other.key_path)) for other in self.others]

    def advice(self) -> str:
        if self.detected:
            return (
                "More views, or less compressed ones, would make this stronger."
                if self.p_value > THRESHOLD / 100
                else ""
            )
        if self.p_value < _WORTH_ANOTHER_LOOK:
            return (
                "There is a hint of a mark, too weak to rely on. Add more views, from other angles."
            )
        return (
            "That does not prove there is none: greyscale, heavy compression "
            "or a tiny crop can hide it. "
            "Try more views, in colour and as large as you can get them."
        )


def verify(paths: Sequence[Path | str], key: Path | str | None = None) -> Verdict:
    """Look for a mark in files and folders, with a key file, a folder of keys, or the keyring."""
    errors: list[Exception] = []
    found = load_keys(None if key is None else Path(key), errors.append)
    places: dict[Key, Path] = {}
    for path, each in {
        each.fingerprint: (path, each) for path, each in reversed(found.items())
    }.values():
        places[each] = path
    views = list(gather([Path(path) for path in paths], list(places), errors.append))
    if not views:
        raise InputError(
            "; ".join(["there is no readable image, video or scene to test", *map(str, errors[:3])])
        )
    scenes: dict[str | None, list[Key]] = {}
    tailored = any(view.scene_id for view in views)
    for each in places:
        scenes.setdefault(each.calibration.scene_id if tailored else None, []).append(each)
    findings = []
    for name, keys in scenes.items():
        own = [view for view in views if view.scene_id in (None, name)]
        findings += [
            Finding(places[match.key], match, own)
            for match in detect(Images(own), keys, len(places))
        ]
    best, *rest = sorted(findings, key=lambda finding: finding.match.p_value)
    return Verdict(
        best, [f for f in rest if f.match.detected], len(places), [str(error) for error in errors]
    )
