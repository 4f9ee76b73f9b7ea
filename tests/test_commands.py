"""The whole job, through the installed commands."""

import json
import shutil
import subprocess
import time

import pytest
import torch
from conftest import MESSAGE, run, script, training_arguments

from compmarkgs_ns.api import InputError, load_key, verify
from compmarkgs_ns.evidence.pictures import read_image
from compmarkgs_ns.export.recipients import check_names
from compmarkgs_ns.imaging import psnr
from compmarkgs_ns.training.checkpoint import load_run


def test_held_out_renders_look_like_the_photos(trained, toy_folder):
    names = sorted(path.name for path in trained.renders.iterdir())
    assert names == ["000.png", "008.png", "016.png"]
    for name in names:
        assert (
            psnr(
                *(
                    read_image(folder / name) / 255
                    for folder in (trained.renders, toy_folder / "images")
                )
            )
            > 21
        )


def test_the_keyring_finds_the_mark_in_the_file_the_renders_and_the_run(trained, keyring):
    result = json.loads(run("ns-verify-watermark", trained.renders, "--json").stdout)
    assert result["detected"] and result["p_value"] < 1e-9 and result["message"] == MESSAGE
    assert result["key"] == str(trained.key) and trained.key.parent == keyring
    assert min(view["bit_accuracy"] for view in result["views"]) > 0.75
    text = run("ns-verify-watermark", trained.file, trained.config).stdout
    assert text.startswith("Watermark found") and "\x1b" not in text


def test_the_photos_and_another_key_are_not_found(trained, toy_folder, golden):
    assert (
        "not found" in run("ns-verify-watermark", toy_folder, "--key", trained.key, status=1).stdout
    )
    assert not verify([trained.file], golden.key_path).detected


def test_the_secret_is_in_no_output(trained):
    key = load_key(trained.key)
    assert key.fingerprint in trained.log and key.secret not in trained.log
    assert any(trained.folder.glob("events.out.tfevents*"))
    for path in filter(lambda path: path.is_file(), trained.output.rglob("*")):
        assert (
            key.secret.encode() not in path.read_bytes()
            and bytes.fromhex(key.secret) not in path.read_bytes()
        )


def test_a_killed_run_resumes_to_its_planned_end_and_unmarked_is_not_found(
    trained, toy_folder, tmp_path
):
    options = "--pipeline.model.watermark", "False", "--steps-per-save", 1, "--vis", "tensorboard"
    options += "--pipeline.model.rate", 3
    words = [
        script("ns-train"),
        *map(str, (*training_arguments(toy_folder, tmp_path, "a", 150), *options)),
    ]
    runs = tmp_path / "toy" / "compmarkgs-lite"
    saved = runs / "a" / "nerfstudio_models"
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(saved.glob("step-0000000[3-9]*")):
            time.sleep(0.01)
        process.kill()
    place = "--output-dir", tmp_path, "--experiment-name", "toy", "--timestamp", "b"
    resume = "--load-dir", saved, "--pipeline.model.rate", 1  # the preset's own value
    log = run("ns-train", "compmarkgs-lite", "--data", toy_folder, *place, *resume).stdout
    assert "Resuming" in log and "Key:" not in log
    resumed = load_run(runs / "b", torch.device("cpu"))
    assert resumed.progress.done == 150 and resumed.settings.rate == 1
    assert not verify([runs / "b" / "config.yml"], trained.key).detected


def test_eval_reports_quality_accuracy_and_size(trained, tmp_path):
    run(
        "ns-eval",
        "--load-config",
        trained.config,
        "--output-path",
        tmp_path / "e.json",
        cwd=tmp_path,
    )
    results = json.loads((tmp_path / "e.json").read_text())["results"]
    assert results["psnr"] > 21 and results["ssim"] > 0.8 and results["bit_accuracy"] > 0.9
    assert results["size_mb"] == pytest.approx(trained.file.stat().st_size / 1e6, rel=0.01)


def test_ns_render_output_holds_the_mark(trained, tmp_path):
    options = "--output-path", tmp_path, "--rendered-output-names", "rgb"
    run("ns-render", "dataset", "--load-config", trained.config, *options)
    assert verify([tmp_path], trained.key).detected


def test_stock_exporters_remain_and_gaussian_splat_takes_our_runs(trained, tmp_path):
    listing = run("ns-export", "--help").stdout
    assert all(
        name in listing for name in ("pointcloud", "poisson", "cameras", "compmarkgs-compressed")
    )
    run("ns-export", "gaussian-splat", "--load-config", trained.config, "--output-dir", tmp_path)
    info = run(
        "ns-decode-compmarkgs", trained.file, "--output", tmp_path / "a.spz", "--info"
    ).stdout
    assert "Format version: 1" in info and f"Bytes: {trained.file.stat().st_size}" in info
    for name in ("splat.ply", "a.spz"):
        assert verify([tmp_path / name], trained.key).detected


def test_recipients_are_traced_and_a_batch_carries_on(trained, tmp_path):
    export = "compmarkgs-compressed", "--load-config", trained.config, "--output-dir", tmp_path
    run("ns-export", *export, "--recipient", "Studio Å")
    first = (tmp_path / "Studio Å.cmgs").stat().st_mtime_ns
    run("ns-export", *export, "--recipient", "Studio Å", "b")
    assert (tmp_path / "Studio Å.cmgs").stat().st_mtime_ns == first
    for name in ("Studio Å", "b"):
        result = verify([tmp_path / f"{name}.cmgs"], trained.key).as_json()
        assert result["recipient"] == name and name in result["key"] and not result["also_detected"]
        assert result["owner_fingerprint"] == load_key(trained.key).fingerprint


@pytest.mark.parametrize("names", [["../up"], ["scene"], [""], ["a", "A"], ["x\n"], [".hidden"]])
def test_unsafe_recipient_names_are_refused(names):
    with pytest.raises(InputError):
        check_names(names)


def test_bad_input_gets_one_clear_line(trained, toy_folder, tmp_path):
    (bad := tmp_path / "bad.json").write_text("{}")
    shutil.copy(bad, tmp_path / "bad.cmgs")
    train = (
        "ns-train",
        "compmarkgs-lite",
        "--output-dir",
        tmp_path,
        "--vis",
        "tensorboard",
        "--data",
    )
    cases = {
        "nowhere: no such folder": (*train, tmp_path / "nowhere"),
        "one device": (*train, toy_folder, "--machine.num-devices", 2),
        "not a CompMarkGS key": (*train, toy_folder, "--pipeline.model.key-file", bad),
        "config.yml: no such file": (
            "ns-export",
            "compmarkgs-compressed",
            "--load-config",
            tmp_path / "config.yml",
            "--output-dir",
            tmp_path,
        ),
        "not a .cmgs file": ("ns-decode-compmarkgs", tmp_path / "bad.cmgs"),
        "lost.json: no such file": (
            "ns-verify-watermark",
            trained.file,
            "--key",
            tmp_path / "lost.json",
        ),
    }
    for cause, words in cases.items():
        assert cause in run(*words, status=2).stderr.splitlines()[-1]
    assert bad.read_text() == "{}"
