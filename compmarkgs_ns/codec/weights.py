"""Network weights, as fixed-point integers."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from compmarkgs_ns.codec import tables
from compmarkgs_ns.codec.context import ContextModel
from compmarkgs_ns.codec.stream import Stream, categorical
from compmarkgs_ns.scene.heads import Heads

HEAD_UNIT, CONTEXT_UNIT, WEIGHT_LIMIT = 512, 128, 2**15 - 1


def fixed_point(weights: Tensor, unit: int) -> Tensor:
    return (weights.detach() * unit).round().clamp(-WEIGHT_LIMIT, WEIGHT_LIMIT)


def _stored(heads: Heads, context: ContextModel) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Each weight tensor, which of its entries the file holds, and their unit."""
    for weights in heads.parameters():
        yield weights, torch.ones_like(weights, dtype=torch.bool), HEAD_UNIT
    yield context.hidden, context.hidden_mask, CONTEXT_UNIT
    yield context.output, context.output_mask, CONTEXT_UNIT


@torch.no_grad()
def round_weights(heads: Heads, context: ContextModel) -> None:
    """In place, make the weights what a decoder will find."""
    for weights, held, unit in _stored(heads, context):
        weights.copy_(fixed_point(weights, unit) * held / unit)
    if context.grid is not None:
        context.grid.entries.copy_((context.grid.entries >= 0).float() - 0.5)


@torch.no_grad()
def code_weights(stream: Stream, heads: Heads, context: ContextModel, *, decoding: bool) -> None:
    """Write the weights, or fill them in. Each tensor goes under the one table that suits it."""
    indices = torch.arange(tables.SCALES)[:, None].float()
    for weights, held, unit in _stored(heads, context):
        values = scale = None
        if not decoding:
            known = fixed_point(weights[held], unit)
            values, scale = (
                known.long().numpy(),
                tables.estimated_bits(known, indices).sum(1).argmin()[None].numpy(),
            )
        scale = stream.code(categorical(np.ones(tables.SCALES)), 1, scale)
        found = stream.code_residuals(np.full(int(held.sum()), scale[0] * tables.FRACTIONS), values)
        if decoding:
            weights.zero_()[held] = torch.from_numpy(found).float() / unit
    if context.grid is not None:
        entries = context.grid.entries.view(-1)
        signs = stream.code(
            categorical(np.ones(2)), len(entries), None if decoding else (entries >= 0).numpy()
        )
        if decoding:
            entries.copy_(torch.from_numpy(signs) - 0.5)
