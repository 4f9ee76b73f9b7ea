"""What a user waits for. Run it on an idle machine."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch
from runs import SHARED, Run, command, print_table

from compmarkgs_ns.codec.coded import CodedScene
from compmarkgs_ns.memory import keep_freed_memory
from compmarkgs_ns.pictures import save_png
from compmarkgs_ns.render import rasterize
from compmarkgs_ns.scene.splats import bake
from compmarkgs_ns.training.marker import Marker
from compmarkgs_ns.training.run import Run as Training

sys.path.append(str(SHARED))
import baseline


def seconds(action, repeats=5):
    """The median, after a warm-up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times[1:])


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


def steps(run):
    learned = run.checkpoint()
    learned.settings.watermark = False
    training, marker = Training(learned, run.photos), Marker(learned, run.key)

    def fit():
        learned.progress.done = training.mark_start - 30
        for _ in range(20):
            training.step()

    plain = seconds(fit, 2) / 20
    marking = seconds(lambda: [marker.step(training.optimizer, n, 100) for n in range(20)], 2) / 20
    return [run.name, 1e3 * plain, 1e3 * marking, marking / plain]


def tiled(coded, count):
    """Copies of a scene side by side, far enough apart to stay in Morton order."""
    copies, side = -(-count // coded.cells.shape[1]), 1 << int(coded.cells.max()).bit_length()
    cells = np.hstack([coded.cells + np.c_[[0, 0, n * side]] for n in range(copies)])
    return replace(coded, cells=cells[:, :count], table=np.tile(coded.table, copies)[:, :count])


def in_process(run):
    rows, camera = [], run.photos[0].camera.resized(800, 800)
    for coded, repeats in (
        (run.coded, 3),
        (tiled(run.coded, 50_000), 1),
        (tiled(run.coded, 500_000), 1),
    ):
        data, count = coded.encode(), coded.cells.shape[1]
        rows.append([f"Encode {count:,} anchors", seconds(coded.encode, repeats)])
        rows.append(
            [
                f"Decode {count:,} anchors",
                seconds(lambda d=data: CodedScene.decode(d).scene(), repeats),
            ]
        )
    rows.append(["Render at 800x800", f"{seconds(lambda: run.scene.render(camera), 21):.3f}"])
    rows.append(["Bake to plain splats", seconds(lambda: bake(run.scene), 1)])
    print_table([f"In process, {run.name}", "Seconds"], rows)


def commands(run, folder):
    save_png(run.renders()[0], folder / "shot.png")
    verify, decode = (
        ("ns-verify-watermark", "--key", run.key_path),
        ("ns-decode-compmarkgs", run.file),
    )
    export = "--load-config", run.config, "--output-dir", folder
    cases = {
        "ns-verify-watermark --help": (verify[0], "--help"),
        "ns-decode-compmarkgs --help": (decode[0], "--help"),
        "ns-export compmarkgs-compressed": ("ns-export", "compmarkgs-compressed", *export),
        "ns-decode-compmarkgs --renders": (*decode, "--renders", folder),
        "ns-decode-compmarkgs --output, PLY": (*decode, "--output", folder / "a.ply"),
        "ns-verify-watermark, one image": (*verify, folder / "shot.png"),
        "ns-verify-watermark, .cmgs": (*verify, run.file),
        "ns-verify-watermark, PLY": (*verify, folder / "a.ply"),
    }
    print_table(
        [f"Whole process, {run.name}", "Seconds"],
        [[label, command(*words)[1]] for label, words in cases.items()],
    )


if __name__ == "__main__":
    keep_freed_memory()
    lego, bonsai = Run("lego"), Run("bonsai")
    print(f"{torch.get_num_threads()} threads\n")
    rasterizer([lego, bonsai])
    print_table(
        ["Scene", "Fitting step, ms", "Marking step, ms", "Ratio"], [steps(lego), steps(bonsai)]
    )
    in_process(lego)
    with tempfile.TemporaryDirectory() as scratch:
        commands(lego, Path(scratch))
