import copy
import io
from dataclasses import replace

import pytest
import torch
from conftest import DEVICES, new_run

from compmarkgs_ns.cli.toy_scene import photograph, toy_cameras
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.export.compressed import export_compressed, run_key
from compmarkgs_ns.imaging import psnr
from compmarkgs_ns.scene.growth import rearrange
from compmarkgs_ns.scene.splats import bake
from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.training.presets import PRESETS
from compmarkgs_ns.training.run import Run
from compmarkgs_ns.training.state import LearnedScene
from compmarkgs_ns.watermark.hidden import Hidden
from compmarkgs_ns.watermark.keyring import load_keys
from compmarkgs_ns.watermark.request import KeyRequest


def finish(training):
    progress = training.learned.progress
    return [training.step() for _ in range(progress.planned - progress.done)]


def test_a_scene_with_no_points_is_learned_and_grows(fitted):
    camera = toy_cameras(17, 96)[16]
    assert psnr(fitted.finished().render(camera).image, photograph(camera)) > 24
    assert 1300 < len(fitted.scene) <= 2500


def test_the_file_and_the_baked_splats_render_like_the_checkpoint(fitted):
    camera, decoded = toy_cameras(17, 96)[16], freeze(fitted, effort=0).scene()
    image = decoded.render(camera).image
    assert psnr(image, fitted.finished().render(camera).image) > 48
    assert psnr(image, bake(decoded).render(camera, decoded.background).image) > 42


def test_anchors_keep_their_optimizer_state_when_rearranged(toy_photos):
    training = new_run(toy_photos, 100)
    training.step()
    scene, optimizer = training.learned.scene, training.optimizer
    before, count = optimizer.state[scene.features]["exp_avg"].clone(), len(scene)
    born = scene.newborn(torch.ones(scene.layout.features, 1), torch.zeros(1))
    rearrange(scene, optimizer, torch.zeros(3, 1).int(), born, torch.tensor([7, count, 2]))
    after = optimizer.state[scene.features]["exp_avg"]
    assert torch.equal(after, torch.stack([before[:, 7], 0 * before[:, 0], before[:, 2]], 1))
    assert scene.features[:, 1].eq(1).all() and len(scene) == 3


def test_transparent_anchors_are_pruned(toy_photos):
    training = new_run(toy_photos, 100)
    scene, count = training.learned.scene, len(training.learned.scene)
    scene.mask_logits.data[:, :100] = -1
    training.fitter.refine(training.optimizer, 0.9)
    assert len(scene) == count - 100


def test_masked_pixels_have_no_effect(toy_photos):
    mask = torch.ones(1, 96, 96, dtype=torch.bool)
    mask[:, 20:60] = False
    losses = []
    for fill in (0, 255):
        training = new_run(toy_photos, 100, fag=False)
        training.fitter.photos = [
            replace(p, pixels=p.pixels.masked_fill(~mask, fill), mask=mask) for p in toy_photos
        ]
        losses.append(training.fitter.backward(0, 0.9, None)["photo"])
    assert abs(losses[0] - losses[1]) < 1e-7


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(toy_photos):
    unbroken, buffer = new_run(toy_photos, 120), io.BytesIO()
    for _ in range(40):
        unbroken.step()
    torch.save((unbroken.learned.state_dict(), unbroken.optimizer.state_dict()), buffer)
    state, moments = torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    resumed = Run(LearnedScene.from_state(state), toy_photos)
    resumed.load_optimizer(moments)
    finish(unbroken), finish(resumed)
    assert torch.equal(unbroken.learned.scene.features, resumed.learned.scene.features)


def test_a_run_saved_at_checkpoint_version_1_resumes(toy_photos):
    training = new_run(toy_photos, 40)
    training.step()
    state, moments = training.learned.state_dict(), training.optimizer.state_dict()
    del state["scene.slack"], moments["param_groups"][-1]
    state["_extra_state"]["version"] = 1
    resumed = Run(LearnedScene.from_state(state), toy_photos)
    resumed.load_optimizer(moments)
    assert resumed.optimizer.state[resumed.learned.scene.features]["step"] == 1
    finish(resumed)
    assert resumed.learned.scene.slack.abs().max() > 0


