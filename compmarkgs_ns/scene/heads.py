"""The small networks that turn an anchor's feature into its Gaussians."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from compmarkgs_ns.render.columns import perceptron

# The first three feature channels are a base colour, as brightness, red-blue and green-magenta.
# They give every anchor, and so the mark, a direct hold on colour whatever the networks learn.
BASE_COLOUR = torch.tensor([[1.0, 0.7, 0.4], [1.0, 0.0, -0.8], [1.0, -0.7, 0.4]]) / 2


@dataclass(frozen=True)
class Layout:
    features: int = 32
    """Channels of an anchor's feature."""
    gaussians: int = 6
    """Gaussians for each anchor."""
    hidden: int = 32
    """Width of the networks that turn features into Gaussians."""
    view_dependent_shape: bool = False
    """Let opacity and shape follow the view, as colour does. Plain splat files cannot do that."""


class Heads(nn.Module):
    """Scaffold-GS's opacity, covariance and colour networks. The first two share a hidden layer."""

    base_colour: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.trunk = nn.Linear(layout.features + 3 * layout.view_dependent_shape, layout.hidden)
        self.opacity, self.scale, self.rotation = (
            nn.Linear(layout.hidden, width * layout.gaussians) for width in (1, 3, 4)
        )
        self.colour_trunk = nn.Linear(layout.features + 3, layout.hidden)
        self.colour = nn.Linear(layout.hidden, 3 * layout.gaussians)
        base_colour = BASE_COLOUR.repeat_interleave(layout.gaussians, 0)
        self.register_buffer("base_colour", base_colour, persistent=False)
        with torch.no_grad():
            self.opacity.bias.fill_(0.25)
            self.rotation.bias.normal_(0, 0.5)

    def shapes(self, features: Tensor, directions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Opacities (K, N) in (-1, 1), relative scales (3, K, N), and wxyz rotations (4, K, N)."""
        inputs = (features, directions) if self.layout.view_dependent_shape else (features,)
        layers = self.scale, self.opacity, self.rotation
        scales, opacities, quats = perceptron(self.trunk, layers, inputs, squashed=True)
        return opacities.tanh(), scales.unflatten(0, (3, -1)), quats.unflatten(0, (4, -1))

    def colours(self, features: Tensor, directions: Tensor) -> Tensor:
        """(3, K, N), seen along the (3, N) unit `directions`."""
        (colours,) = perceptron(
            self.colour_trunk,
            [self.colour],
            (features, directions),
            direct=self.base_colour,
            squashed=True,
        )
        return colours.unflatten(0, (3, -1))
