"""The viewers, in headless Chromium on loopback."""

import io
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest
from conftest import script, training_arguments
from PIL import Image

from compmarkgs_ns.api import verify

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--enable-unsafe-swiftshader",
]
# The window is much wider than the toy scene's photos, and nothing was trained beyond them.
SUBJECT = {"x": 170, "y": 110, "width": 560, "height": 450}


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@contextmanager
def serving(browser, name, *arguments, **options):
    """The last argument is the flag that takes the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [script(name), *map(str, arguments), str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, **options) as process:
        page = browser.new_page(viewport={"width": 900, "height": 560})
        page.route(lambda url: not url.startswith("http://127.0.0.1"), lambda route: route.abort())
        try:
            until(lambda: listening(port))
            page.goto(f"http://127.0.0.1:{port}")
            yield page
        finally:
            page.close()
            process.kill()


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def canvas(page):
    return np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[
        100:500, 50:500
    ].astype(float)


def colourfulness(page):
    return np.ptp(canvas(page), axis=2).mean()


def readings(page):
    return [box.input_value() for box in page.locator("input:disabled").all()]


def test_a_screenshot_of_the_cmgs_viewer_verifies(browser, golden, tmp_path):
    with serving(browser, "ns-decode-compmarkgs", golden.file, "--view", "--port") as page:
        until(lambda: colourfulness(page) > 20)
        until(
            lambda: (
                page.screenshot(path=tmp_path / "shot.png", clip=SUBJECT)
                and verify([tmp_path], golden.key_path).detected
            ),
            30,
        )


def test_ns_viewer_shows_the_scene_the_accuracy_and_the_mark(browser, trained, tmp_path):
    with serving(
        browser, "ns-viewer", "--load-config", trained.config, "--viewer.websocket-port"
    ) as page:
        # It starts at a photo's camera, where the mark reads well.
        until(lambda: any(float(r[:-1]) > 85 for r in readings(page) if r.endswith("%")))
        for choice in ("Mark, 8 times as strong", "FAG error at nearest photo"):
            before = canvas(page)
            page.locator("input[value^=Scene]:visible, input[value^=Mark]:visible").click()
            page.get_by_role("option", name=choice).click()
            until(lambda before=before: abs(canvas(page) - before).mean() > 10)
            page.screenshot(path=tmp_path / f"{choice[:3]}.png")


def test_the_viewer_is_live_during_training(browser, toy_folder, tmp_path):
    arguments = training_arguments(toy_folder, tmp_path, "live", 50_000)
    with serving(browser, "ns-train", *arguments, "--viewer.websocket-port") as page:
        until(lambda: any("no mark" in reading for reading in readings(page)))
        until(lambda: colourfulness(page) > 5)
        before = canvas(page)
        until(lambda: abs(canvas(page) - before).mean() > 0.2)
        page.screenshot(path=tmp_path / "live.png")


def test_ns_viewer_works_without_the_key(browser, trained, tmp_path):
    hidden = trained.key.rename(tmp_path / "hidden")
    environment = os.environ | {"XDG_DATA_HOME": str(tmp_path)}
    try:
        with serving(
            browser,
            "ns-viewer",
            "--load-config",
            trained.config,
            "--viewer.websocket-port",
            env=environment,
        ) as page:
            until(lambda: any("no key" in reading for reading in readings(page)))
            until(lambda: colourfulness(page) > 5)
    finally:
        hidden.rename(trained.key)
