"""Decoders by name. A released name keeps its weights for good, since keys refer to it."""

import hashlib
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.imaging import haar_ll
from compmarkgs_ns.watermark.hidden import load_hidden
from compmarkgs_ns.watermark.network import FeatureNetwork

SHIPPED = "carrier-1"
_HIDDEN = "hidden:"


def hidden_name(checkpoint: Path) -> str:
    """Names a user's HiDDeN checkpoint by its contents and its place."""
    return f"{_HIDDEN}{hashlib.sha256(checkpoint.read_bytes()).hexdigest()}:{checkpoint.resolve()}"


@cache
def load_decoder(name: str, device: torch.device) -> nn.Module:
    network: nn.Module
    if name == SHIPPED:
        network = FeatureNetwork()
        network.load_state_dict(
            load_file(Path(__file__).parent / "weights" / f"{name}.safetensors")
        )
    elif name.startswith(_HIDDEN):
        _, digest, place = f"{name}:".split(":", 2)
        network = load_hidden(path := Path(place[:-1]))
        if digest not in hidden_name(path):
            raise InputError(f"{path} is not the HiDDeN checkpoint that the key was made with")
    else:
        raise InputError(f"the key needs decoder {name!r}, which this release lacks")
    return network.to(device).eval().requires_grad_(False)


def features_of(image: Tensor, decoder: str) -> Tensor:
    """The pooled features of a (3, H, W) image. A key's read-out turns them into logits."""
    return load_decoder(decoder, image.device)(haar_ll(image))
