"""The whole job, through the real commands: `python -m compmarkgs_ns.cli.demo [SCENE]`."""

import shlex
import subprocess
import sys
import sysconfig
from datetime import datetime
from pathlib import Path

import tyro

from compmarkgs_ns.cli.toy_scene import write_toy_scene


def _run(command: str, *arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print(f"\n$ {command} {shlex.join(words)}", flush=True)
    if status := subprocess.call([Path(sysconfig.get_path("scripts"), command), *words]):
        sys.exit(status)


def main(scene: Path | None = None, /, output: Path = Path("demo-output")) -> None:
    """Train, mark, compress, decode and verify.

    Args:
        scene: A scene's folder. By default, a small one is generated.
        output: Each run gets a new folder in here.
    """
    folder, options = output / f"{datetime.now():%Y-%m-%d_%H%M%S}", []
    if scene is None:
        write_toy_scene(scene := folder / "scene")
        options = ["--max-num-iterations", "1200", "--pipeline.model.max-anchors", "12000"]
    key, config = folder / "demo.key.json", folder / "run" / "compmarkgs-lite" / "0" / "config.yml"
    place = "--output-dir", folder, "--experiment-name", "run", "--timestamp", "0"
    mark = "--pipeline.model.key-file", key, "--pipeline.model.message", "CompMarkGS demo"
    _run("ns-train", "compmarkgs-lite", "--data", scene, *place, *mark, *options)
    _run("ns-export", "compmarkgs-compressed", "--load-config", config, "--output-dir", folder)
    _run(
        "ns-decode-compmarkgs",
        folder / "scene.cmgs",
        "--renders",
        folder / "renders",
        "--data",
        scene,
    )
    _run(
        "ns-verify-watermark", folder / "renders", "--key", key, "--report", folder / "report.html"
    )


if __name__ == "__main__":
    tyro.cli(main)
