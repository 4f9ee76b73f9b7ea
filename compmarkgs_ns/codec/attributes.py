"""Coding the symbol table, with the context model run in exact integer arithmetic.

The integers are held in float64 so that BLAS can multiply them. Weights are under 2**15 and
inputs under 2**19, so every partial sum is an integer below 2**53: exact, in any order, on any
processor.
"""

import numpy as np
import torch
from numpy import ndarray

from compmarkgs_ns.codec import context as network
from compmarkgs_ns.codec import ordering, tables
from compmarkgs_ns.codec.context import ContextModel
from compmarkgs_ns.codec.stream import Stream
from compmarkgs_ns.codec.symbols import group_sizes
from compmarkgs_ns.codec.weights import CONTEXT_UNIT, fixed_point

BATCH = 16384
SECTIONS = ("levels", "masks", "reach", "size", "features", "offsets")
_INPUT_GAIN, _HIDDEN_LIMIT, _MEAN_LIMIT = 16, 2**18, 2**13
_ONE = _INPUT_GAIN * network.INPUT_UNIT * CONTEXT_UNIT
"""The integer that stands for an output of 1."""


class _ExactNetwork:
    """Rows are ordered by when they become known, so each product reads a leading block."""

    def __init__(self, context: ContextModel) -> None:
        channels, known = context.channels, context.known
        rank = torch.cat(
            [torch.zeros(known), torch.arange(1, channels + 1), context.hidden_rank + 0.5]
        )
        order = rank.argsort(stable=True)
        hidden = torch.nn.functional.pad(context.hidden * context.hidden_mask, (0, network.HIDDEN))
        self.hidden = fixed_point(hidden, CONTEXT_UNIT)[:, order].double()
        self.output = fixed_point(context.output * context.output_mask, CONTEXT_UNIT)[
            ..., order
        ].double()
        self.units = torch.searchsorted(context.hidden_rank, torch.arange(channels + 1)).tolist()

    def start(self, surroundings: torch.Tensor) -> None:
        self.rows = torch.empty(self.hidden.shape[1], surroundings.shape[1], dtype=torch.float64)
        self.filled = 0
        self._append(surroundings * _INPUT_GAIN)

    def _append(self, rows: torch.Tensor) -> None:
        self.rows[self.filled : self.filled + len(rows)] = rows
        self.filled += len(rows)

    def predict(self, channel: int) -> tuple[ndarray, ndarray]:
        """For each anchor, the whole part of the mean, and the table."""
        units = self.hidden[self.units[channel] : self.units[channel + 1], : self.filled]
        if len(units):
            self._append(
                (units @ self.rows[: self.filled])
                .div_(CONTEXT_UNIT)
                .floor_()
                .clamp_(0, _HIDDEN_LIMIT)
            )
        outputs = self.output[:, channel, : self.filled] @ self.rows[: self.filled]
        mean, scale = outputs.numpy().astype(np.int64)
        scale = (network.SCALE_UNIT * scale + _ONE // 2) // _ONE + network.SCALE_CENTRE
        scale = scale.clip(0, tables.SCALES - 1)
        coarse = 2 * (scale >= tables.WIDE_SCALE)  # bits of the fraction that are dropped
        eighths = (network.MEAN_UNIT * tables.FRACTIONS * mean + (_ONE // 2 << coarse)) // _ONE
        eighths = (eighths >> coarse << coarse).clip(-8 * _MEAN_LIMIT, 8 * _MEAN_LIMIT)
        return eighths >> 3, scale * tables.FRACTIONS + (eighths & 7)

    def learn(self, symbols: ndarray) -> None:
        self._append(
            torch.from_numpy(symbols.clip(-network.INPUT_LIMIT, network.INPUT_LIMIT) * _INPUT_GAIN)[
                None
            ]
        )


@torch.no_grad()
def code_attributes(
    streams: dict[str, Stream], context: ContextModel, cells: ndarray, table: ndarray | None
) -> ndarray:
    """The (channels, N) int32 table of the anchors at `cells`, which are in Morton order."""
    count, gaussians, exact = cells.shape[1], context.layout.gaussians, _ExactNetwork(context)
    section_of = np.repeat(SECTIONS, group_sizes(context.layout))
    first_offset = context.channels - 3 * gaussians
    done = np.zeros((count + 1, context.channels), np.int32)  # the last row is "no parent"
    parents = ordering.parents(cells) if "parents" in context.sources else None
    for level in [np.arange(count)] if parents is None else ordering.levels(count):
        for members in (level[start : start + BATCH] for start in range(0, len(level), BATCH)):
            known = (
                None
                if parents is None
                else torch.from_numpy(done[parents[:, members]]).permute(2, 0, 1)
            )
            exact.start(context.surroundings(torch.from_numpy(cells[:, members]), known))
            batch = np.zeros((context.channels, len(members)), np.int32)
            for channel, row in enumerate(batch):
                mean, table_of = exact.predict(channel)
                coded: slice | ndarray = slice(None)
                if channel >= first_offset:
                    coded = np.flatnonzero(batch[1 + (channel - first_offset) % gaussians])
                residuals = None if table is None else table[channel, members[coded]] - mean[coded]
                row[coded] = mean[coded] + streams[section_of[channel]].code_residuals(
                    table_of[coded], residuals
                )
                exact.learn(row)
            done[members] = batch.T
    return np.ascontiguousarray(done[:count].T)
