"""Verifying whatever leaked."""

import json
import shutil

import av
import numpy as np
import pytest
import torch
import zstandard
from conftest import run
from PIL import Image
from plyfile import PlyData
from scipy.spatial.transform import Rotation

from compmarkgs_ns.api import InputError, verify
from compmarkgs_ns.codec.splat_files import read_splats, write_splats
from compmarkgs_ns.codec.spz import encode_spz
from compmarkgs_ns.evidence.pictures import FRAMES, read_image, read_video
from compmarkgs_ns.imaging import psnr
from compmarkgs_ns.pictures import to_pillow
from compmarkgs_ns.scene.anchors import Gaussians
from compmarkgs_ns.scene.splats import SH_CONSTANT, Splats, bake, sh_basis


@pytest.fixture(scope="module")
def splats(golden):
    return bake(golden.scene)


def write_video(path, images, rate):
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", rate, options={"crf": "23", "g": "10"})
        stream.width, stream.height = images[0].size
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())


def test_harmonics_are_gsplats():
    from gsplat.cuda._torch_impl import _eval_sh_bases_fast

    directions = torch.nn.functional.normalize(torch.randn(50, 3))
    torch.testing.assert_close(sh_basis(directions.T).T, _eval_sh_bases_fast(16, directions))


@pytest.mark.parametrize(("name", "fidelity"), [("a.ply", 80), ("a.SPZ", 40)])
def test_splat_files_round_trip_and_verify(golden, splats, tmp_path, name, fidelity):
    write_splats(splats, tmp_path / name)
    view = golden.scene.viewpoints.cameras[0], torch.ones(3)
    assert psnr(read_splats(tmp_path / name).render(*view).rgb, splats.render(*view).rgb) > fidelity
    assert verify([tmp_path / name], golden.key_path).detected


def test_the_ply_has_the_standard_layout(splats, tmp_path):
    write_splats(splats, tmp_path / "a.ply")
    vertices = PlyData.read(tmp_path / "a.ply")["vertex"].data
    assert len(vertices.dtype.names) == 62 and vertices.dtype.names[6] == "f_dc_0"
    assert np.array_equal(vertices["f_rest_16"], splats.sh[2, 1])  # green's second coefficient


def test_spz_version_4_reads_as_version_3_does(splats, tmp_path):
    import gzip

    data, count = gzip.decompress(encode_spz(splats)), splats.sh.shape[-1]
    parts = np.split(np.frombuffer(data[16:], "u1"), count * np.array([9, 10, 13, 16, 20]))
    streams = [zstandard.compress(part.tobytes()) for part in parts]
    header = data[:4] + b"\4\0\0\0" + data[8:15] + b"\6" + (32).to_bytes(16, "little")
    contents = np.array([(len(s), len(p)) for s, p in zip(streams, parts, strict=True)], "<u8")
    (tmp_path / "4.spz").write_bytes(header + contents.tobytes() + b"".join(streams))
    write_splats(splats, tmp_path / "3.spz")
    assert torch.equal(read_splats(tmp_path / "4.spz").sh, read_splats(tmp_path / "3.spz").sh)


def test_a_moved_thinned_splat_file_is_found(golden, splats, tmp_path):
    splats = splats.select((torch.rand(splats.sh.shape[-1]) > 0.2).nonzero()[:, 0])
    turn, shape = Rotation.random(random_state=3), splats.gaussians
    means = 37 * turn.apply(shape.means.T.numpy()) + [100, -40, 7]
    quats = (turn * Rotation.from_quat(shape.quats.T, scalar_first=True)).as_quat(scalar_first=True)
    moved = Gaussians(
        *(torch.tensor(a.T).float() for a in (means, quats)), 37 * shape.scales, shape.opacities
    )
    write_splats(Splats(moved, splats.sh[:1]), tmp_path / "moved.ply")
    rgba = torch.cat([splats.sh[0] * SH_CONSTANT + 0.5, shape.opacities[None]]).T.numpy() * 255
    floats = np.hstack([means, moved.scales.T]).astype("<f4", order="C").view("u1")
    np.hstack([floats, np.hstack([rgba, quats * 128 + 128]).clip(0, 255).astype("u1")]).tofile(
        tmp_path / "moved.splat"
    )
    for name in ("moved.ply", "moved.splat"):
        assert verify([tmp_path / name], golden.key_path).detected


