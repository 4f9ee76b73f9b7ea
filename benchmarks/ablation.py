"""Variants of the mark: `ablation.py ablation|lengths|hidden SCENE...`."""

import sys
from dataclasses import replace

from runs import SHARED, Run, print_table

from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.watermark.distortions import recompress

OPTION, SHORT_RUN = "--pipeline.model.", 1000


def ablation(name):
    full = Run(name, variant="short", steps=SHORT_RUN)
    yield "All parts", full
    for part in ("qdl", "fag"):
        flags = OPTION + part, "False"
        yield f"No {part.upper()}", replace(full, variant=f"no-{part}", flags=flags)
    yield "No HSV loss", full.branch("no-hsv", OPTION + "hsv", "False")


def lengths(name):
    yield "48 bits", Run(name)
    for bits in (32, 64):
        yield f"{bits} bits", Run(name).branch(f"{bits}-bits", OPTION + "message-bits", bits)


def hidden(name):
    checkpoint = SHARED / "data" / "hidden16" / "decoder.pth"
    yield "HiDDeN, 16 bits", Run(name).branch("hidden", OPTION + "hidden-checkpoint", checkpoint)


rows = []
variants = {"ablation": ablation, "lengths": lengths, "hidden": hidden}[sys.argv[1]]
for name in sys.argv[2:]:
    for label, run in variants(name):
        # Coded here, since ns-export would refuse a variant whose mark is too weak to report.
        data = freeze(run.checkpoint()).encode()
        (run.folder / "scene.cmgs").write_bytes(data)
        images = run.renders()
        jpeg = run.accuracy([recompress(image, "JPEG", 50) for image in images])
        rows.append([name, label, run.psnr(images), len(data) / 1e6, run.accuracy(images), jpeg])
print_table(["Scene", "Variant", "PSNR", "MB", "Per view", "After JPEG 50"], rows)
