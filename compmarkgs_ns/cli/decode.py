"""ns-decode-compmarkgs. Each action imports what it needs, so that --help is quick."""

from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from compmarkgs_ns.errors import InputError, exit_on_error, naming, printable
from compmarkgs_ns.memory import start_quickly

if TYPE_CHECKING:
    from compmarkgs_ns.codec.coded import CodedScene
    from compmarkgs_ns.render.camera import Camera
    from compmarkgs_ns.render.stored import Sizing
    from compmarkgs_ns.scene.finished import Scene


def _print_info(data: bytes, coded: "CodedScene") -> None:
    from compmarkgs_ns.codec import container

    anchors, about, sections = container.unpack(data)
    facts = {
        "Format version": container.VERSION,
        "Context model": about.context,
        "Anchors": anchors,
        "Gaussians": coded.table[1 : 1 + about.gaussians].sum(),
        "Feature channels": about.features,
        "Viewpoints": len(about.views),
        "Bytes": len(data),
    }
    lengths = {name: len(part) for name, part in sections.items()}
    for name, value in facts.items():
        print(f"{name}: {value}")
    for name, length in {"header": container.HEADER.size, **lengths, "checksum": 4}.items():
        print(f"  {name:12}{length:>10}")


def _cameras(scene: "Scene", sizing: "Sizing", data: Path | None) -> dict[str, "Camera"]:
    if data is None:
        return {f"view_{n:02d}": camera for n, camera in enumerate(scene.viewpoints.cameras)}
    from compmarkgs_ns.plugin.held_out import held_out_photos

    dataset = held_out_photos(data, scene.viewpoints, sizing)
    return dict(zip(dataset.names(), dataset.views, strict=True))


def _render(scene: "Scene", sizing: "Sizing", folder: Path, data: Path | None) -> None:
    from compmarkgs_ns.pictures import save_png

    if (
        data is not None
        and folder.resolve().is_relative_to(data.resolve())
        and any(folder.glob("*.png"))
    ):
        raise InputError(f"{folder} is inside the scene, and renders could replace its photos")
    cameras = _cameras(scene, sizing, data)
    for name, camera in cameras.items():
        save_png(scene.render(camera).image, folder / f"{name}.png")
    print(printable(f"Wrote {len(cameras)} renders to {folder}"))


def main(
    file: Path,
    /,
    output: Path | None = None,
    renders: Path | None = None,
    data: Path | None = None,
    view: bool = False,
    port: int = 7007,
    info: bool = False,
) -> None:
    """Open a .cmgs file. With no option, describe it.

    Args:
        file: The .cmgs file.
        output: Convert it to this standard .ply or .spz file. The mark stays.
        renders: Write PNG renders to this folder, from the viewpoints stored in the file.
        data: With --renders: the scene's folder, to render its held-out views instead.
        view: Show it in a browser, on this machine only.
        port: With --view: the port to serve on.
        info: Print its version, counts, and bytes per section.
    """
    with exit_on_error():
        if output is not None and output.suffix.lower() not in (".ply", ".spz"):
            raise InputError(f"{output}: the output's name must end in .ply or .spz")
        if data is not None and renders is None:
            raise InputError("--data goes with --renders")
        from compmarkgs_ns.codec import container
        from compmarkgs_ns.codec.coded import CodedScene

        stored = container.read(file)
        with naming(file):
            coded = CodedScene.decode(stored)
        if info or not (output or renders or view):
            _print_info(stored, coded)
        scene = coded.scene()
        if output is not None:
            from compmarkgs_ns.codec.splat_files import write_splats
            from compmarkgs_ns.scene.splats import bake

            write_splats(bake(scene), output)
            print(printable(f"Wrote {output}"))
        if renders is not None:
            _render(scene, coded.description.sizing, renders, data)
        if view:
            from compmarkgs_ns.cli.viewer import serve

            serve(scene, port)


def entrypoint() -> None:
    start_quickly()
    tyro.cli(main, config=(tyro.conf.FlagCreatePairsOff,))
