"""Trained runs for the benchmarks, made through the real commands and kept between calls."""

import json
import subprocess
import sys
import sysconfig
import timeit
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

from compmarkgs_ns.codec.coded import read_coded
from compmarkgs_ns.imaging import psnr, to_bytes
from compmarkgs_ns.training.checkpoint import load_run
from compmarkgs_ns.training.presets import PRESETS
from compmarkgs_ns.training.run import first_marking_step
from compmarkgs_ns.watermark.detection import detect
from compmarkgs_ns.watermark.keys import load_key

ROOT = Path(__file__).resolve().parents[1]
SHARED, RUNS = ROOT.parent / "shared", ROOT / "benchmark-runs"
SCENES = ("lego", "chair", "fern", "room", "bonsai")
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start, status = time.perf_counter(), subprocess.call(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print("", time.perf_counter() - start, peak, file=sys.stderr)
sys.exit(status)
"""


class Ended(NamedTuple):
    output: str
    seconds: float
    gigabytes: float
    """The most memory that it held."""


def command(name, *arguments, statuses=(0,)):
    """Run one of the installed commands."""
    words = [sys.executable, "-Sc", LAUNCHER, Path(sysconfig.get_path("scripts"), name)]
    done = subprocess.run(
        [*words, *map(str, arguments)], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    if done.returncode not in statuses:
        raise SystemExit(f"{name} {arguments} failed:\n{done.stdout[-1000:]}{done.stderr[-3000:]}")
    took, kibibytes = map(float, done.stderr.split()[-2:])
    return Ended(done.stdout, took, kibibytes * 1024 / 1e9)


def seconds(action, repeats=5):
    """The median, after a warm-up."""
    action()
    return median(timeit.repeat(action, number=1, repeat=repeats))


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in row) + " |")
    print(flush=True)


def mean(values):
    return sum(values := list(values)) / len(values)


@dataclass(frozen=True)
class Run:
    name: str
    preset: str = "compmarkgs-lite"
    variant: str = "marked"
    flags: tuple = ()
    steps: int | None = None

    @property
    def folder(self):
        return RUNS / self.name / self.preset / self.variant

    @property
    def key_path(self):
        return self.folder.parent / f"{self.variant}.key.json"

    def branch(self, variant, *flags):
        """The same run up to where marking starts, and from there with other flags."""
        steps, settings = PRESETS[self.preset]
        last = first_marking_step(self.steps or steps, settings) - 1
        resume = "--load-dir", self.config.parent / "nerfstudio_models", "--load-step", last
        return Run(self.name, self.preset, variant, (*resume, *flags), self.steps)

    def unmarked(self):
        return self.branch("unmarked", "--pipeline.model.watermark", "False")

    @cached_property
    def config(self):
        if not (record := self.folder / "seconds.json").exists():
            place = "--output-dir", RUNS, "--timestamp", self.variant
            keep = "--save-only-latest-checkpoint", "False", "--steps-per-save", "100000"
            data = "--data", SHARED / "data" / self.name, "--pipeline.model.key-file", self.key_path
            keep += ("--max-num-iterations", self.steps or PRESETS[self.preset][0])
            took = command("ns-train", self.preset, *data, *place, *keep, *self.flags).seconds
            record.write_text(json.dumps({"seconds": took, "threads": torch.get_num_threads()}))
        return self.folder / "config.yml"

    @cached_property
    def file(self):
        if not (path := self.folder / "scene.cmgs").exists():
            export = "--load-config", self.config, "--output-dir", self.folder
            command("ns-export", "compmarkgs-compressed", *export)
        return path

    @cached_property
    def coded(self):
        return read_coded(self.file)

    @cached_property
    def scene(self):
        return self.coded.scene()

    @cached_property
    def key(self):
        return self.config and load_key(self.key_path)

    def checkpoint(self):
        return load_run(self.config, torch.device("cpu"))

    @cached_property
    def photos(self):
        """The held-out ones."""
        from compmarkgs_ns.plugin.held_out import held_out_photos

        sizing = self.coded.description.sizing
        return held_out_photos(SHARED / "data" / self.name, self.scene.viewpoints, sizing).photos

    def renders(self, scene=None, cameras=None, background=None):
        """8-bit, by default of the decoded file from the held-out cameras."""
        background = self.scene.background if background is None else background
        cameras = cameras or [photo.camera for photo in self.photos]
        return [to_bytes((scene or self.scene).render(c, background).image) / 255 for c in cameras]

    def psnr(self, images):
        pairs = zip(images, self.photos, strict=True)
        return mean(float(psnr(image, photo.over(self.scene.background))) for image, photo in pairs)

    def match(self, images):
        return detect(images, [self.key])[0]

    def accuracy(self, images):
        """Per view, in per cent."""
        return 100 * mean(self.match(images).views)
