"""A quantized scene, and its way to and from bytes."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy import ndarray

from compmarkgs_ns.codec import container
from compmarkgs_ns.codec.attributes import SECTIONS, code_attributes
from compmarkgs_ns.codec.container import Description
from compmarkgs_ns.codec.context import ContextModel
from compmarkgs_ns.codec.ordering import morton_cells, morton_codes
from compmarkgs_ns.codec.positions import code_positions
from compmarkgs_ns.codec.stream import Stream
from compmarkgs_ns.codec.symbols import Symbols
from compmarkgs_ns.codec.weights import code_weights
from compmarkgs_ns.errors import InputError, naming
from compmarkgs_ns.render.stored import load_views
from compmarkgs_ns.scene.finished import Scene
from compmarkgs_ns.scene.heads import Heads, Layout

MAX_SYMBOL = 2**30
_STREAMS = ("weights", "positions", *SECTIONS)


@dataclass(frozen=True)
class CodedScene:
    """Exactly what a file holds. It lives on the CPU."""

    description: Description
    heads: Heads
    context: ContextModel
    cells: ndarray
    """(3, N) distinct, non-negative, and in Morton order."""
    table: ndarray
    """(channels, N) int32 symbols."""

    def encode(self) -> bytes:
        streams = {name: Stream() for name in _STREAMS}
        code_weights(streams["weights"], self.heads, self.context, decoding=False)
        code_positions(streams["positions"], self.cells.shape[1], morton_codes(self.cells))
        code_attributes(streams, self.context, self.cells, self.table)
        sections = {name: stream.to_bytes() for name, stream in streams.items()}
        return container.pack(self.cells.shape[1], self.description, sections)

    @classmethod
    def decode(cls, data: bytes) -> "CodedScene":
        count, about, sections = container.unpack(data)
        layout = Layout(about.features, about.gaussians, about.hidden, about.view_dependent_shape)
        heads, context = Heads(layout), ContextModel(layout, about.context)
        try:
            streams = {name: Stream(sections[name]) for name in _STREAMS}
            code_weights(streams["weights"], heads, context, decoding=True)
            cells = morton_cells(code_positions(streams["positions"], count, None))
            table = code_attributes(streams, context, cells, None)
        except (
            AssertionError,
            ValueError,
        ) as error:  # constriction's and NumPy's word for bad words
            raise InputError("its compressed data is invalid") from error
        return cls(about, heads, context, cells, table)

    def scene(self, device: torch.device | str = "cpu") -> Scene:
        about = self.description
        origin, voxel, steps, background = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (about.origin, about.voxel, about.steps, about.background)
        )
        cells, table = (
            torch.from_numpy(a.astype(np.float32)).to(device) for a in (self.cells, self.table)
        )
        symbols = Symbols.from_table(table, self.heads.layout)
        anchors = symbols.anchors(origin[:, None] + cells * voxel, voxel, steps[:, None])
        heads = copy.deepcopy(self.heads).to(device).requires_grad_(False)
        return Scene(anchors, heads, load_views(about.views), background)


def read_coded(path: Path) -> CodedScene:
    data = container.read(path)
    with naming(path):
        return CodedScene.decode(data)


def load_scene(path: Path | str, device: torch.device | str = "cpu") -> Scene:
    """Decode a .cmgs file. Raises InputError, with the cause, for one that cannot be used."""
    return read_coded(Path(path)).scene(device)
