"""How often unmarked material matches a random key, with every search on."""

from runs import SCENES, SHARED, Run, print_table

from compmarkgs_ns.evidence.pictures import read_image
from compmarkgs_ns.watermark.detection import detect
from compmarkgs_ns.watermark.keys import Key

KEYS = 1500
photos, chances = sorted((SHARED / "data" / "photos").glob("*.jpg")), []
for n, name in enumerate(SCENES):
    run = Run(name)
    renders, originals = (
        run.unmarked().renders()[:10],
        [p.over(run.scene.background) for p in run.photos[:10]],
    )
    singles = [read_image(path) / 255 for path in photos[n :: len(SCENES)]]
    for images in ([image] for image in (*singles, *renders[:2])), (renders, originals):
        for material in images:
            keys = [Key.create("", run.key.calibration) for _ in range(KEYS)]
            chances += [match.p_value for match in detect(material, keys, keys_tried=1)]
shares = [f"{sum(p <= alpha for p in chances) / len(chances):.1e}" for alpha in (1e-1, 1e-2, 1e-3)]
print_table(
    ["Pairs", "p ≤ 0.1", "p ≤ 0.01", "p ≤ 0.001", "Smallest p"],
    [[len(chances), *shares, f"{min(chances):.1e}"]],
)
