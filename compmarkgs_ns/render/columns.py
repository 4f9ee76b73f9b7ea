"""Operations on (channels, N) float32 tensors with a large N.

Per-anchor data is laid out that way because torch is fast only along a long last axis.
"""

import torch
from torch import Tensor


def linear(weight: Tensor, bias: Tensor, columns: Tensor, *, relu: bool = False) -> Tensor:
    if columns.is_cuda:
        out = torch.addmm(bias[:, None], weight, columns)
        return out.relu_() if relu else out
    from compmarkgs_ns.render.column_kernels import Linear  # Numba is slow to import

    return Linear.apply(weight, bias, columns, relu)


def take(columns: Tensor, index: Tensor | None) -> Tensor:
    """Select along the last axis. None selects everything. Indices must be in range."""
    if index is None:
        return columns
    if columns.is_cuda:
        return columns.index_select(-1, index)
    from compmarkgs_ns.render.column_kernels import Take

    return Take.apply(columns.flatten(0, -2), index).unflatten(0, columns.shape[:-1])