def test_images_as_people_save_them_read_alike(golden, tmp_path):
    image = to_pillow(golden.images[0][:, :, 10:])
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "plain.png")
    image.convert("RGBA").save(tmp_path / "alpha.PNG")
    image.save(tmp_path / "lossless.WebP", lossless=True)
    image.save(tmp_path / "misnamed.jpg", "PNG")
    image.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    assert all(
        read_image(path).equal(read_image(tmp_path / "plain.png")) for path in tmp_path.iterdir()
    )
    image.convert("L").save(tmp_path / "8.png")
    Image.fromarray(np.array(image.convert("L")).astype("u2") * 257).save(tmp_path / "16.png")
    assert read_image(tmp_path / "8.png").equal(read_image(tmp_path / "16.png"))
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png").eq(255).all()


@pytest.mark.parametrize("rate", [30, 1])
def test_a_recording_with_borders_is_found_from_a_bounded_number_of_frames(golden, tmp_path, rate):
    framed = [
        to_pillow(torch.nn.functional.pad(x, (120, 60, 20, 40), value=0.15)) for x in golden.images
    ]
    write_video(tmp_path / "a.mp4", [image for image in framed for _ in range(10)], rate)
    frames = read_video(tmp_path / "a.mp4")
    assert FRAMES // 2 <= len(frames) <= FRAMES and frames[-1][0] > 0.8 * 10 * len(framed) / rate
    assert verify([tmp_path / "a.mp4"], golden.key_path).detected


@pytest.mark.parametrize(
    "name", ["a.png", "a.mp4", "a.ply", "a.spz", "a.splat", "a.cmgs", "a.docx", "config.yml"]
)
@pytest.mark.parametrize("content", [b"", b"not what the name says"])
def test_bad_files_are_refused_by_name(golden, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        verify([tmp_path / name], golden.key_path)


def test_oversized_files_are_refused(golden, tmp_path):
    Image.new("1", (10_000, 8_500)).save(tmp_path / "huge.png")
    with (tmp_path / "huge.cmgs").open("wb") as file:
        file.truncate(2_000_000_000)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="limit"):
            verify([path], golden.key_path)


def test_a_folder_with_strays_gives_a_verdict_and_a_safe_report(golden, tmp_path):
    leak, keys, report = tmp_path / "leak", tmp_path / "keys", tmp_path / "report.html"
    leak.mkdir(), keys.mkdir()
    to_pillow(golden.images[0]).save(leak / "<img src=x onerror=alert(1)>.PNG")
    for name in ("broken\x1b[2J.jpg", "notes.txt", "._resource.png"):
        (leak / name).write_text("stray")
    shutil.copy(golden.key_path, keys / "mine.json")
    golden.key.for_recipient("someone").save(keys / "other.json")
    (keys / "readme.txt").write_text("stray")
    done = run("ns-verify-watermark", leak, "--key", keys, "--json", "--report", report)
    result, page = json.loads(done.stdout), report.read_text("utf-8")
    assert (
        result["detected"]
        and result["key"] == str(keys / "mine.json")
        and result["keys_tried"] == 2
    )
    assert result["message"] == golden.key.message and len(result["views"]) == 1 == len(
        result["skipped"]
    )
    assert "broken" in done.stderr and "\x1b" not in done.stderr + page
    assert (
        "<img src=x" not in page
        and golden.key.fingerprint in page
        and golden.key.secret not in page
    )
