"""Scene folders as people have them."""

import json
import shutil

import numpy as np
import pytest
import torch
from conftest import shared
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image

from compmarkgs_ns.cli.toy_scene import FIELD_OF_VIEW, toy_cameras, write_toy_scene
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.plugin.datamanager import PhotoDatamanagerConfig

COUNT, SIZE = 10, 48
CAMERAS = toy_cameras(COUNT, SIZE)
POINTS = torch.tensor([[0.1, 0.2, 0.3], [-0.4, 0.1, 0.0], [0.2, -0.3, -0.2]])


@pytest.fixture
def folder(tmp_path):
    write_toy_scene(tmp_path / "ma scène", COUNT, SIZE)
    return tmp_path / "ma scène"


def load(folder):
    return PhotoDatamanagerConfig(data=folder).setup(device="cpu", test_mode="test")


def edit(folder, change, name="transforms.json"):
    meta = json.loads((folder / "transforms.json").read_text())
    change(meta)
    (folder / "transforms.json").unlink()
    (folder / name).write_text(json.dumps(meta))


def as_colmap(folder, place, binary=False):
    (model := folder / place).mkdir(parents=True)
    lens = [float(CAMERAS[0].K[0, 0]), SIZE / 2, SIZE / 2]
    cameras = {1: colmap.Camera(1, "SIMPLE_PINHOLE", SIZE, SIZE, np.array(lens))}
    seen = np.zeros((1, 2)), np.array([-1])
    images = {
        99 - n: colmap.Image(
            99 - n,
            colmap.rotmat2qvec(c.rotation.double().numpy()),
            c.viewmat[:3, 3].numpy(),
            1,
            f"{n:03d}.png",
            *seen,
        )
        for n, c in enumerate(CAMERAS)
    }
    points = {
        n: colmap.Point3D(n, p.numpy(), np.array([9, 9, 9]), 0.1, np.array([99]), np.array([0]))
        for n, p in enumerate(POINTS)
    }
    colmap.write_model(cameras, images, points, str(model), ".bin" if binary else ".txt")
    (folder / "transforms.json").unlink()


def as_llff(folder):
    rows = []
    for camera in CAMERAS:
        right, down, forward = camera.rotation
        lens = torch.tensor([4 * SIZE, 4 * SIZE, 4 * camera.K[0, 0]])
        rows.append(
            [*torch.stack([down, right, -forward, camera.eye, lens], 1).flatten().tolist(), 1, 9]
        )
    np.save(folder / "poses_bounds.npy", rows)
    (folder / "images").rename(folder / "images_4")
    (folder / "transforms.json").unlink()


def angle_only(meta):
    frames = [{**frame, "file_path": "./" + frame["file_path"][:-4]} for frame in meta["frames"]]
    meta.clear()
    meta.update(camera_angle_x=FIELD_OF_VIEW, frames=frames)


LAYOUTS = {
    "nerfstudio": lambda folder: None,
    "colmap text": lambda folder: as_colmap(folder, "sparse/0"),
    "colmap binary": lambda folder: as_colmap(folder, "colmap/sparse/0", binary=True),
    "llff": as_llff,
    "instant-ngp": lambda folder: edit(folder, angle_only),
    "blender with no other split": lambda folder: edit(folder, angle_only, "transforms_train.json"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_cameras(folder, layout):
    LAYOUTS[layout](folder)
    manager = load(folder)
    assert manager.eval_dataset.names() == ["000", "008"]
    first, second = manager.eval_dataset.views
    relative, expected = (
        second.viewmat @ first.viewmat.inverse(),
        CAMERAS[8].viewmat @ CAMERAS[0].viewmat.inverse(),
    )
    relative[:3, 3] *= expected[:3, 3].norm() / relative[:3, 3].norm()
    torch.testing.assert_close((relative, first.K), (expected, CAMERAS[0].K), atol=1e-3, rtol=1e-4)
    if "colmap" in layout:
        points = manager.train_dataparser_outputs.metadata["points3D_xyz"]
        torch.testing.assert_close(
            first.project(points.T)[:2], CAMERAS[0].project(POINTS.T)[:2], atol=1e-2, rtol=0
        )


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "llff"])
def test_missing_photos_are_skipped_with_a_count(folder, layout, capsys):
    LAYOUTS[layout](folder)
    (folder / "images/000.png").unlink()
    manager = load(folder)
    assert len(manager.train_dataset) + len(manager.eval_dataset) == COUNT - 1
    assert any(
        count in capsys.readouterr().out.replace("Skipping", "Skipped") for count in ["Skipped 1 "]
    )


