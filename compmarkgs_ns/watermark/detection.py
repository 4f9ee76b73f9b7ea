"""Deciding whether images hold the mark of any of a set of keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.imaging import haar_ll, resize
from compmarkgs_ns.watermark.backdrop import repainted, without_borders
from compmarkgs_ns.watermark.decoders import load_decoder
from compmarkgs_ns.watermark.keys import Calibration, Key
from compmarkgs_ns.watermark.significance import agrees, p_values

THRESHOLD = 1e-6
AREAS = (1.0, 0.5, 2.0, 0.25, 4.0)
"""An image is read at about these multiples of the marked area."""
REPAINT = 0.0
GAINS = (1.0, 1 / 1.1, 1 / 0.9, 1 / 1.2, 1 / 0.8, REPAINT)
"""And at these brightnesses, or with its background put back."""
_MIN_SIDE, _EXHAUSTIVE_UP_TO = 16, 2
Guess = tuple[float, float]


@dataclass(frozen=True)
class Match:
    key: Key
    p_value: float
    """Corrected for every key, scale, brightness and image that could have been tried."""
    bit_accuracy: float
    """Of the one decision that the p-value is for."""
    views: list[float]
    """Each image's own bit accuracy."""
    single_view: int | None
    """The image that decided, if it beat all of them pooled."""

    @property
    def detected(self) -> bool:
        return self.p_value <= THRESHOLD


@torch.no_grad()
def _read(image: Tensor, about: Calibration, guesses: list[Guess]) -> Tensor:
    """(guesses, features) of one image."""
    content = without_borders(image)
    extent = min(image[0].numel(), 4 * content[0].numel())
    painted = cache(lambda: repainted(content, torch.tensor(about.background)))

    @lru_cache(maxsize=1)  # every brightness shares it
    def band(area: float, repaint: bool) -> Tensor:
        # Whole powers of the root of two, so that one guess leaves the image as it is.
        factor = 2 ** (round(math.log2(area * about.pixels / extent)) / 2)
        height, width = (min(max(round(n * factor), _MIN_SIDE), 8192) for n in content.shape[1:])
        return haar_ll(resize(painted() if repaint else content, height, width))

    decoder = load_decoder(about.decoder, image.device)
    bands = (band(area, gain == REPAINT) * (gain or 1) for area, gain in guesses)
    return torch.stack([decoder(each) for each in bands]).cpu()


class _Search:
    """For keys that share a decoder and a marked size, and so the costly part of the work."""

    def __init__(self, images: Sequence[Tensor], keys: list[Key]) -> None:
        self.images, self.keys = images, keys
        groups: dict[tuple[int, bytes], list[int]] = {}
        for n, key in enumerate(keys):
            groups.setdefault((key.calibration.bits, key.calibration.readout), []).append(n)
        self.groups = [
            (
                members,
                keys[members[0]].calibration.matrix(),
                torch.stack([keys[n].signs() for n in members]),
            )
            for members in groups.values()
        ]
        self.best: dict[int, tuple[float, float, int, Tensor, Tensor]] = {}
        self.scores: dict[Guess, float] = {}

    def try_guesses(self, guesses: list[Guess]) -> None:
        about, count = self.keys[0].calibration, len(self.images)
        features = torch.stack([_read(image, about, guesses) for image in self.images], 1)
        # Half of the allowed chance goes to the pooled reading, and half to the single images.
        penalty = torch.tensor([2.0, *[2.0 * count] * count] if count > 1 else [1.0, 1.0])[:, None]
        for (guess, read), (members, readout, signs) in product(
            zip(guesses, features, strict=True), self.groups
        ):
            if readout.shape[1] != read.shape[1]:
                raise InputError("a key's read-out does not fit its decoder")
            logits = F.normalize((read @ readout.T).nan_to_num(), dim=1)
            logits = torch.cat([logits.mean(0, keepdim=True), logits])
            chances, readings = (p_values(logits, signs) * penalty).min(0)
            # Several guesses may get every bit right. The clearest one wins.
            results = zip(
                members,
                chances.tolist(),
                (-signs @ logits[0]).tolist(),
                readings.tolist(),
                signs,
                strict=True,
            )
            for n, chance, doubt, reading, own in results:
                if n not in self.best or (chance, doubt) < self.best[n][:2]:
                    self.best[n] = chance, doubt, reading, logits, own
            self.scores[guess] = min(self.scores.get(guess, math.inf), float(chances.min()))

    def matches(self, keys_tried: int) -> list[Match]:
        """Skipping guesses only loses power: the correction counts them all."""
        self.try_guesses([(area, 1.0) for area in AREAS])
        areas = sorted(AREAS, key=lambda area: self.scores[area, 1.0])
        found = self.scores[areas[0], 1.0] * keys_tried * len(AREAS) * len(GAINS) <= THRESHOLD
        depth = 1 if found else len(AREAS) if len(self.images) <= _EXHAUSTIVE_UP_TO else 2
        # On another background the first scores mean little, so every area gets that guess.
        repaints = product(areas[: depth if found else None], [REPAINT])
        self.try_guesses([*product(areas[:depth], GAINS[1:-1]), *repaints])
        matches = []
        for n, (chance, _, reading, logits, signs) in self.best.items():
            accuracy = agrees(logits, signs).double().mean(1).tolist()
            p_value = min(1.0, chance * keys_tried * len(AREAS) * len(GAINS))
            matches.append(
                Match(
                    self.keys[n],
                    p_value,
                    accuracy[reading],
                    accuracy[1:],
                    reading - 1 if reading else None,
                )
            )
        return matches


def detect(
    images: Sequence[Tensor], keys: Sequence[Key], keys_tried: int | None = None
) -> list[Match]:
    """Test (3, H, W) images, from 0 to 1, against each key. The best match comes first.

    Args:
        images: Read twice, one at a time, so the sequence may load them on demand.
        keys_tried: The number of keys to correct for, if these are only some of them.
    """
    if not images or not keys:
        raise InputError("verifying takes at least one image and one key")
    families: dict[object, list[Key]] = {}
    for key in keys:
        about = key.calibration
        families.setdefault((about.decoder, about.pixels, about.background), []).append(key)
    searches = (_Search(images, family) for family in families.values())
    matches = [match for search in searches for match in search.matches(keys_tried or len(keys))]
    return sorted(matches, key=lambda match: (match.p_value, -match.bit_accuracy))


@torch.no_grad()
def bit_accuracy(image: Tensor, key: Key) -> float:
    """Of one render, read at the marked size with no search."""
    about = key.calibration
    logits = about.matrix() @ _read(image, about, [(1.0, 1.0)])[0]
    return float(agrees(logits, key.signs()).float().mean())
