"""Where the mark lives, and the layer that makes it survive quantization."""

from torch import Tensor, nn

from compmarkgs_ns.render.columns import perceptron

LEVELS = 8
UNIT_LEVEL = LEVELS // 2


def embed(features: Tensor, marks: Tensor) -> Tensor:
    """f_w = f + tanh(f')."""
    return features + marks.tanh()


def round_through(values: Tensor) -> Tensor:
    """Round, and pass the gradient on as if nothing had happened."""
    return values.detach().round() + (values - values.detach())


class QuantizationDistortion(nn.Module):
    """The QDL's step for each anchor, q = Q0 * (1 + tanh(MLP(f_w) + the anchor's slack)).

    q / Q0 is rounded to quarters, from 1/4 to 2, and the file stores that level for each anchor.
    So the training noise is exactly as large as export's rounding, and cannot shrink to nothing.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(features, 8), nn.Linear(8, 1)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, marked: Tensor, slack: Tensor) -> Tensor:
        """(1, N) levels, from 1 to LEVELS; q = Q0 * level / UNIT_LEVEL."""
        (output,) = perceptron(self.first, [self.last], [marked.detach()])
        level = UNIT_LEVEL * (1 + (output + slack).tanh())
        return level.detach().round().clamp_min(1) + (level - level.detach())
