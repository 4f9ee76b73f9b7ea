"""Operations on (channels, N) float32 tensors with a large N.

Per-anchor data is laid out that way because torch is fast only along a long last axis.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def plain_perceptron(
    first: Tensor, last: Tensor, inputs: Sequence[Tensor], sizes: list[int], squashed: bool
) -> tuple[Tensor, ...]:
    given = torch.cat([torch.ones_like(inputs[0][:1]), *inputs])
    rows = torch.cat([(first @ given).relu(), given[: last.shape[1] - len(first)]])
    leading, *rest = (last @ rows).split(sizes)
    return leading.sigmoid() if squashed else leading, *rest


def perceptron(
    hidden: nn.Linear,
    outputs: Sequence[nn.Linear],
    inputs: Sequence[Tensor],
    *,
    direct: Tensor | None = None,
    squashed: bool = False,
) -> tuple[Tensor, ...]:
    """Up to three `outputs` layers on one ReLU layer, on up to two stacked `inputs`.

    Args:
        direct: Weights from the first few inputs straight to the outputs.
        squashed: Pass the first of the outputs through a sigmoid.
    """
    first = torch.cat([hidden.bias[:, None], hidden.weight], 1)
    last = torch.cat([torch.cat([layer.weight, layer.bias[:, None]], 1) for layer in outputs])
    last = last if direct is None else torch.cat([last, direct], 1)
    sizes = [layer.out_features for layer in outputs]
    if not first.is_cpu:
        return plain_perceptron(first, last, inputs, sizes, squashed)
    from compmarkgs_ns.render.perceptron_kernel import Perceptron  # Numba is slow to import

    return Perceptron.apply(first, last, sizes, squashed, *inputs)


def take(columns: Tensor, index: Tensor | None) -> Tensor:
    """Select along the last axis. None selects everything. Indices must be in range."""
    if index is None:
        return columns
    if not columns.is_cpu:
        return columns.index_select(-1, index)
    from compmarkgs_ns.render.take_kernel import Take

    return Take.apply(columns.flatten(0, -2), index).unflatten(0, columns.shape[:-1])
