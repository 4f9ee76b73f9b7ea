import hashlib
import os
import struct
import subprocess
import sys
import zlib

import msgspec
import numpy as np
import pytest
import torch
from conftest import GOLDEN, needs_cuda
from hypothesis import example, given, settings
from hypothesis import strategies as st

from compmarkgs_ns.api import InputError, load_scene, verify
from compmarkgs_ns.codec import container, ordering, tables
from compmarkgs_ns.codec.coded import CodedScene, read_coded
from compmarkgs_ns.codec.context import SOURCES, ContextModel
from compmarkgs_ns.codec.stream import Stream
from compmarkgs_ns.codec.symbols import coded_rows
from compmarkgs_ns.codec.weights import round_weights
from compmarkgs_ns.scene.heads import Heads, Layout
from compmarkgs_ns.training.checkpoint import load_run
from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.training.rate import Neighbours

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
DIGESTS = dict(line.split()[::-1] for line in (GOLDEN / "symbols.sha256").read_text().splitlines())
PRINT_DIGESTS = """
import hashlib, pathlib, sys
from compmarkgs_ns.codec.coded import read_coded
for name in sys.argv[1:]:
    coded = read_coded(pathlib.Path(name))
    parts = (array.astype("<i4").tobytes() for array in (coded.cells, coded.table))
    print(hashlib.sha256(b"".join(parts)).hexdigest())
"""


def random_scene(count, kind, seed=0, outlier=0, kept=0.6, span=40):
    random, layout = np.random.default_rng(seed), Layout(features=4, gaussians=2, hidden=4)
    torch.manual_seed(seed)
    heads, context = Heads(layout), ContextModel(layout, kind)
    context.output.data.normal_(0, 0.1)
    round_weights(heads, context)
    cells = ordering.morton_cells(
        np.unique(ordering.morton_codes(random.integers(span, size=(3, count))))
    )
    table = random.integers(-5, 6, (context.channels, cells.shape[1]))
    table[random.random(table.shape) < 0.05] = outlier
    table[1:3] = random.random(table[1:3].shape) < kept
    table *= coded_rows(torch.from_numpy(table), layout).numpy()
    template = container.unpack((GOLDEN / "v1.cmgs").read_bytes())[1]
    about = msgspec.structs.replace(
        template, **vars(layout), context=kind, steps=[0.1] * 8, views=template.views[:1]
    )
    return CodedScene(about, heads, context, cells, table.astype(np.int32))


