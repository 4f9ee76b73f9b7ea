"""Screenshots of our PLY and SPZ in Spark, a third-party web viewer: `spark.py NODE_MODULES`.

NODE_MODULES is the result of `npm install @sparkjsdev/spark three`. Needs chromium on PATH.
"""

import json
import math
import shutil
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from playwright.sync_api import sync_playwright
from runs import RUNS, Run, print_table

from compmarkgs_ns.api import verify
from compmarkgs_ns.codec.splat_files import write_splats
from compmarkgs_ns.evidence.pictures import read_image
from compmarkgs_ns.imaging import psnr
from compmarkgs_ns.scene.splats import bake

PAGE = """<body style="margin:0"><script type="importmap">{"imports": {
  "three": "/modules/three/build/three.module.js", "three/addons/": "/modules/three/examples/jsm/",
  "spark": "/modules/@sparkjsdev/spark/dist/spark.module.js"}}</script><script type="module">
import * as THREE from "three";
import {SparkRenderer, SplatMesh} from "spark";
const {file, fov, eye, target} = VIEW, scene = new THREE.Scene();
const renderer = new THREE.WebGLRenderer({preserveDrawingBuffer: true});
const camera = new THREE.PerspectiveCamera(fov, innerWidth / innerHeight, 0.01, 100);
renderer.setSize(innerWidth, innerHeight); renderer.setClearColor(0xffffff);
document.body.append(renderer.domElement);
camera.up.set(0, 0, 1); camera.position.set(...eye); camera.lookAt(...target);
const splats = new SplatMesh({url: file});
scene.add(new SparkRenderer({renderer}), splats);
await splats.initialized;
for (let frame = 0; frame < 6; frame++) {
  renderer.render(scene, camera);
  await new Promise(resume => setTimeout(resume, 1000));
}
window.drawn = true;
</script>"""

run, folder, rows = Run("lego"), RUNS / "spark", []
shutil.rmtree(folder, ignore_errors=True)
folder.mkdir()
(folder / "modules").symlink_to(Path(sys.argv[1]).resolve())
server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
Thread(target=server.serve_forever, daemon=True).start()
camera, splats = run.scene.viewpoints.cameras[0], bake(run.scene)
view = {"eye": camera.eye.tolist(), "target": (camera.eye + camera.rotation[2]).tolist()}
view["fov"] = math.degrees(2 * math.atan(camera.height / 2 / camera.K[1, 1]))
with sync_playwright() as playwright:
    flags = ["--enable-unsafe-swiftshader", "--disable-background-networking"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    for name in ("scene.ply", "scene.spz"):
        write_splats(splats, folder / name)
        (folder / "index.html").write_text(PAGE.replace("VIEW", json.dumps({**view, "file": name})))
        page = browser.new_page(viewport={"width": camera.width, "height": camera.height})
        page.goto(f"http://127.0.0.1:{server.server_port}")
        page.wait_for_function("window.drawn", timeout=120_000, polling=500)
        page.screenshot(path=(shot := folder / f"{name}.png"), timeout=120_000)
        page.close()
        verdict = verify([shot], run.key_path).best.match
        likeness = float(psnr(read_image(shot) / 255, run.scene.render(camera).image))
        rows.append([name, likeness, 100 * verdict.bit_accuracy, f"{verdict.p_value:.1e}"])
print_table(["File", "PSNR against our render", "Bits, one screenshot", "p"], rows)
