"""Each preset's number of steps and settings."""

from compmarkgs_ns.scene.heads import Layout
from compmarkgs_ns.training.settings import LearningRates, Schedule, Settings

_PAPER = Settings(
    joint_marking=True,
    context_model="hac",
    layout=Layout(features=50, gaussians=10, hidden=50, view_dependent_shape=True),
    initial_anchors=100_000,
    max_anchors=2_000_000,
    voxel_size=0.001,
    growth_threshold=0.0007,
    fag_threshold=0.00015,
    fag_band=(0.1, 0.3),
    base_steps=(0.05, 1.0, 0.2),
    ssim_weight=0.35,
    squared_weight=0,
    schedule=Schedule(
        coarse_until=0,
        growth=(1 / 60, 1 / 2),
        fag_from=1 / 3,
        noise_from=1 / 10,
        rate_from=1 / 3,
        round_from=1,
        mark_from=2 / 3,
        refinements=300,
    ),
    learning_rates=LearningRates(
        features=(0.0075, 0.0075),
        marks=(0.0015, 0.0015),
        offsets=(0.01, 0.0001),
        scalings=(0.007, 0.007),
        opacity=(0.002, 0.00002),
        covariance=(0.004, 0.004),
        colour=(0.008, 0.00005),
        qdl=(0.001, 0.001),
        steps=(0, 0),
        slack=(0, 0),
    ),
)

_FULL = Settings(
    mark_strength=0.8,
    handled_share=0.33,
    layout=Layout(hidden=64),
    initial_anchors=20_000,
    max_anchors=150_000,
    growth_threshold=0.0004,
    fag_threshold=0.00025,
    learning_rates=LearningRates(
        features=(0.04, 0.003),
        marks=(0.007, 0.0007),
        offsets=(0.05, 0.001),
        scalings=(0.012, 0.0015),
        opacity=(0.003, 0.0002),
        covariance=(0.004, 0.0003),
        colour=(0.006, 0.0004),
    ),
)

PRESETS = {
    "compmarkgs": (12_000, _FULL),
    "compmarkgs-lite": (4_500, Settings(schedule=Schedule(round_from=0.75, mark_from=0.8))),
    "compmarkgs-paper": (30_000, _PAPER),
}
