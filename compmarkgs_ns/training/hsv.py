"""The HSV loss: squared error within the red, green and blue hue ranges."""

import torch
from torch import Tensor

MIN_SATURATION = MIN_VALUE = 0.2


def hue_masks(image: Tensor) -> Tensor:
    """(3, H, W): hues of 300-60, 60-180 and 180-300 degrees, where vivid and bright enough.

    Those ranges are exactly where red, green or blue is the largest channel.
    """
    red, green, blue = image
    value = torch.maximum(torch.maximum(red, green), blue)
    spread = value - torch.minimum(torch.minimum(red, green), blue)
    vivid = (spread >= MIN_SATURATION * value) & (value >= MIN_VALUE)
    ranges = (
        (red > green) & (red >= blue),
        (green > blue) & (green >= red),
        (blue > red) & (blue >= green),
    )
    return torch.stack(ranges) & vivid


def hsv_loss(image: Tensor, target: Tensor) -> Tensor:
    """The mean over the three masks of the masked squared error. The masks are the target's."""
    red, green, blue = hue_masks(target)
    return ((image - target).square() * (red | green | blue).float()).mean() / 3
