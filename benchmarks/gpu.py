"""All that a GPU should be checked for, without Nerfstudio: `gpu.py [BLENDER_SCENE]`.

It runs the CUDA tests, trains `compmarkgs`, compares the file's renders and verdicts on both
devices, and times plain gsplat training to the same PSNR. With no scene it generates one.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from plain_gsplat import PlainTraining
from runs import ROOT, mean, print_table

from compmarkgs_ns.cli.toy_scene import photograph, toy_cameras
from compmarkgs_ns.codec.coded import load_scene
from compmarkgs_ns.errors import InputError, exit_on_error
from compmarkgs_ns.export.compressed import export_compressed, run_key
from compmarkgs_ns.imaging import psnr, to_bytes
from compmarkgs_ns.pictures import planes_of, to_8_bit
from compmarkgs_ns.render.camera import Camera, intrinsics
from compmarkgs_ns.render.cuda import require_gsplat
from compmarkgs_ns.scene.photo import Photo
from compmarkgs_ns.training.frequency import high_frequencies
from compmarkgs_ns.training.presets import PRESETS
from compmarkgs_ns.training.run import Run, start
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.detection import detect
from compmarkgs_ns.watermark.request import KeyRequest

DEVICE, CHECK_EVERY = "cuda", 500


def blender_photos(folder, split):
    about = json.loads((folder / f"transforms_{split}.json").read_text())
    for frame in about["frames"]:
        image = to_8_bit(Image.open(folder / f"{frame['file_path']}.png"))
        K = intrinsics(image.width / 2 / math.tan(about["camera_angle_x"] / 2), *image.size)
        pose = torch.tensor(frame["transform_matrix"]) * torch.tensor([1, -1, -1, 1])
        yield Photo(Camera(pose.inverse(), K, *image.size), planes_of(image))


def splits():
    if sys.argv[1:]:
        return [list(blender_photos(Path(sys.argv[1]), split)) for split in ("train", "test")]
    photos = [Photo(camera, to_bytes(photograph(camera))) for camera in toy_cameras(64, 800)]
    return photos[:56], photos[56:]


def timed(action, count=1):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        action()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def held_out_psnr(images, photos):
    pairs = zip(images, photos, strict=True)
    return mean(float(psnr(to_bytes(x).cpu() / 255, p.over(torch.ones(3)))) for x, p in pairs)


def ours(train, test, folder):
    """Rows for the table, the PSNR to reach, and points for plain training to start from."""
    steps, settings = PRESETS["compmarkgs"]
    learned, path = LearnedScene(settings).to(DEVICE), folder / "scene.cmgs"
    learned.plan_key(KeyRequest("scene", str(folder / "key.json")))
    seeding = timed(lambda: start(learned, train, None, torch.ones(3)))
    points, learned.progress.planned = learned.scene.positions.T.clone(), steps
    run = Run(learned, train)
    fitting = timed(run.step, run.mark_start)
    calibrating = timed(run.step)
    marking = timed(run.step, steps - run.mark_start - 1)
    key = run_key(learned)[1]
    exporting = timed(lambda: export_compressed(learned, key, path))

    scenes = [load_scene(path, device) for device in ("cpu", DEVICE)]
    here, there = ([scene.render(p.camera).image.cpu() for p in test] for scene in scenes)
    agreement = float(psnr(torch.stack(here), torch.stack(there)))
    matches = [detect(images, [key])[0] for images in (here, there)]
    print(f"CPU and GPU renders are {agreement:.1f} dB apart. Per view on each:", end=" ")
    print(*(f"{mean(match.views):.2%}" for match in matches), "\n")
    if agreement < 50 or not all(match.detected for match in matches):
        raise SystemExit("The two devices disagree.")
    quality, seconds = held_out_psnr(there, test), seeding + fitting + calibrating + marking
    rows = [
        ["A fitting step, ms", 1e3 * fitting / run.mark_start],
        ["A marking step, ms", 1e3 * marking / (steps - run.mark_start - 1)],
        [f"Marked, {path.stat().st_size / 1e6:.2f} MB, {quality:.2f} dB, s", seconds + exporting],
    ]
    return rows, quality, points


def plain(train, test, points, goal):
    training, seconds, reached = PlainTraining(train, points), 0, 0
    while reached < goal and training.done < training.STEPS:
        seconds += timed(training.step, CHECK_EVERY)
        with torch.no_grad():
            reached = held_out_psnr([training.render(p.camera)[0] for p in test], test)
    return [
        ["A plain gsplat step, ms", 1e3 * seconds / training.done],
        [f"Plain gsplat, {training.done:,} steps, {reached:.2f} dB, s", seconds],
    ]


def main():
    if not torch.cuda.is_available():
        raise InputError("torch finds no CUDA GPU")
    require_gsplat()
    tests = [f"tests/test_{name}.py" for name in ("render", "training", "codec")]
    if subprocess.call([sys.executable, "-m", "pytest", "-k", "cuda", *tests], cwd=ROOT):
        raise SystemExit("The CUDA tests failed.")
    (train, test), white = splits(), torch.ones(3, device=DEVICE)
    train = [
        replace(p, pixels=p.pixels.to(DEVICE), frequencies=high_frequencies(p.over(white)).half())
        for p in train
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows, quality, points = ours(train, test, Path(folder))
    print_table([torch.cuda.get_device_name(), ""], rows + plain(train, test, points, quality))


if __name__ == "__main__":
    with exit_on_error():
        main()
