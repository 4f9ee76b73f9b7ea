"""The small networks that turn an anchor's feature into its Gaussians."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

# The first three feature channels are a base colour, as brightness, red-blue and green-magenta.
# They give every anchor, and so the mark, a direct hold on colour whatever the networks learn.
BASE_COLOUR = torch.tensor([[1.0, 0.7, 0.4], [1.0, 0.0, -0.8], [1.0, -0.7, 0.4]]) / 2


@dataclass(frozen=True)
class Layout:
    features: int = 32
    """Channels of an anchor's feature."""
    gaussians: int = 6
    """Gaussians for each anchor."""
    hidden: int = 48
    """Width of the networks that turn features into Gaussians."""
    view_dependent_shape: bool = False
    """Let opacity and shape follow the view, as colour does. Plain splat files cannot do that."""


class Mlp(nn.Module):
    """One hidden layer, on (channels, N) columns: torch is much faster along a long last axis."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def hidden(self, columns: Tensor) -> Tensor:
        return torch.addmm(self.first.bias[:, None], self.first.weight, columns).relu_()

    def forward(self, columns: Tensor) -> Tensor:
        return torch.addmm(self.last.bias[:, None], self.last.weight, self.hidden(columns))


class Heads(nn.Module):
    """The opacity and covariance networks share their hidden layer."""

    base_colour: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        inputs = layout.features + 3 * layout.view_dependent_shape
        self.trunk = nn.Linear(inputs, layout.hidden)
        self.opacity, self.scale, self.rotation = (
            nn.Linear(layout.hidden, width * layout.gaussians) for width in (1, 3, 4)
        )
        self.colour = Mlp(layout.features + 3, layout.hidden, 3 * layout.gaussians)
        self.register_buffer("base_colour", BASE_COLOUR.clone(), persistent=False)
        with torch.no_grad():
            self.opacity.bias.fill_(0.25)
            self.rotation.bias.normal_(0, 0.5)

    def shapes(self, features: Tensor, directions: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Opacities (K, N) in (-1, 1), relative scales (3, K, N), and wxyz rotations (4, K, N)."""
        if directions is not None and self.layout.view_dependent_shape:
            features = torch.cat([features, directions])
        hidden = torch.addmm(self.trunk.bias[:, None], self.trunk.weight, features).relu_()
        opacity, scale, rotation = (
            torch.addmm(layer.bias[:, None], layer.weight, hidden)
            for layer in (self.opacity, self.scale, self.rotation)
        )
        return opacity.tanh_(), scale.sigmoid_().unflatten(0, (3, -1)), rotation.unflatten(0, (4, -1))

    def colours(self, features: Tensor, directions: Tensor) -> Tensor:
        """(3, K, N), seen along the (3, N) unit `directions`."""
        first, last = self.colour.first, self.colour.last
        own, view = first.weight.split([self.layout.features, 3], 1)
        hidden = torch.addmm(first.bias[:, None], own, features).addmm_(view, directions).relu_()
        base = self.base_colour.repeat_interleave(self.layout.gaussians, 0)
        logits = torch.addmm(last.bias[:, None], last.weight, hidden).addmm_(base, features[:3])
        return logits.sigmoid_().unflatten(0, (3, -1))
