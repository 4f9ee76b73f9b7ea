"""What a user waits for, but for training: see steps.py and scaling.py. Use an idle machine."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import torch
from leaks import record
from runs import SHARED, Run, command, print_table, seconds

from compmarkgs_ns.codec.coded import CodedScene
from compmarkgs_ns.memory import keep_freed_memory
from compmarkgs_ns.pictures import save_png, to_pillow
from compmarkgs_ns.render import rasterize
from compmarkgs_ns.scene.splats import bake

sys.path.append(str(SHARED))
import baseline


def workload(run):
    camera = run.photos[0].camera
    kept, shape = run.scene.shapes(camera)
    columns = {**vars(shape), "colors": run.scene.colours(camera.eye, kept)}
    inputs = {name: values.t().contiguous().requires_grad_() for name, values in columns.items()}
    return {**inputs, **vars(camera), "background": run.scene.background}


def rasterizer(runs):
    rows = []
    for name, scene in {
        "garden": baseline.garden()[0],
        **{run.name: workload(run) for run in runs},
    }.items():
        theirs, ours = (
            baseline.seconds_per_pass(r, scene, 21)
            for r in (baseline.rasterize, lambda **k: rasterize(**k).rgb)
        )
        rows.append([name, len(scene["means"]), 1e3 * theirs, 1e3 * ours, theirs / ours])
    print_table(["Workload", "Gaussians", "Baseline, ms", "Ours, ms", "Ratio"], rows)


def tiled(coded, count):
    """Copies of a scene side by side, far enough apart to stay in Morton order."""
    copies, side = -(-count // coded.cells.shape[1]), 1 << int(coded.cells.max()).bit_length()
    cells = np.hstack([coded.cells + np.c_[[0, 0, n * side]] for n in range(copies)])
    return replace(coded, cells=cells[:, :count], table=np.tile(coded.table, copies)[:, :count])


def in_process(coded, camera, repeats):
    data, scene = coded.encode(), coded.scene()
    actions = coded.encode, lambda: CodedScene.decode(data).scene(), lambda: bake(scene)
    drawing = seconds(lambda: to_pillow(scene.render(camera).image), 4 * repeats + 1)
    return [coded.cells.shape[1], *(seconds(a, repeats) for a in actions), round(1e3 * drawing)]


def repeated(short, long, times):
    """A video, many times over."""
    with av.open(short) as source, av.open(long, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets, length = [p for p in source.demux() if p.size], source.streams.video[0].duration
        for n in range(times):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base = stream, packet.time_base
                copy.pts, copy.dts = packet.pts + n * length, packet.dts + n * length
                copy.is_keyframe = packet.is_keyframe
                target.mux(copy)


def commands(run, large, folder):
    for n, image in enumerate(run.renders()):
        save_png(image, folder / "shots" / f"{n}.png")
    save_png(run.scene.render(run.photos[0].camera.scaled(7.5)).image, folder / "large.png")
    record(run, folder / "short.mp4")
    repeated(folder / "short.mp4", folder / "long.mp4", 120)
    (folder / "large.cmgs").write_bytes(large.encode())
    verify, decode = ("ns-verify-watermark", "--key", run.key_path), "ns-decode-compmarkgs"
    config = "--load-config", run.config
    export = *config, "--output-dir", folder
    cases = {
        "`ns-verify-watermark --help`": (verify[0], "--help"),
        "`ns-decode-compmarkgs --help`": (decode, "--help"),
        "`ns-eval`": ("ns-eval", *config, "--output-path", folder / "eval.json"),
        "`ns-export compmarkgs-compressed`": ("ns-export", "compmarkgs-compressed", *export),
        "`ns-export gaussian-splat`": ("ns-export", "gaussian-splat", *export),
        "Decode to 12 renders": (decode, run.file, "--renders", folder),
        "Decode to SPZ": (decode, run.file, "--output", folder / "a.spz"),
        "Decode 500,000 anchors, `--info`": (decode, folder / "large.cmgs"),
        "Verify one image": (*verify, folder / "shots" / "0.png"),
        "Verify one image of 9 megapixels": (*verify, folder / "large.png"),
        "Verify 25 images": (*verify, folder / "shots"),
        "Verify 5 seconds of video": (*verify, folder / "short.mp4"),
        "Verify 10 minutes of video": (*verify, folder / "long.mp4"),
        "Verify the `.cmgs`": (*verify, run.file),
        "Verify the run": (*verify, run.config),
        "Verify the PLY": (*verify, folder / "splat.ply"),
        "Verify the SPZ": (*verify, folder / "a.spz"),
    }
    ended = {label: command(*words) for label, words in cases.items()}
    rows = [[label, f"{end.seconds:.1f}", end.gigabytes] for label, end in ended.items()]
    print_table([f"Whole process, {run.name}", "Seconds", "GB"], rows)


FROM_DISCOVERY = """
import sys, time, nerfstudio.plugins.registry as registry
def discover(find=registry.discover_methods):
    global start
    start = time.perf_counter()
    return find() if WITH_US else ({}, {})
registry.discover_methods = discover
from nerfstudio.scripts.train import entrypoint
try:
    entrypoint()
finally:
    print(time.perf_counter() - start)
"""


def cost_to_nerfstudio():
    """Timed from where Nerfstudio looks for plugins: its imports before that vary by a second."""
    for with_us in (True, False):
        words = [sys.executable, "-c", f"WITH_US = {with_us}{FROM_DISCOVERY}", "--help"]
        took = subprocess.run(words, check=True, capture_output=True, text=True).stdout.split()[-1]
        print(f"ns-train --help {'with' if with_us else 'without'} us: {float(took):.2f} s")


if __name__ == "__main__":
    keep_freed_memory()
    lego, bonsai = Run("lego"), Run("bonsai")
    print(f"{torch.get_num_threads()} threads\n")
    rasterizer([lego, bonsai])
    camera, large = lego.photos[0].camera.resized(800, 800), tiled(lego.coded, 500_000)
    sizes = (lego.coded, 3), (tiled(lego.coded, 50_000), 3), (large, 1)
    header = "Anchors", "Encode, s", "Decode, s", "Bake, s", "A viewer's frame at 800x800, ms"
    print_table(header, [in_process(coded, camera, repeats) for coded, repeats in sizes])
    with tempfile.TemporaryDirectory() as scratch:
        commands(lego, large, Path(scratch))
    cost_to_nerfstudio()
