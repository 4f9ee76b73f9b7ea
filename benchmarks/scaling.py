"""Each command at ten times the anchors, pixels or photos, and training a million anchors.

The scenes are generated, and nothing was tuned on them.
"""

import json
import tempfile
from pathlib import Path

import open3d
import torch
from runs import command, print_table

from compmarkgs_ns.cli.toy_scene import toy_cameras, trace, write_toy_scene

BASE = {"anchors": 20_000, "side": 256, "photos": 16}
CASES = {"anchors": 200_000, "side": 810, "photos": 160}


def write_scene(folder, anchors, side, photos):
    """With points on its surfaces, which with the depth sweep's make about `anchors`."""
    write_toy_scene(folder, photos, side)
    points, colours = (t.flatten(0, 1).double() for t in trace(toy_cameras(1, 1100)[0]))
    chosen = torch.randperm(len(points))[: anchors - min(anchors // 4, 100_000)]
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points[chosen].numpy()))
    cloud.colors = open3d.utility.Vector3dVector(colours[chosen].clamp(0, 1).numpy())
    open3d.io.write_point_cloud(str(folder / "points.ply"), cloud)
    about = json.loads((folder / "transforms.json").read_text()) | {"ply_file_path": "points.ply"}
    (folder / "transforms.json").write_text(json.dumps(about))


def train(folder, steps, **size):
    write_scene(folder / "scene", **size)
    model = {"key-file": folder / "key.json", "voxel-size": 1e-4, "mark-strength": 3}
    model |= {"initial-anchors": size["anchors"], "max-anchors": size["anchors"]}
    flags = [word for name, value in model.items() for word in (f"--pipeline.model.{name}", value)]
    flags += "--output-dir", folder, "--timestamp", "run", "--max-num-iterations", steps
    return command("ns-train", "compmarkgs", "--data", folder / "scene", *flags)


def commands(folder, **size):
    ended = {"ns-train, 120 steps": train(folder, 120, **size)}
    run = "--load-config", folder / "scene" / "compmarkgs" / "run" / "config.yml"
    decode = "ns-decode-compmarkgs", folder / "scene.cmgs"
    verify = "ns-verify-watermark", "--key", folder / "key.json"
    cases = {
        "ns-export": ("ns-export", "compmarkgs-compressed", *run, "--output-dir", folder),
        "Decode to renders and a PLY": (
            *decode,
            *("--renders", folder / "renders", "--output", folder / "a.ply"),
        ),
        "Verify the .cmgs": (*verify, folder / "scene.cmgs"),
        "Verify the photos": (*verify, folder / "scene" / "images"),
    }
    return ended | {label: command(*words, statuses=(0, 1)) for label, words in cases.items()}


with tempfile.TemporaryDirectory() as scratch:
    base = commands(Path(scratch, "base"), **BASE)
    larger = [commands(Path(scratch, k), **BASE | {k: value}) for k, value in CASES.items()]
    rows = [
        [
            label,
            f"{small.seconds:.1f} s, {small.gigabytes:.2f} GB",
            *(
                f"{case[label].seconds / small.seconds:.1f}, "
                f"{case[label].gigabytes / small.gigabytes:.1f}"
                for case in larger
            ),
        ]
        for label, small in base.items()
    ]
    print_table(["Command", "Base", "Anchors", "Pixels", "Photos"], rows)
    million = train(Path(scratch, "million"), 42, **BASE | {"anchors": 1_000_000})
    count = million.output.split("finished, with ")[1].split()[0]
    print(f"Training {count} anchors, marking included: {million.gigabytes:.1f} GB")
