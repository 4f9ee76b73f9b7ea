"""How unlikely an agreement with a key would be by chance.

The pad makes each embedded bit a fair coin, independent of anything made without the key. Bits
are ranked by the size of their logits, and the ranks of the wrong ones are summed: Wilcoxon's
signed-rank test. It is exact whatever the logits are, and forgives errors in the faintest bits.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor


@cache
def _cumulative(bits: int) -> Tensor:
    """Entry w is the chance that a random subset of 1..bits sums to at most w."""
    chances = np.zeros(bits * (bits + 1) // 2 + 1)
    chances[0] = 1
    for rank in range(1, bits + 1):
        chances[rank:] = chances[rank:] + chances[:-rank]
        chances /= 2
    return torch.from_numpy(chances.cumsum())


def agrees(logits: Tensor, signs: Tensor) -> Tensor:
    return (logits > 0) == (signs > 0)


def p_values(logits: Tensor, signs: Tensor) -> Tensor:
    """(readings, keys) for (readings, bits) logits and (keys, bits) signs."""
    ranks = logits.abs().argsort(dim=1, stable=True).argsort(dim=1) + 1.0
    votes = torch.where(logits > 0, ranks, -ranks)
    wrong = (ranks.sum(1, keepdim=True) - votes @ signs.T) / 2
    return _cumulative(logits.shape[1])[wrong.long()]
