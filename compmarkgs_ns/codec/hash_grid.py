"""HAC's binary multi-resolution hash grid."""

import torch
from torch import Tensor, nn

CELL_BITS = (3, 4, 5, 6, 7, 9)
ENTRIES, WIDTH = 4096, 4
OUTPUTS = WIDTH * len(CELL_BITS)
_PRIMES = (1, 2654435761, 805459861)


class HashGrid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.entries = nn.Parameter(0.01 * torch.randn(WIDTH, len(CELL_BITS) * ENTRIES))

    def forward(self, cells: Tensor) -> Tensor:
        """(OUTPUTS, N) whole numbers from -8 to 8 for (3, N) cells.

        Weights are eighths along each axis, so float32 holds every sum exactly.
        """
        signs = (self.entries >= 0) * 2.0 - 1 + (self.entries - self.entries.detach())
        bits = torch.tensor(CELL_BITS, device=cells.device)[:, None]
        ends = torch.arange(2, device=cells.device)[:, None, None]
        slot, weight = torch.zeros_like(ends[:1]), torch.ones_like(ends[:1])
        for axis, prime in zip(cells.long(), _PRIMES, strict=True):
            fraction = (axis >> (bits - 3)) & 7
            slot = (slot[:, None] ^ ((axis >> bits) + ends) * prime).flatten(0, 1)
            weight = (weight[:, None] * torch.stack([8 - fraction, fraction])).flatten(0, 1)
        slot = slot % ENTRIES + ENTRIES * torch.arange(len(bits), device=cells.device)[:, None]
        corners = signs.index_select(1, slot.flatten()).view(WIDTH, *slot.shape)
        mixed = (corners * weight).sum(1).flatten(0, 1) / 64
        return (mixed.detach() + 0.5).floor() + (mixed - mixed.detach())
