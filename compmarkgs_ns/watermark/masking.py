"""Where a change is hard to see."""

from torch import Tensor

from compmarkgs_ns.imaging import blur


def tolerance(image: Tensor) -> Tensor:
    """How much change each pixel hides: near 0.1 on smooth surfaces, near 1 in strong texture."""
    luma = image.mean(-3, keepdim=True)
    activity = blur((luma - blur(luma, 1.5)).abs(), 2.0)
    return 0.1 + 0.9 * activity / (activity + 0.015)
