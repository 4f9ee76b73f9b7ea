"""Nerfstudio's training loop around our step, with atomic saves and an exact resume."""

import re
import shlex
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.utils import writer
from torch import Tensor

from compmarkgs_ns.errors import InputError, exit_on_error, naming, printable
from compmarkgs_ns.files import atomic_write
from compmarkgs_ns.memory import keep_freed_memory
from compmarkgs_ns.training.checkpoint import latest_checkpoint, learned_scene, read_checkpoint
from compmarkgs_ns.training.run import Run, start
from compmarkgs_ns.training.settings import Settings
from compmarkgs_ns.watermark.calibration import capture_digest
from compmarkgs_ns.watermark.request import KeyRequest

LOOPBACK = "127.0.0.1"


def _given(option: str) -> bool:
    """Whether the command line names it, which a config at its default cannot show."""
    return any(re.match(rf"__{option}\b", word.replace("-", "_")) for word in sys.argv)


@dataclass
class CompMarkGSTrainerConfig(TrainerConfig):
    _target: type = field(default_factory=lambda: CompMarkGSTrainer)

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer swaps in its own viewer config, whose default is to listen on every interface.
        asked = _given("viewer.websocket_host")
        if name == "viewer" and value.websocket_host == ViewerConfig.websocket_host and not asked:
            value.websocket_host = LOOPBACK
        super().__setattr__(name, value)

    def print_to_terminal(self) -> None:
        """The first call that ns-train makes, before it writes anything or starts a process."""
        with exit_on_error():
            if self.machine.num_devices * self.machine.num_machines != 1:
                raise InputError(
                    "compmarkgs trains on one device: leave --machine.num-devices and "
                    "--machine.num-machines at 1"
                )
            if self.machine.device_type == "mps":
                raise InputError("compmarkgs runs on cuda or cpu, not mps")
            if self.max_num_iterations < 2:
                raise InputError("--max-num-iterations must be at least 2")
            manager = self.pipeline.datamanager
            data = manager.data or manager.dataparser.data
            if data == Path() and manager.data is None:
                raise InputError("name the scene's folder with --data")
            if not data.exists():
                raise InputError(f"{data}: no such folder")
            self.pipeline.model.settings().check()
        manager.data = data.absolute()  # so that later commands work from any folder
        if not torch.cuda.is_available():
            self.machine.device_type = "cpu"

    def save_config(self) -> None:
        self.output_dir: Path = self.output_dir.absolute()
        with exit_on_error():
            resuming = self.load_dir or self.load_checkpoint
            if not resuming and any(self.get_checkpoint_dir().glob("*.ckpt")):
                raise InputError(
                    f"{self.get_base_dir()} holds a run already. Resume it with --load-dir, "
                    "or choose another --timestamp"
                )
            super().save_config()


