import os
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

SHARED = Path(__file__).resolve().parents[2] / "shared"
GOLDEN = Path(__file__).parent / "golden"
MESSAGE = "<b>Zoë</b> \x1b[31m"

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs {name} from the shared test data")
    return SHARED / name


def script(name):
    return Path(sysconfig.get_path("scripts"), name)


def run(name, *arguments, status=0, **options):
    words = [script(name), *map(str, arguments)]
    done = subprocess.run(
        words, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    assert "Traceback" not in done.stdout + done.stderr
    return done


@pytest.fixture(scope="session", autouse=True)
def keyring(tmp_path_factory):
    """Tests never touch the real keyring."""
    home = tmp_path_factory.mktemp("data-home")
    os.environ["XDG_DATA_HOME"] = str(home)
    return home / "compmarkgs" / "keys"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    from compmarkgs_ns.cli.toy_scene import write_toy_scene

    folder = tmp_path_factory.mktemp("scenes") / "toy scène"
    write_toy_scene(folder, count=24, size=160)
    return folder


def training_arguments(data, output, stamp, steps):
    place = "--output-dir", output, "--experiment-name", "toy", "--timestamp", stamp
    size = "--pipeline.model.initial-anchors", 3000, "--pipeline.model.max-anchors", 5000
    return "compmarkgs-lite", "--data", data, *place, *size, "--max-num-iterations", steps


@pytest.fixture(scope="session")
def trained(tmp_path_factory, toy_folder, keyring):
    """One marked run, made and exported by the real commands."""
    output = tmp_path_factory.mktemp("runs")
    arguments = training_arguments(toy_folder, output, "marked", 700)
    log = run("ns-train", *arguments, "--pipeline.model.message", MESSAGE).stdout
    folder, exports = output / "toy" / "compmarkgs-lite" / "marked", output / "exports"
    config = folder / "config.yml"
    log += run(
        "ns-export", "compmarkgs-compressed", "--load-config", config, "--output-dir", exports
    ).stdout
    key = Path(log.split("Key: ")[1].splitlines()[0])
    file, renders = exports / "scene.cmgs", output / "renders"
    run("ns-decode-compmarkgs", file, "--renders", renders, "--data", toy_folder)
    return SimpleNamespace(
        output=output, folder=folder, config=config, key=key, file=file, renders=renders, log=log
    )


@pytest.fixture(scope="session")
def golden():
    """A stored scene and its key, from the first release of each format."""
    from compmarkgs_ns.api import load_key, load_scene
    from compmarkgs_ns.watermark.exposure import snapshots

    file, key_path = GOLDEN / "v1.cmgs", GOLDEN / "v1.key.json"
    scene = load_scene(file)
    images = snapshots(scene.render, scene.viewpoints)
    return SimpleNamespace(
        file=file, key_path=key_path, key=load_key(key_path), scene=scene, images=images
    )


@pytest.fixture(scope="session")
def toy_photos():
    from compmarkgs_ns.cli.toy_scene import photograph, toy_cameras
    from compmarkgs_ns.imaging import to_bytes
    from compmarkgs_ns.scene.photo import Photo
    from compmarkgs_ns.training.frequency import high_frequencies

    pairs = [(camera, photograph(camera)) for camera in toy_cameras(16, 96)]
    return [Photo(c, to_bytes(image), None, high_frequencies(image).half()) for c, image in pairs]


def new_run(photos, steps, device="cpu", key_file=None, **changes):
    from compmarkgs_ns.training.run import Run, start
    from compmarkgs_ns.training.settings import Settings
    from compmarkgs_ns.training.state import LearnedScene
    from compmarkgs_ns.watermark.request import KeyRequest

    torch.manual_seed(0)
    options = {"initial_anchors": 1200, "max_anchors": 2500, "watermark": bool(key_file), **changes}
    learned = LearnedScene(Settings(**options)).to(device)
    learned.plan_key(KeyRequest("toy", key_file and str(key_file)))
    start(learned, photos, None, torch.ones(3))
    learned.progress.planned = steps
    return Run(learned, photos)


@pytest.fixture(scope="session")
def fitted(toy_photos):
    """An unmarked scene, trained in this process. Copy it before changing it."""
    training = new_run(toy_photos, 400)
    for _ in range(400):
        training.step()
    return training.learned