def test_grey_deep_transparent_and_larger_photos_and_masks(folder):
    Image.fromarray(np.full((SIZE, SIZE), 100 * 257, "u2")).save(folder / "images/001.png")
    Image.new("RGBA", (SIZE, SIZE), (200, 0, 0, 51)).save(folder / "images/002.png")
    Image.new("L", (2 * SIZE, 2 * SIZE), 7).save(folder / "images/003.png")
    Image.fromarray(np.tri(SIZE, dtype=bool)).save(folder / "mask.png")
    edit(folder, lambda meta: [frame.update(mask_path="mask.png") for frame in meta["frames"]])
    deep, clear, large, *_ = load(folder).training_photos(with_frequencies=True)
    assert deep.pixels.eq(100).all() and deep.mask[0, -1, 0] and not deep.mask[0, 0, -1]
    assert clear.over(torch.ones(3))[:, 0, 0].tolist() == pytest.approx([244 / 255, 0.8, 0.8])
    assert (
        large.frequencies.shape == (1, 96, 96) and large.camera.K[0, 0] == 2 * deep.camera.K[0, 0]
    )


def test_lens_distortion_is_removed(folder):
    focal, slope = float(CAMERAS[0].K[0, 0]), 0.27
    dot = np.zeros((SIZE, SIZE), "u1")
    column = SIZE / 2 + focal * slope * (1 + 0.9 * slope**2)
    dot[23:25, :] = 255 * np.exp(-((np.arange(SIZE) + 0.5 - column) ** 2))
    Image.fromarray(dot).save(folder / "images/001.png")
    edit(folder, lambda meta: meta.update(k1=0.9))
    photo = load(folder).train_dataset.photo(0)
    profile, K = photo.pixels[0].float().sum(0), photo.camera.K
    centre = (profile * (torch.arange(len(profile)) + 0.5)).sum() / profile.sum()
    assert abs(centre - K[0, 2] - K[0, 0] * slope) < 0.2


def test_over_500_photos(folder):
    edit(folder, lambda meta: meta.update(frames=meta["frames"] * 60))
    assert len(load(folder).training_photos(with_frequencies=False)) == 525


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "transforms.json").unlink(), "not a scene"),
        (lambda folder: (folder / "transforms.json").write_text("{"), "JSON"),
        (lambda folder: shutil.rmtree(folder / "images"), "none of the listed photos"),
        (lambda folder: (folder / "images/003.png").write_text("no"), r"003\.png"),
        (lambda folder: Image.new("RGB", (30, 90)).save(folder / "images/003.png"), "30x90"),
    ],
)
def test_a_broken_folder_names_its_fault(folder, damage, cause):
    damage(folder)
    with pytest.raises(InputError, match=cause):
        load(folder)


@pytest.mark.parametrize(
    ("name", "train", "held_out"),
    [("lego", 100, 25), ("fern", 17, 3), ("room", 35, 6), ("bonsai", 255, 37), ("fox", 43, 7)],
)
def test_real_scenes_are_recognised(name, train, held_out):
    manager = load(shared(f"data/{name}"))
    assert (len(manager.train_dataset), len(manager.eval_dataset)) == (train, held_out)
