"""The context models: each predicts a mean and a scale for every symbol of an anchor.

They are one network with different inputs. Its connections are masked so that a channel sees
only the channels before it, which the decoder already has.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from compmarkgs_ns.codec import hash_grid
from compmarkgs_ns.codec.symbols import coded_rows, group_sizes
from compmarkgs_ns.codec.tables import estimated_bits
from compmarkgs_ns.scene.heads import Layout

ContextKind = Literal["hac", "hac++", "contextgs", "blend"]
SOURCES: dict[ContextKind, tuple[str, ...]] = {
    "hac": ("grid",),
    "hac++": ("grid", "channels"),
    "contextgs": ("parents", "channels"),
    "blend": ("grid", "parents", "channels"),
}
HIDDEN, INPUT_LIMIT = 64, 1023
INPUT_UNIT, MEAN_UNIT, SCALE_UNIT, SCALE_CENTRE = 4, 4, 8, 20
"""Symbols enter in units of INPUT_UNIT. Means leave in MEAN_UNIT, table indices in SCALE_UNIT."""


class ContextModel(nn.Module):
    """Inputs are rows of: 1, the grid, the parents' mean, and the anchor's own channels."""

    hidden_mask: Tensor
    output_mask: Tensor

    def __init__(self, layout: Layout, kind: ContextKind) -> None:
        super().__init__()
        self.layout, self.kind, self.sources = layout, kind, SOURCES[kind]
        self.grid = hash_grid.HashGrid() if "grid" in self.sources else None
        channels = self.channels = sum(group_sizes(layout))
        gridded = 1 + hash_grid.OUTPUTS * ("grid" in self.sources)
        self.known = gridded + channels * ("parents" in self.sources)
        # A unit's rank is the first channel that may use it.
        own = (
            torch.arange(1, channels + 1)
            if "channels" in self.sources
            else torch.full([channels], channels)
        )
        input_rank = torch.cat([torch.zeros(self.known), own])
        self.hidden_rank = (
            (torch.arange(HIDDEN) - 7).clamp_min(0) * (channels - 1) // (HIDDEN - 8)
        ) * ("channels" in self.sources)
        channel = torch.arange(channels)[:, None]
        direct = (input_rank <= channel).expand(2, -1, -1).clone()
        if "parents" in self.sources:  # each channel hears directly only its own in the parents
            direct[:, :, gridded : self.known] = torch.eye(channels, dtype=torch.bool)
        direct[1, :, self.known :] &= input_rank[self.known :] <= 7 + layout.gaussians
        output_mask = torch.cat([direct, (self.hidden_rank <= channel).expand(2, -1, -1)], 2)
        self.register_buffer("hidden_mask", input_rank <= self.hidden_rank[:, None], False)
        self.register_buffer("output_mask", output_mask, False)
        self.hidden = nn.Parameter(0.1 * torch.randn(self.hidden_mask.shape))
        self.output = nn.Parameter(torch.zeros(output_mask.shape))

    def surroundings(self, cells: Tensor, parents: Tensor | None) -> Tensor:
        """The inputs that are known before any channel. `parents` is (channels, 2, N) symbols."""
        rows = [torch.full_like(cells[:1], 4 * INPUT_UNIT, dtype=torch.float32)]
        if self.grid is not None:
            rows.append(self.grid(cells))
        if parents is not None and "parents" in self.sources:
            held = parents.clamp(-INPUT_LIMIT, INPUT_LIMIT)
            rows.append((held[:, 0] + held[:, 1]) / 2)
        return torch.cat(rows)

    def bits(self, table: Tensor, cells: Tensor, parents: Tensor | None) -> Tensor:
        """(channels, N) estimated code lengths."""
        own = table.clamp(-INPUT_LIMIT, INPUT_LIMIT)
        inputs = torch.cat([self.surroundings(cells, parents), own]) / INPUT_UNIT
        hidden = ((self.hidden * self.hidden_mask) @ inputs).relu()
        weights = (self.output * self.output_mask).flatten(0, 1)
        mean, scale = (weights @ torch.cat([inputs, hidden])).chunk(2)
        bits = estimated_bits(table - MEAN_UNIT * mean, SCALE_CENTRE + SCALE_UNIT * scale)
        return bits * coded_rows(table, self.layout)
