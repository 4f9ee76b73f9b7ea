"""Every setting of the method. The defaults suit a short run on small photos."""

from dataclasses import dataclass, field

from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.scene.heads import Layout

Span = tuple[float, float]


def decay(rates: Span, progress: float) -> float:
    return rates[0] ** (1 - progress) * rates[1] ** progress


@dataclass
class Schedule:
    """When things happen, as fractions of the run."""

    coarse_until: float = 0.2
    """Train at half the resolution until here."""
    growth: Span = (0.02, 0.45)
    """Add anchors in this span."""
    fag_from: float = 0.3
    """Frequency-aware growth takes over from here."""
    noise_from: float = 0.25
    """Add quantization noise from here."""
    rate_from: float = 0.3
    """Charge for bits from here, and let the QDL choose each anchor's step."""
    round_from: float = 0.82
    """Round as export does, in place of noise, from here."""
    mark_from: float = 0.875
    """Embed the mark from here."""
    refinements: int = 100
    """How many times in a whole run anchors are grown or pruned."""


@dataclass
class LearningRates:
    """Each falls exponentially from its first value to its second."""

    features: Span = (0.06, 0.007)
    marks: Span = (0.015, 0.0015)
    offsets: Span = (0.08, 0.003)
    scalings: Span = (0.018, 0.003)
    opacity: Span = (0.004, 0.0005)
    covariance: Span = (0.006, 0.0006)
    colour: Span = (0.009, 0.001)
    qdl: Span = (0.002, 0.0002)
    steps: Span = (0.01, 0.001)
    """Of the base quantization steps. Zero keeps them fixed."""
    slack: Span = (0.03, 0.005)
    """Of each anchor's own say in its step. Zero leaves that to the QDL's network."""
    context: Span = (0.006, 0.001)


@dataclass
class Settings:
    watermark: bool = True
    """Embed a mark."""
    qdl: bool = True
    """Train the features against quantization."""
    fag: bool = True
    """Grow anchors where fine detail is wrong."""
    hsv: bool = True
    """Use the HSV loss."""
    rate: float = 1.0
    """How much size counts against quality. Higher gives smaller files; 0.25 to 4 is sensible."""
    mark_strength: float = 1.0
    """Higher survives more, and costs more quality."""
    handled_share: float = 0.54
    """How much of the message loss is on compressed or distorted views. Small views need more."""
    joint_marking: bool = False
    """Mark as the paper does: on the training photos, undistorted, with everything training.
    Otherwise f' alone is tuned, on sampled and distorted views."""
    context_model: ContextKind = "contextgs"
    """What the entropy coder predicts from."""
    layout: Layout = field(default_factory=Layout)
    initial_anchors: int = 12_000
    """About how many anchors to start with."""
    max_anchors: int = 45_000
    """Growth stops here."""
    voxel_size: float | None = None
    """The anchors' grid, in scene units. By default, about one pixel at the subject."""
    growth_threshold: float = 0.0003
    """The mean screen-space gradient above which a Gaussian may seed an anchor."""
    fag_threshold: float = 0.00015
    """The same, under frequency-aware growth."""
    fag_band: Span = (0.02, 2.0)
    """A pixel has high error if it is this far above the median."""
    base_steps: tuple[float, float, float] = (0.15, 0.3, 0.1)
    """Quantization steps for log size, features and offsets."""
    ssim_weight: float = 0.2
    squared_weight: float = 8.0
    """Of the squared error, beside L1 and SSIM."""
    hsv_weight: float = 0.6
    frequency_weight: float = 0.1
    schedule: Schedule = field(default_factory=Schedule)
    learning_rates: LearningRates = field(default_factory=LearningRates)

    def check(self) -> None:
        """Refuse now what would fail late in training, or at export."""
        layout = self.layout
        if not (
            3 <= layout.features <= 128
            and 1 <= layout.gaussians <= 32
            and 1 <= layout.hidden <= 256
        ):
            raise InputError(
                "a layout has 3 to 128 features, 1 to 32 gaussians and 1 to 256 hidden units"
            )
        for name in ("rate", "mark_strength"):
            if not 0 <= getattr(self, name) < 1e6:
                raise InputError(f"{name} must be a number from zero up")
        if not 0 <= self.handled_share <= 1:
            raise InputError("handled_share must be from 0 to 1")
        sizes = *self.base_steps, self.initial_anchors, self.max_anchors, self.schedule.refinements
        if not all(
            size > 0 for size in (*sizes, 1 if self.voxel_size is None else self.voxel_size)
        ):
            raise InputError("step sizes, the voxel size and all counts must be above zero")
