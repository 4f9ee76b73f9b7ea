"""`columns.take` on the CPU, where torch's index_select is slow along the last axis."""

from typing import Any

import torch
from numba import prange
from numba import uint64 as u64
from numpy import ndarray
from torch import Tensor

from compmarkgs_ns.render.cpu import as_array, use_torch_threads
from compmarkgs_ns.render.simd import parallel_kernel


@parallel_kernel
def _move(wide: ndarray, index: ndarray, narrow: ndarray, gather: bool) -> None:
    for row in prange(len(wide)):
        every, some = wide[row], narrow[row]
        if gather:
            for n in range(u64(len(index))):
                some[n] = every[u64(index[n])]
        else:
            for n in range(u64(len(index))):
                every[u64(index[n])] += some[n]


class Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wide: Tensor, index: Tensor) -> Tensor:
        use_torch_threads()
        ctx.index, ctx.count = index.contiguous().numpy(), wide.shape[1]
        narrow = torch.empty(len(wide), len(index))
        _move(as_array(wide), ctx.index, narrow.numpy(), True)
        return narrow

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        wide = torch.zeros(len(upstream[0]), ctx.count)
        _move(wide.numpy(), ctx.index, as_array(upstream[0]), False)
        return wide, None
