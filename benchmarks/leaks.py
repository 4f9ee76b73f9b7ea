"""Verifying leaks of each kind, and tracing recipients: `leaks.py [--recipients]`."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import av
import torch
from runs import Run, command, print_table
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from compmarkgs_ns.api import Key, detect, load_key, load_scene, verify
from compmarkgs_ns.codec.splat_files import read_splats, write_splats
from compmarkgs_ns.pictures import save_png, to_pillow
from compmarkgs_ns.render.camera import look_along
from compmarkgs_ns.scene.anchors import Gaussians
from compmarkgs_ns.scene.splats import Splats, bake, sh_basis
from compmarkgs_ns.watermark.distortions import recompress
from compmarkgs_ns.watermark.keyring import beside


def record(run, path, frames=150):
    """Five seconds at 720p and CRF 28, with a title bar and a side panel."""
    first, last = (photo.camera for photo in run.photos[:2])
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 30, options={"crf": "28"})
        stream.width, stream.height = 1280, 720
        for n in range(frames):
            _, down, forward = torch.lerp(first.rotation, last.rotation, n / frames)
            camera = first.moved(
                torch.lerp(first.eye, last.eye, n / frames), look_along(forward, down)
            )
            image = run.scene.render(camera.scaled(640 / camera.height)).image
            screen = torch.full((3, 720, 1280), 0.15)
            screen[:, :40], screen[:, :, 1000:] = 0.85, 0.3
            screen[:, 60:700, 60 : 60 + image.shape[2]] = image
            video.mux(stream.encode(av.VideoFrame.from_image(to_pillow(screen))))
        video.mux(stream.encode())


def moved(splats):
    turn, shape = Rotation.random(random_state=1), splats.gaussians
    matrix, towards = (
        torch.tensor(turn.as_matrix()).float(),
        torch.nn.functional.normalize(torch.randn(3, 99), dim=0),
    )
    quats = (turn * Rotation.from_quat(shape.quats.T, scalar_first=True)).as_quat(scalar_first=True)
    harmonics = torch.linalg.lstsq(sh_basis(matrix @ towards).T, sh_basis(towards).T).solution
    shape = Gaussians(
        7.3 * matrix @ shape.means + 20,
        torch.tensor(quats.T).float(),
        7.3 * shape.scales,
        shape.opacities,
    )
    return Splats(shape, torch.tensordot(harmonics, splats.sh, 1))


def leaks(run, folder):
    splats = bake(run.scene)
    save_png(run.renders()[0], folder / "screenshot.png")
    record(run, folder / "recording.mp4")
    thinned = splats.select((torch.rand(splats.sh.shape[-1]) > 0.2).nonzero()[:, 0])
    for name, copy in {
        "moved.ply": moved(splats),
        "thinned.ply": thinned,
        "plain.ply": splats,
        "plain.spz": splats,
    }.items():
        write_splats(copy, folder / name)
    return sorted(folder.iterdir())


def kinds_of_leak():
    rows, conversions = [], []
    for name in ("lego", "room"):
        run, chances = Run(name), {}
        for each in (run.unmarked(), run):
            with tempfile.TemporaryDirectory() as folder:
                for path in leaks(each, Path(folder)):
                    chances.setdefault(path.name, []).insert(
                        0, f"{verify([path], run.key_path).p_value:.1e}"
                    )
                    if each is run and path.stem == "plain":
                        images = run.renders(read_splats(path))
                        loss = run.psnr(run.renders()) - run.psnr(images)
                        conversions.append(
                            [
                                name,
                                path.suffix,
                                path.stat().st_size / 1e6,
                                loss,
                                run.accuracy(images),
                            ]
                        )
        rows += [[name, leak, *found] for leak, found in chances.items()]
    print_table(["Scene", "Leak", "p, marked", "p, unmarked"], rows)
    print_table(["Scene", "Format", "MB", "dB under the .cmgs", "Per view"], conversions)


def averaged(first, second):
    """Anchors are paired by position, since the copies may differ by a few."""
    distances, twins = KDTree(second.anchors.positions.T).query(first.anchors.positions.T)
    own, other = first.anchors.features, second.anchors.features[:, twins]
    features = torch.where(torch.tensor(distances == 0), (own + other) / 2, own)
    return replace(first, anchors=replace(first.anchors, features=features))


def recipients():
    run, names, rows = Run("lego"), [f"customer-{n}" for n in range(8)], []
    folder = run.folder / "copies"
    command(
        "ns-export",
        "compmarkgs-compressed",
        "--load-config",
        run.config,
        "--output-dir",
        folder,
        "--recipient",
        *names,
    )
    keys = [load_key(beside(run.key_path, name)) for name in names]
    keys += [run.key, *(Key.create("", run.key.calibration) for _ in range(991))]
    scenes = [load_scene(folder / f"{name}.cmgs") for name in names]
    stamps = [(folder / f"{name}.cmgs").stat().st_mtime for name in ("scene", *names)]
    for n, scene in enumerate(scenes):
        images = run.renders(scene)
        shots = [recompress(image, "JPEG", 75) for image in images[::2][:10]]
        found = [match for match in detect(shots, keys) if match.detected]
        loss = run.psnr(run.renders()) - run.psnr(images)
        rows.append(
            [
                names[n],
                stamps[n + 1] - stamps[n],
                loss,
                *(f"{m.key.recipient}, p = {m.p_value:.0e}" for m in found),
            ]
        )
    print_table(["Copy", "Seconds", "dB under the owner's", "Found among 1,000 keys"], rows)
    averages = {
        "renders": [(a + b) / 2 for a, b in zip(*map(run.renders, scenes[:2]), strict=True)],
        "features": run.renders(averaged(*scenes[:2])),
    }
    for label, images in averages.items():
        print(
            f"Copies 0 and 1, {label} averaged:",
            [m.key.recipient for m in detect(images, keys) if m.detected],
        )
    for count in (1, 1000):
        start = time.perf_counter()
        detect(shots, keys[7:8] if count == 1 else keys)
        print(f"{count} keys: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    torch.manual_seed(0)
    recipients() if "--recipients" in sys.argv else kinds_of_leak()
