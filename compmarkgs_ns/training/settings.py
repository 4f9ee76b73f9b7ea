"""Every setting of the method. The defaults are the `compmarkgs` preset's."""

from dataclasses import dataclass, field

from compmarkgs_ns.codec.context import ContextKind
from compmarkgs_ns.scene.heads import Layout

Span = tuple[float, float]


@dataclass
class Schedule:
    """When things happen, as fractions of the run."""

    coarse_until: float = 0.3
    """Train at half the resolution until here."""
    growth: Span = (0.02, 0.45)
    """Add anchors in this span."""
    fag_from: float = 0.3
    """Frequency-aware growth takes over from here."""
    noise_from: float = 0.15
    """Add quantization noise from here."""
    rate_from: float = 0.2
    """Charge for bits from here, and let the QDL choose each anchor's step."""
    round_from: float = 0.95
    """Round as export does, in place of noise, from here."""
    mark_from: float = 0.8
    """Embed the mark from here."""
    refinements: int = 100
    """How many times in a whole run anchors are grown or pruned."""


@dataclass
class LearningRates:
    """Each falls exponentially from its first value to its second."""

    features: Span = (0.015, 0.003)
    marks: Span = (0.02, 0.002)
    offsets: Span = (0.03, 0.001)
    scalings: Span = (0.012, 0.002)
    opacity: Span = (0.003, 0.00005)
    covariance: Span = (0.005, 0.0001)
    colour: Span = (0.008, 0.0001)
    qdl: Span = (0.002, 0.0002)
    steps: Span = (0.01, 0.001)
    """Of the base quantization steps. Zero keeps them fixed."""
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
    context_model: ContextKind = "contextgs"
    """What the entropy coder predicts from."""
    layout: Layout = field(default_factory=Layout)
    initial_anchors: int = 20_000
    """About how many anchors to start with."""
    max_anchors: int = 150_000
    """Growth stops here."""
    voxel_size: float | None = None
    """The anchors' grid, in scene units. By default, about one pixel at the subject."""
    growth_threshold: float = 0.0006
    """The mean screen-space gradient above which a Gaussian may seed an anchor."""
    fag_threshold: float = 0.0003
    """The same, under frequency-aware growth."""
    fag_band: Span = (0.02, 2.0)
    """A pixel has high error if it is this far above the median."""
    base_steps: tuple[float, float, float] = (0.15, 0.3, 0.1)
    """Quantization steps for log size, features and offsets."""
    ssim_weight: float = 0.2
    hsv_weight: float = 0.6
    frequency_weight: float = 0.1
    schedule: Schedule = field(default_factory=Schedule)
    learning_rates: LearningRates = field(default_factory=LearningRates)
