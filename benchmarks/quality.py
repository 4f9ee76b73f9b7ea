"""Quality, size and bit accuracy of the decoded files: `quality.py [PRESET [SCENE...]]`."""

import json
import sys

import torch
from runs import RUNS, SCENES, Run, mean, print_table

from compmarkgs_ns.pictures import save_png

preset, names = (sys.argv[1:2] or ["compmarkgs-lite"])[0], sys.argv[2:] or SCENES
rows, costs = [], []
for name in names:
    run = Run(name, preset)
    plain, learned = run.unmarked(), run.checkpoint()
    images, unmarked = run.renders(), plain.renders()
    save_png(torch.cat([unmarked[1], images[1]], 2), RUNS / f"{name}-{preset}.png")
    match, quality = run.match(images), run.psnr(images)
    sizes = [each.file.stat().st_size / 1e6 for each in (plain, run)]
    before = run.accuracy(run.renders(learned.finished(rounding="none")))
    gap = run.psnr(run.renders(learned.finished())) - quality
    cost = plain.psnr(unmarked) - quality
    pooled = round(match.bit_accuracy * run.key.calibration.bits)
    rows.append(
        [name, quality + cost, quality, cost, *sizes, before, 100 * mean(match.views), pooled, gap]
    )
    took = json.loads((run.folder / "seconds.json").read_text())
    costs.append(
        [
            name,
            run.coded.cells.shape[1],
            took["seconds"] / 60,
            took["threads"],
            run.match(unmarked).p_value,
        ]
    )
header = "Scene|PSNR unmarked|PSNR|Mark's cost, dB|MB unmarked|MB|Per view, unrounded|"
header += "Per view|Pooled bits|Checkpoint less file, dB"
print_table(header.split("|"), [*rows, ["mean", *map(mean, [*zip(*rows, strict=True)][1:])]])
print_table(["Scene", "Anchors", "Minutes to train", "Threads", "p of the unmarked run"], costs)
