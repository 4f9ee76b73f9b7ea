"""What either back end returns."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Rendering:
    rgb: Tensor
    """(H, W, 3), over the background."""
    alpha: Tensor
    """(H, W) coverage."""
    depth_sum: Tensor
    """(H, W) camera-space z, weighted by each Gaussian's share of the pixel."""
    centres: Tensor
    """(N, 2) projected centres in pixels, x first. Meaningful where `drawn`."""
    drawn: Tensor
    """(N,) whether each Gaussian reaches the image."""
    pull: Callable[[], Tensor]
    """After backward: (N,) how hard the pixels pull on each centre, in half-images. Opposite
    pulls add up instead of cancelling, as with gsplat's `absgrad`."""

    @property
    def image(self) -> Tensor:
        """(3, H, W)."""
        return self.rgb.permute(2, 0, 1)

    @property
    def depth(self) -> Tensor:
        """(H, W) expected camera-space z; 0 where nothing is drawn."""
        return self.depth_sum / self.alpha.clamp_min(1e-10)
