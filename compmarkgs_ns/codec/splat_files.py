"""Standard splat files: .ply, .spz and .splat."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from plyfile import PlyData, PlyElement
from torch import Tensor

from compmarkgs_ns.codec.spz import MAX_GAUSSIANS, encode_spz, read_spz
from compmarkgs_ns.errors import InputError, naming
from compmarkgs_ns.files import atomic_write, require_file
from compmarkgs_ns.scene.anchors import Gaussians
from compmarkgs_ns.scene.splats import SH_CONSTANT, Splats

MAX_BYTES = 2_500_000_000
_SPLAT = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("wxyz", "u1", 4)])


def _numbered(prefix: str, rows: Tensor) -> dict[str, Tensor]:
    return {f"{prefix}_{n}": row for n, row in enumerate(rows)}


def _to_ply(splats: Splats, plain_rgb: bool) -> PlyData:
    """With the fields of Nerfstudio's own export, in its order."""
    shape, sh = splats.gaussians, splats.sh
    colours = _numbered("f_dc", sh[0]) | _numbered("f_rest", sh[1:].transpose(0, 1).flatten(0, 1))
    if plain_rgb:
        levels = ((sh[0] * SH_CONSTANT + 0.5).clamp(0, 1) * 255).round().byte()
        colours = dict(zip(("red", "green", "blue"), levels, strict=True))
    fields = dict(
        zip(("x", "y", "z", "nx", "ny", "nz"), F.pad(shape.means, (0, 0, 0, 3)), strict=True)
    )
    fields |= colours | {"opacity": shape.opacities.logit(1e-6)}
    fields |= _numbered("scale", shape.scales.clamp_min(1e-20).log()) | _numbered(
        "rot", F.normalize(shape.quats, dim=0)
    )
    columns = {name: row.cpu().numpy() for name, row in fields.items()}
    vertices = np.rec.fromarrays([*columns.values()], [(k, v.dtype) for k, v in columns.items()])
    return PlyData(
        [PlyElement.describe(vertices, "vertex")], byte_order="<", comments=["Vertical Axis: z"]
    )


def write_splats(splats: Splats, path: Path, *, plain_rgb: bool = False) -> None:
    if not all(values.isfinite().all() for values in (*vars(splats.gaussians).values(), splats.sh)):
        raise InputError("the model holds NaN or infinity")
    with atomic_write(path) as file:
        if path.suffix.lower() == ".spz":
            file.write(encode_spz(splats))
        else:
            _to_ply(splats, plain_rgb).write(file)


def _read_ply(path: Path) -> Splats:
    vertices = PlyData.read(path)["vertex"].data
    if len(vertices) > MAX_GAUSSIANS:
        raise InputError(f"{len(vertices)} Gaussians are more than the limit of {MAX_GAUSSIANS}")

    def rows(*names: str) -> Tensor:
        if missing := [name for name in names if name not in vertices.dtype.names]:
            raise InputError(f"not a standard Gaussian splat PLY: it has no {missing[0]} field")
        return torch.from_numpy(np.array([vertices[name] for name in names], np.float32))

    def series(prefix: str, count: int) -> Tensor:
        return rows(*(f"{prefix}_{n}" for n in range(count)))

    shape = Gaussians(
        rows("x", "y", "z"),
        series("rot", 4),
        series("scale", 3).exp(),
        rows("opacity")[0].sigmoid(),
    )
    if "red" in vertices.dtype.names and "f_dc_0" not in vertices.dtype.names:
        return Splats(shape, (rows("red", "green", "blue")[None] / 255 - 0.5) / SH_CONSTANT)
    sh = series("f_dc", 3)[None]
    if higher := sum(name.startswith("f_rest_") for name in vertices.dtype.names):
        sh = torch.cat([sh, series("f_rest", higher).unflatten(0, (3, -1)).transpose(0, 1)[:15]])
    return Splats(shape, sh)


def _read_splat(path: Path) -> Splats:
    size = path.stat().st_size
    if size % _SPLAT.itemsize or size > MAX_GAUSSIANS * _SPLAT.itemsize:
        raise InputError(f"not a .splat file of at most {MAX_GAUSSIANS} Gaussians")
    records = np.fromfile(path, _SPLAT)
    mean, scale, rgba, wxyz = (
        torch.from_numpy(np.ascontiguousarray(records[name].T, np.float32))
        for name in ("mean", "scale", "rgba", "wxyz")
    )
    return Splats(
        Gaussians(mean, wxyz / 128 - 1, scale, rgba[3] / 255),
        (rgba[None, :3] / 255 - 0.5) / SH_CONSTANT,
    )


READERS = {".ply": _read_ply, ".spz": read_spz, ".splat": _read_splat}


def read_splats(path: Path) -> Splats:
    """Without any Gaussians that are not finite, which trainers do leave in their files."""
    require_file(path, MAX_BYTES)
    with naming(path, Exception):  # each library has its own errors for a damaged file
        splats = READERS[path.suffix.lower()](path)
        total = sum(
            v.flatten(0, -2).abs().sum(0)
            for v in (splats.sh, *(t[None] for t in vars(splats.gaussians).values()))
        )
        usable = torch.as_tensor(total) < 1e18
        if usable.sum() < 16:
            raise InputError("it holds too few Gaussians to show anything")
    return splats if usable.all() else splats.select(usable.nonzero()[:, 0])
