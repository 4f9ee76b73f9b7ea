"""The context models on the same symbols, and size against quality: `compression.py [SCENE...]`."""

import sys

from matplotlib.figure import Figure
from runs import ROOT, SCENES, Run, print_table

from compmarkgs_ns.codec.coded import CodedScene
from compmarkgs_ns.codec.context import SOURCES
from compmarkgs_ns.training.freezing import freeze

PUBLISHED = {  # (MB, PSNR) from the projects' result files
    "lego": {"HAC": [(1.31, 35.04)], "HAC++": [(0.84, 34.33), (1.92, 35.77)]},
    "chair": {"HAC": [(1.08, 34.73)], "HAC++": [(0.69, 33.90), (1.72, 35.60)]},
}
rows, points, figure = [], [], Figure((9, 3.6), layout="constrained")
plots = dict(zip(PUBLISHED, figure.subplots(1, 2), strict=True))
for name in sys.argv[1:] or SCENES:
    run = Run(name)
    learned = run.checkpoint()
    sizes = {kind: len(freeze(learned, kind=kind).encode()) for kind in SOURCES}
    saving = 100 * (1 - run.file.stat().st_size / sizes["hac"])
    rows.append([name, *(f"{size / 1e6:.3f}" for size in sizes.values()), f"{saving:.1f}%"])
    if axes := plots.get(name):
        curve = []
        for coarsen in (1, 1.5, 2.2):
            data = freeze(learned, coarsen=coarsen).encode()
            images = run.renders(CodedScene.decode(data).scene())
            curve.append((len(data) / 1e6, run.psnr(images)))
            points.append([name, coarsen, *curve[-1], run.accuracy(images)])
        series = {"compmarkgs-lite: marked, 400 px, 4,000 steps, white": curve}
        series |= {
            f"{k}: unmarked, 800 px, 30,000 steps, black": v for k, v in PUBLISHED[name].items()
        }
        for label, values in series.items():
            axes.plot(*zip(*values, strict=True), "o-", label=label)
        axes.set(title=name, xlabel="MB", ylabel="PSNR, dB")
figure.legend(
    *plots["lego"].get_legend_handles_labels(), loc="outside lower center", ncols=2, fontsize=8
)
figure.savefig(ROOT / "docs" / "rate-distortion.png", dpi=90)
print_table(["Scene", *SOURCES, "Default's saving on hac"], rows)
print_table(["Scene", "Steps times", "MB", "PSNR", "Per view"], points)
