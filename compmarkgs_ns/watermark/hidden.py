"""The paper's decoder, HiDDeN, for checkpoints in Stable Signature's layout."""

from collections import OrderedDict
from pathlib import Path

import torch
from torch import Tensor, nn

from compmarkgs_ns.errors import naming
from compmarkgs_ns.files import require_file

MAX_CHECKPOINT_BYTES = 200_000_000


def _block(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs, 1e-3), nn.GELU()
    )
    return nn.Sequential(OrderedDict(layers=layers))


class Hidden(nn.Module):
    def __init__(self, bits: int) -> None:
        super().__init__()
        widths = [3, *[64] * 8, bits]
        self.layers = nn.Sequential(*map(_block, widths, widths[1:]))
        self.linear = nn.Linear(bits, bits)

    def forward(self, band: Tensor) -> Tensor:
        """A (3, h, w) LL band to logits."""
        return self.linear(self.layers(band[None]).mean((2, 3)))[0]


def load_hidden(path: Path) -> Hidden:
    """From the weights of a decoder, or of an encoder and decoder together. No code is loaded."""
    require_file(path, MAX_CHECKPOINT_BYTES)
    with naming(path, Exception):
        state = torch.load(path, "cpu", weights_only=True)
        state = state.get("encoder_decoder", state)
        state = {k.split("decoder.")[-1]: v for k, v in state.items() if "encoder." not in k}
        network = Hidden(len(state["linear.weight"]))
        network.load_state_dict(state)
    return network