class CompMarkGSTrainer(Trainer):
    config: CompMarkGSTrainerConfig

    def setup(self, test_mode: str = "val") -> None:
        keep_freed_memory()
        with exit_on_error():
            super().setup(test_mode)

    def _saved(self) -> Path | None:
        config = self.config
        if config.load_dir is None:
            return config.load_checkpoint
        if config.load_step is None:
            return latest_checkpoint(config.load_dir)
        return config.load_dir / f"step-{config.load_step:09d}.ckpt"

    def _override(self, saved: Settings) -> None:
        """A resumed run keeps its settings, but for those that the command line changes."""
        from nerfstudio.configs.method_configs import all_methods

        preset, asked = (
            all_methods[self.config.method_name].pipeline.model,
            self.config.pipeline.model,
        )
        for name in (entry.name for entry in fields(Settings)):
            value = getattr(asked, name)
            given = _given(f"pipeline.model.{name}") or value != getattr(preset, name)
            if given and value != getattr(saved, name):
                fixed = ("layout", "context_model", "base_steps")
                if name in fixed or (
                    name == "watermark" and self.pipeline.model.learned.progress.fingerprint
                ):
                    raise InputError(f"{name} cannot change at this point of a run")
                setattr(saved, name, value)

    def setup_optimizers(self) -> Any:
        self._start_or_resume()  # here, so that the scene exists before the viewer does
        return super().setup_optimizers()

    def _load_checkpoint(self) -> None:
        """Done already, by `_start_or_resume`."""

    def _start_or_resume(self) -> None:
        model, manager, options = (
            self.pipeline.model,
            self.pipeline.datamanager,
            self.config.pipeline.model,
        )
        self.config.set_experiment_name()
        key_file, hidden = (
            path and str(path.expanduser().absolute())
            for path in (options.key_file, options.hidden_checkpoint)
        )
        request = KeyRequest(
            self.config.experiment_name, key_file, options.message, options.message_bits, hidden
        )
        checkpoint = None
        if path := self._saved():
            checkpoint = read_checkpoint(path)
            with naming(path, LookupError, RuntimeError):
                model.learned = learned_scene(checkpoint["pipeline"]).to(self.device)
            self._override(model.learned.settings)
            cameras = manager.train_dataset.views, model.learned.viewpoints.cameras
            if len({capture_digest(each) for each in cameras}) > 1:
                raise InputError(f"{path} was trained on other cameras, or at another resolution")
        learned = model.learned
        learned.plan_key(request)
        photos = manager.training_photos(learned.settings.fag)
        if checkpoint is None:
            points = model.seed_points and (
                model.seed_points[0].reshape(-1, 3).T,
                model.seed_points[1].reshape(-1, 3).T / 255,
            )
            start(learned, photos, points, manager.train_dataset.background)
            learned.progress.sizing = manager.config.sizing()
            learned.progress.planned = self.config.max_num_iterations
        self.run = Run(learned, photos, self.config.machine.seed)
        if checkpoint is not None:
            self.run.load_optimizer(checkpoint["optimizers"]["compmarkgs"])
            print(f"Resuming at step {learned.progress.done} of {learned.progress.planned}.")
        self._start_step, self.config.max_num_iterations = (
            learned.progress.done,
            learned.progress.planned,
        )

    def train(self) -> None:
        # Nerfstudio's loop runs this many steps more, not up to this step.
        self.config.max_num_iterations -= self._start_step
        with exit_on_error():
            super().train()

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        learned = self.run.learned
        had_key, losses = learned.progress.fingerprint, self.run.step()
        # The finished unmarked scene is worth keeping, and a resumed run should know its key.
        if learned.progress.done == self.run.mark_start or learned.progress.fingerprint != had_key:
            self.save_checkpoint(step)
        metrics = {"anchors": len(learned.scene), "psnr": -10 * learned.photo_error.log10()}
        return torch.stack(list(losses.values())).sum(), losses, metrics

    def save_checkpoint(self, step: int) -> None:
        step = self.run.learned.progress.done - 1
        path = self.checkpoint_dir / f"step-{step:09d}.ckpt"
        optimizers = {"compmarkgs": self.run.optimizer.state_dict()}
        # Nerfstudio takes every file in the checkpoint folder for a checkpoint.
        with atomic_write(path, scratch=self.base_dir) as file:
            torch.save(
                {"step": step, "pipeline": self.pipeline.state_dict(), "optimizers": optimizers},
                file,
            )
        if self.config.save_only_latest_checkpoint:
            for other in set(self.checkpoint_dir.glob("*.ckpt")) - {path}:
                other.unlink()

    def _after_train(self) -> None:
        self.training_state = "completed"
        self.save_checkpoint(self.step)
        writer.write_out_storage()
        print("\n".join(printable(line) for line in self._summary()), flush=True)
        if not self.config.viewer.quit_on_train_completion:
            self._train_complete_viewer()

    def _summary(self) -> list[str]:
        progress, config = self.run.learned.progress, shlex.quote(str(self.base_dir / "config.yml"))
        lines = [
            "",
            f"Training finished, with {len(self.run.learned.scene)} anchors.",
            f"Config: {config}",
        ]
        if progress.fingerprint:
            lines += [
                f"Key: {progress.key_path}",
                f"Fingerprint: {progress.fingerprint}",
                "Back the key up and keep it secret. Publish the fingerprint "
                "when you release the scene.",
            ]
        lines += [
            "Next:",
            f"  ns-viewer --load-config {config}",
            f"  ns-export compmarkgs-compressed --load-config {config} --output-dir exports",
        ]
        if progress.fingerprint:
            lines.append(
                f"  ns-verify-watermark exports/scene.cmgs --key {shlex.quote(progress.key_path)}"
            )
        return lines