def sealed(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


@quick
@given(
    count=st.integers(0, 300),
    kind=st.sampled_from(list(SOURCES)),
    seed=st.integers(0, 999),
    outlier=st.sampled_from([0, 900, 1 - 2**30, 2**30 - 1]),
    kept=st.sampled_from([0, 0.5, 1]),
    span=st.sampled_from([2, 50, 2**21]),
)
@example(count=1, kind="blend", seed=0, outlier=2**30 - 1, kept=0, span=2**21)
@example(count=40_000, kind="blend", seed=0, outlier=0, kept=0.5, span=500)
def test_round_trip(count, kind, seed, outlier, kept, span):
    scene = random_scene(count, kind, seed, outlier, kept, span)
    data = scene.encode()
    decoded = CodedScene.decode(data)
    assert np.array_equal(decoded.table, scene.table) and np.array_equal(decoded.cells, scene.cells)
    assert decoded.encode() == data


def test_a_scene_with_every_gaussian_masked_renders_as_background(fitted):
    import copy

    learned = copy.deepcopy(fitted)
    learned.scene.mask_logits.data.fill_(-1)
    scene = CodedScene.decode(freeze(learned).encode()).scene()
    assert scene.render(scene.viewpoints.cameras[0]).rgb.eq(1).all()


def test_every_truncation_and_bit_flip_is_refused():
    data = random_scene(20, "contextgs").encode()
    damaged = [data[:length] for length in range(len(data))] + [data + b"\0"]
    for bit in range(8 * len(data)):
        damaged.append(flipped := bytearray(data))
        flipped[bit // 8] ^= 1 << bit % 8
    for variant in damaged:
        with pytest.raises(InputError):
            CodedScene.decode(bytes(variant))


@quick
@given(st.integers(container.HEADER.size, 1800), st.binary(min_size=1, max_size=8))
def test_damage_under_a_valid_checksum_never_crashes(at, noise):
    body = bytearray(random_scene(100, "contextgs").encode()[:-4])
    body[at : at + len(noise)] = noise
    try:
        assert (
            CodedScene.decode(sealed(body)).table.shape[1] == struct.unpack_from("<I", body, 8)[0]
        )
    except InputError as error:
        assert str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's memory limit")
def test_a_header_that_lies_is_refused_under_a_memory_cap(tmp_path):
    lies = [(8, 2**32 - 1), (8, 7_000_000), (8, 9_000), (8, 1), (12, 2**31), (20, 2**32 - 1)]
    for n, (offset, value) in enumerate(lies):
        body = bytearray((GOLDEN / "v1.cmgs").read_bytes()[:-4])
        struct.pack_into("<I", body, offset, value)
        (tmp_path / f"{n}.cmgs").write_bytes(sealed(body))
    code = """
import pathlib, resource, sys
from compmarkgs_ns.api import InputError, load_scene
in_use = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 200_000_000,) * 2)
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        load_scene(path)
    except InputError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).splitlines()
    assert len(lines) == len(lies)


def test_a_newer_version_is_named(tmp_path):
    body = bytearray((GOLDEN / "v1.cmgs").read_bytes()[:-4])
    body[4] = 2
    (tmp_path / "new.cmgs").write_bytes(sealed(body))
    with pytest.raises(InputError, match=r"new\.cmgs: its format version is 2"):
        load_scene(tmp_path / "new.cmgs")


def test_tables_and_coder_are_frozen():
    counts = np.concatenate(
        [tables.frequencies(n) for n in range(tables.SCALES * tables.FRACTIONS)]
    )
    assert hashlib.sha256(counts.astype("<i4").tobytes()).hexdigest()[:16] == "440690b88699d9c6"
    stream = Stream()
    stream.code_residuals(np.array([0, 160, 160, 83, 440]), np.array([0, -1, 3, 70000, 250]))
    assert stream.to_bytes().hex() == "19d2f7ff7f2c2d45009d8c64"


@pytest.mark.parametrize(
    "environment",
    [
        {"OMP_NUM_THREADS": "2"},
        {
            "OMP_NUM_THREADS": "1",
            "ATEN_CPU_CAPABILITY": "default",
            "NUMBA_CPU_NAME": "generic",
            "MKL_CBWR": "COMPATIBLE",
        },
    ],
)
def test_golden_files_decode_to_the_same_symbols_everywhere(environment):
    words = [sys.executable, "-c", PRINT_DIGESTS, *DIGESTS]
    printed = subprocess.check_output(words, cwd=GOLDEN, env=os.environ | environment, text=True)
    assert printed.split() == list(DIGESTS.values())


@pytest.mark.parametrize("name", DIGESTS)
def test_golden_files_verify_and_encode_to_their_own_bytes(name):
    assert verify([GOLDEN / name], GOLDEN / "v1.key.json").p_value < 1e-9
    sections = (
        container.unpack(data)[2]
        for data in ((GOLDEN / name).read_bytes(), read_coded(GOLDEN / name).encode())
    )
    stored, again = (
        {k: v for k, v in found.items() if k != "description"} for found in sections
    )  # zlib builds differ
    assert stored == again


@pytest.mark.parametrize(("run", "file"), [("v1-run", "v1.cmgs"), ("v2-run", "v2-run/scene.cmgs")])
def test_golden_checkpoints_still_export_their_symbols(run, file):
    learned = load_run(GOLDEN / run, torch.device("cpu"))
    table, stored = freeze(learned, effort=0).table, read_coded(GOLDEN / file).table
    assert (table != stored).mean() < 1e-3  # a value on a rounding boundary may go either way


@needs_cuda
def test_a_scene_on_cuda_codes_to_symbols_that_the_cpu_decodes():
    coded = freeze(load_run(GOLDEN / "v1-run", torch.device("cuda")), kind="blend", effort=0.1)
    decoded = CodedScene.decode(coded.encode())
    assert np.array_equal(decoded.table, coded.table)
    camera = decoded.scene().viewpoints.cameras[0]
    on_cpu, on_gpu = (decoded.scene(device).render(camera).rgb.cpu() for device in ("cpu", "cuda"))
    assert (on_cpu - on_gpu).abs().mean() < 1e-3


def test_the_rate_estimate_is_what_the_coder_spends():
    coded = read_coded(GOLDEN / "v1.cmgs")
    table, sections = torch.from_numpy(coded.table).float(), container.unpack(coded.encode())[2]
    bits = Neighbours(torch.from_numpy(coded.cells), table).bits(
        coded.context, table, torch.arange(table.shape[1])
    )
    spent = sum(len(sections[name]) for name in container.ATTRIBUTE_SECTIONS)
    assert spent == pytest.approx(bits.sum().item() / 8, rel=0.02)
