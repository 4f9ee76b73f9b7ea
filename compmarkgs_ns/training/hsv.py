"""The HSV loss: squared error within the red, green and blue hue ranges."""

import torch
from torch import Tensor

MIN_SATURATION = MIN_VALUE = 0.2


def hsv_loss(squared_error: Tensor, target: Tensor) -> Tensor:
    """The mean over the target's three hue masks of the masked squared error.

    The ranges 300-60, 60-180 and 180-300 degrees share out every hue, so a pixel is in exactly
    one mask if it is vivid and bright enough, and else in none.
    """
    red, green, blue = target
    value = torch.maximum(torch.maximum(red, green), blue)
    spread = value - torch.minimum(torch.minimum(red, green), blue)
    margin = torch.minimum(spread - MIN_SATURATION * value, value - MIN_VALUE)
    # A product with the mask weighs and sums in one pass.
    return (squared_error.flatten(-2) @ margin.ge_(0).flatten()).mean() / (3 * margin.numel())