@pytest.mark.parametrize(
    ("switch", "term"), [("fag", "frequency"), ("hsv", "hsv"), ("watermark", "message")]
)
def test_each_part_has_an_off_switch(toy_photos, tmp_path, switch, term):
    for on in (True, False):
        training = new_run(toy_photos, 12, key_file=tmp_path / "key.json", **{switch: on})
        assert any(term in losses for losses in finish(training)) == on


def test_qdl_off_leaves_the_features_unperturbed(toy_photos, monkeypatch):
    shapes = []
    monkeypatch.setattr(
        "compmarkgs_ns.codec.quantizer.uniform_noise", lambda x: shapes.append(len(x)) or 0 * x
    )
    for on in (True, False):
        shapes.clear()
        training = new_run(toy_photos, 100, qdl=on)
        training.fitter.backward(1, 0.27, None)
        assert (training.learned.scene.layout.features in shapes) == on


@pytest.mark.parametrize("device", DEVICES)
def test_a_short_run_ends_marked_and_exports(toy_photos, tmp_path, device):
    training = new_run(toy_photos, 400, device, tmp_path / "key.json")
    finish(training)
    learned = training.learned
    export = export_compressed(learned, run_key(learned)[1], tmp_path / "scene.cmgs")
    assert export.match.detected and export.cost is None


def test_the_paper_preset_marks_jointly_for_a_hidden_checkpoint(toy_photos, tmp_path):
    torch.save(Hidden(16).state_dict(), tmp_path / "hidden.pth")
    settings = {**vars(PRESETS["compmarkgs-paper"][1]), "initial_anchors": 500}
    training = new_run(toy_photos, 30, **settings)
    learned = training.learned
    learned.plan_key(
        KeyRequest("toy", str(tmp_path / "k.json"), hidden_checkpoint=str(tmp_path / "hidden.pth"))
    )
    assert {"photo", "rate", "hsv", "message"} <= set(finish(training)[-2])
    assert learned.scene.marks.abs().max() > 0 and learned.find_key()[1].calibration.bits == 16
    assert bake(freeze(learned, effort=0).scene()).sh.isfinite().all()


def test_a_key_is_reused_for_its_scene_and_derived_from_for_another(toy_photos, tmp_path):
    path = tmp_path / "key.json"
    runs = [
        new_run(photos, 4, key_file=path) for photos in (toy_photos, toy_photos, toy_photos[2:])
    ]
    finish(runs[0])
    original = path.read_bytes()
    finish(runs[1]), finish(runs[2])
    first, again, other = (training.learned.progress.fingerprint for training in runs)
    assert path.read_bytes() == original and first == again != other
    assert {key.fingerprint for key in load_keys(path, print).values()} == {first, other}
    with pytest.raises(InputError, match="another message"):
        KeyRequest("toy", str(path), "something else").plan()


def test_a_failed_export_harms_nothing(fitted, golden, tmp_path):
    path, diverged = tmp_path / "scene.cmgs", copy.deepcopy(fitted)
    path.write_bytes(b"earlier")
    diverged.scene.features.data[0, 0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        export_compressed(diverged, None, path)
    with pytest.raises(InputError, match="does not verify"):
        export_compressed(fitted, golden.key, path)
    with pytest.raises(InputError, match="smallest"):
        export_compressed(fitted, None, path, megabytes=1e-4)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"earlier"]


def test_a_target_size_is_met_and_its_cost_is_reported(fitted, tmp_path):
    full = export_compressed(fitted, None, tmp_path / "full.cmgs")
    small = export_compressed(
        fitted, None, tmp_path / "small.cmgs", megabytes=0.8 * full.size / 1e6
    )
    assert 0.75 * full.size < small.path.stat().st_size <= 0.8 * full.size
    assert small.cost.estimated_loss > 0 and 25 < small.cost.fidelity < 60 and full.cost is None
