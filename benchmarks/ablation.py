"""The ablation and other message lengths: `ablation.py [--hidden] [SCENE...]`."""

import sys

from runs import SHARED, Run, print_table

from compmarkgs_ns.training.freezing import freeze
from compmarkgs_ns.watermark.distortions import recompress


def variants(name):
    full, option = Run(name), "--pipeline.model."
    yield "All parts, 48 bits", full
    for part in ("qdl", "fag"):
        yield f"No {part.upper()}", Run(name, variant=f"no-{part}", flags=(option + part, "False"))
    yield "No HSV loss", full.branch("no-hsv", option + "hsv", "False")
    for bits in (32, 64):
        yield f"{bits} bits", full.branch(f"{bits}-bits", option + "message-bits", bits)
    if "--hidden" in sys.argv:
        checkpoint = SHARED / "data" / "hidden16" / "decoder.pth"
        yield "HiDDeN, 16 bits", full.branch("hidden", option + "hidden-checkpoint", checkpoint)


rows = []
for name in [word for word in sys.argv[1:] if word != "--hidden"] or ("lego", "room"):
    for label, run in variants(name):
        # Coded here, since ns-export would refuse a variant whose mark is too weak to report.
        data = freeze(run.checkpoint()).encode()
        (run.folder / "scene.cmgs").write_bytes(data)
        images = run.renders()
        jpeg = run.accuracy([recompress(image, "JPEG", 50) for image in images])
        rows.append([name, label, run.psnr(images), len(data) / 1e6, run.accuracy(images), jpeg])
print_table(["Scene", "Variant", "PSNR", "MB", "Per view", "After JPEG 50"], rows)
