"""Our part of ns-export, which has no hook for plugins."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Union, get_args

import tyro

from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.errors import exit_on_error, printable
from compmarkgs_ns.memory import keep_freed_memory
from compmarkgs_ns.render import default_device
from compmarkgs_ns.training.checkpoint import is_ours, latest_checkpoint, load_run, read_checkpoint


@dataclass
class ExportCompressed:
    """Export a compmarkgs run as one small .cmgs file, and check its mark."""

    load_config: Path
    """The run's config.yml."""
    output_dir: Path
    """Where scene.cmgs goes."""
    recipient: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """Also write NAME.cmgs for each name, marked with a key of its own."""
    target_mb: float | None = None
    """Quantize more coarsely, if need be, to fit this many megabytes."""
    context_model: ContextKind | None = None
    """Code with this context model in place of the one that the run trained with."""

    def main(self) -> None:
        from compmarkgs_ns.export.batch import export_run

        keep_freed_memory()
        with exit_on_error():
            names = [name for group in self.recipient for name in group]
            learned = load_run(self.load_config, default_device())
            for line in export_run(
                learned, self.output_dir, names, self.target_mb, self.context_model
            ):
                print(printable(line), flush=True)


def _export_splats(command: Any) -> None:
    """`command` is Nerfstudio's ExportGaussianSplat, with its options."""
    from nerfstudio.data.scene_box import OrientedBox

    from compmarkgs_ns.export.plain import export_plain

    box = command.obb_center, command.obb_rotation, command.obb_scale
    inside = None if None in box else OrientedBox.from_params(*box).within
    path, learned = (
        command.output_dir / command.output_filename,
        load_run(command.load_config, default_device()),
    )
    print(printable(export_plain(learned, path, inside, plain_rgb=command.ply_color_mode == "rgb")))


def _is_our_run(config: Path) -> bool:
    return b"compmarkgs_ns." in config.read_bytes() and is_ours(
        read_checkpoint(latest_checkpoint(config))
    )


class _ExporterModule(ModuleType):
    """A property wins over the `entrypoint` that the module goes on to define."""

    @property
    def entrypoint(self) -> Callable[[], None]:
        return self._run

    def _run(self) -> None:
        stock = get_args(get_args(self.Commands)[0])
        ours = Annotated[ExportCompressed, tyro.conf.subcommand(name="compmarkgs-compressed")]
        union: Any = Union
        flags_off: Any = tyro.conf.FlagConversionOff
        commands = flags_off[union[(*stock, ours)]]
        command = tyro.cli(commands)
        with exit_on_error():
            if isinstance(command, self.ExportGaussianSplat) and _is_our_run(command.load_config):
                return _export_splats(command)
        return command.main()


def extend_ns_export() -> None:
    """ns-export discovers plugins while its own module is half imported: that is our chance.

    No file of Nerfstudio's changes, so uninstalling us leaves it as it was.
    """
    if module := sys.modules.get("nerfstudio.scripts.exporter"):
        module.__class__ = _ExporterModule
