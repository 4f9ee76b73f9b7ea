"""The context models on the same symbols, or size against quality: `compression.py [--curves]`."""

import sys

from matplotlib.figure import Figure
from runs import ROOT, SCENES, Run, print_table

from compmarkgs_ns.codec import container
from compmarkgs_ns.codec.coded import CodedScene
from compmarkgs_ns.codec.context import SOURCES
from compmarkgs_ns.training.freezing import freeze

PUBLISHED = {  # (MB, PSNR) from the projects' result files
    "lego": {"HAC": [(1.31, 35.04)], "HAC++": [(0.84, 34.33), (1.92, 35.77)]},
    "chair": {"HAC": [(1.08, 34.73)], "HAC++": [(0.69, 33.90), (1.72, 35.60)]},
}
HAC_POSITION_BYTES = 6


def context_models(run):
    learned, own = run.checkpoint(), run.file.read_bytes()
    files = {
        kind: own if kind == run.coded.context.kind else freeze(learned, kind=kind).encode()
        for kind in SOURCES
    }
    anchors, _, sections = container.unpack(files["hac"])
    uncoded = len(files["hac"]) - len(sections["positions"]) + HAC_POSITION_BYTES * anchors
    cameras = [photo.camera for photo in run.photos[:2]]
    scenes = (CodedScene.decode(data).scene() for data in files.values())
    found = sum(run.match(run.renders(scene, cameras)).detected for scene in scenes)
    return [
        run.name,
        *(f"{len(data) / 1e6:.3f}" for data in files.values()),
        *(f"{1 - len(own) / size:.1%}" for size in (len(files["hac"]), uncoded)),
        f"{found} of {len(files)}",
    ]


def curve(run):
    for coarsen in (1, 2, 3):
        data = freeze(run.checkpoint(), coarsen=coarsen).encode()
        images = run.renders(CodedScene.decode(data).scene())
        yield [run.name, coarsen, len(data) / 1e6, run.psnr(images), run.accuracy(images)]


def plot():
    rows, figure = [], Figure((9, 3.6), layout="constrained")
    for (name, theirs), axes in zip(PUBLISHED.items(), figure.subplots(1, 2), strict=True):
        rows += (ours := list(curve(Run(name, "compmarkgs"))))
        series = {"compmarkgs: marked, 12,000 steps, on white": [row[2:4] for row in ours]}
        series |= {f"{k}: unmarked, 30,000 steps, on black": v for k, v in theirs.items()}
        for label, values in series.items():
            axes.plot(*zip(*values, strict=True), "o-", label=label)
        axes.set(title=name, xlabel="MB", ylabel="PSNR, dB")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8
    )
    figure.savefig(ROOT / "docs" / "rate-distortion.png", dpi=90)
    print_table(["Scene", "Steps times", "MB", "PSNR", "Per view"], rows)


if "--curves" in sys.argv:
    plot()
else:
    savings = "Saving on `hac`", "Saving on `hac` with uncoded positions"
    header = ["Scene", *(f"`{kind}`" for kind in SOURCES), *savings, "Mark found"]
    print_table(header, [context_models(Run(name)) for name in sys.argv[1:] or SCENES])
