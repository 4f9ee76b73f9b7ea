"""Niantic's SPZ format: versions 2 to 4 are read, and 3 is written.

Its own library is not on PyPI, and by default rounds the harmonics to 4 bits. We keep all 8.
"""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
import torch
import zstandard
from numpy import ndarray

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.scene.anchors import Gaussians
from compmarkgs_ns.scene.splats import Splats

MAX_GAUSSIANS = 10_000_000
_HEADER, _MAGIC = struct.Struct("<4sIIBBBB"), b"NGSP"
_COLOUR_SCALE = 0.15 * 255
_SHIFTS = np.array([20, 10, 0], np.uint32)


def _others(largest: ndarray) -> ndarray:
    return np.arange(3) + (np.arange(3) >= largest[:, None])


def _pack_rotations(wxyz: ndarray) -> ndarray:
    xyzw = np.roll(wxyz, -1, 1) / np.linalg.norm(wxyz, axis=1, keepdims=True).clip(1e-12)
    largest = abs(xyzw).argmax(1)
    rest = np.take_along_axis(xyzw, _others(largest), 1) * np.sign(
        np.take_along_axis(xyzw, largest[:, None], 1)
    )
    fields = (abs(rest) * (511 * math.sqrt(2))).round().clip(0, 511).astype(np.uint32) + 512 * (
        rest < 0
    )
    return ((fields << _SHIFTS).sum(1) + (largest << 30)).astype("<u4")


def _unpack_rotations(raw: ndarray) -> ndarray:
    if raw.shape[1] == 3:
        rest, largest = raw / 127.5 - 1, np.full(len(raw), 3)
    else:
        fields, largest = raw.view("<u4") >> _SHIFTS, raw[:, 3] >> 6
        rest = (fields & 511) * np.where(fields & 512, -1, 1) / (511 * math.sqrt(2))
    xyzw = np.sqrt((1 - (rest * rest).sum(1, keepdims=True)).clip(0)).repeat(4, 1)
    np.put_along_axis(xyzw, _others(largest), rest, 1)
    return np.roll(xyzw, 1, 1)


def encode_spz(splats: Splats) -> bytes:
    means, quats, scales, opacities = (t.cpu().numpy().T for t in vars(splats.gaussians).values())
    sh = splats.sh.permute(2, 0, 1).cpu().numpy()
    fraction = int(np.clip(22 - math.log2(abs(means).max(initial=1.0)), 0, 20))
    fixed = (
        np.ascontiguousarray((means * 2.0**fraction).round(), "<i4")
        .view("u1")
        .reshape(-1, 4)[:, :3]
    )
    alphas, colours, sizes, rest = (
        values.round().clip(0, 255).astype("u1")
        for values in (
            opacities * 255,
            sh[:, 0] * _COLOUR_SCALE + 127.5,
            (np.log(scales.clip(1e-30)) + 10) * 16,
            sh[:, 1:] * 128 + 128,
        )
    )
    header = _HEADER.pack(_MAGIC, 3, len(means), math.isqrt(sh.shape[1]) - 1, fraction, 0, 0)
    body = b"".join(
        part.tobytes() for part in (fixed, alphas, colours, sizes, _pack_rotations(quats), rest)
    )
    return gzip.compress(header + body, 4, mtime=0)


def read_spz(path: Path) -> Splats:
    with path.open("rb") as file:
        plain = file.read(4) == _MAGIC
        file.seek(0)
        source = file if plain else gzip.GzipFile(fileobj=file)
        magic, version, count, degree, fraction, _, streams = _HEADER.unpack(
            source.read(_HEADER.size)
        )
        if magic != _MAGIC or version not in ((4,) if plain else (2, 3)) or degree > 4:
            raise InputError("not an SPZ file of version 2, 3 or 4")
        if count > MAX_GAUSSIANS:
            raise InputError(f"{count} Gaussians are more than the limit of {MAX_GAUSSIANS}")
        widths = [9, 1, 3, 3, 3 if version == 2 else 4, 3 * ((degree + 1) ** 2 - 1)]
        if plain:  # skip the table of contents: the streams follow one another
            file.seek(int.from_bytes(file.read(4), "little") + 16 * streams)
            body = (
                zstandard.ZstdDecompressor()
                .stream_reader(file, read_across_frames=True)
                .read(count * sum(widths))
            )
        else:
            body = source.read(count * sum(widths) + 1)  # one past the end checks the checksum
    if len(body) < count * sum(widths):
        raise InputError("it is cut short")
    parts = np.split(np.frombuffer(body, "u1", count * sum(widths)), count * np.cumsum(widths)[:-1])
    fixed, alphas, colours, sizes, turns, rest = (
        p.reshape(count, w) for p, w in zip(parts, widths, strict=True)
    )
    means = (np.pad(fixed.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4") >> 8).reshape(
        -1, 3
    ) / 2.0**fraction
    shape = means, _unpack_rotations(turns), np.exp(sizes / 16 - 10), alphas[:, 0] / 255
    sh = np.hstack(
        [(colours - np.float32(127.5)) / _COLOUR_SCALE, rest[:, :45] / np.float32(128) - 1]
    )
    columns = [
        torch.from_numpy(np.ascontiguousarray(values.T, np.float32)) for values in (*shape, sh)
    ]
    return Splats(Gaussians(*columns[:4]), columns[4].unflatten(0, (-1, 3)))
