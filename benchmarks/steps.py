"""One training step of each kind, by component. Run it on an idle machine."""

import itertools
from dataclasses import replace

import torch
from runs import Run, print_table, seconds

from compmarkgs_ns.memory import keep_freed_memory
from compmarkgs_ns.training.fitter import Fitter
from compmarkgs_ns.training.frequency import high_frequencies
from compmarkgs_ns.training.marker import Marker, MessageLoss
from compmarkgs_ns.training.run import Run as Training

STEPS = 12
COMPONENTS = {
    "Rasterizer": ("_Rasterize",),
    "Networks": ("Perceptron",),
    "Photo loss": ("Compare",),
    "Decoder and filters": ("Products", "_Blur", "_Halve"),
    "Adam": ("Optimizer.step",),
}


def kinds_of_step(run):
    """Each runs the same few steps on the finished scene, at a learning rate of zero."""
    learned = run.checkpoint()
    white, settings, marks = learned.background, learned.settings, learned.scene.marks
    photos = [replace(p, frequencies=high_frequencies(p.over(white))) for p in run.photos]
    optimizer, fitter = Training(learned, photos).optimizer, Fitter(learned, photos)
    growing, late = settings.schedule.fag_from, settings.schedule.growth[1]
    for group in optimizer.param_groups:
        group["lr"] = 0.0

    def fit(progress, message_loss=None):
        for step in range(STEPS):
            fitter.backward(step, progress, message_loss)
            optimizer.step()
            optimizer.zero_grad()

    settings.qdl = False
    yield "Plain", lambda: fit(late)
    settings.qdl = True
    yield "QDL and FAG", lambda: fit(growing)
    message_loss = MessageLoss(run.key, learned.device)
    yield "Joint: mark, QDL, FAG and HSV", lambda: fit(growing, message_loss)
    marker, optimizer = Marker(learned, run.key), torch.optim.Adam([marks], fused=True)
    settings.learning_rates.marks = 1e-9, 1e-9
    count = itertools.count()
    yield "Marking", lambda: [marker.step(optimizer, next(count), 10**6) for _ in range(STEPS)]


def shares(action):
    with torch.profiler.profile() as profile:
        action()
    events = [e for e in profile.key_averages() if "autograd::" not in e.key]
    total = sum(e.self_cpu_time_total for e in profile.key_averages())
    found = [
        sum(e.cpu_time_total for e in events if e.key.startswith(names)) / total
        for names in COMPONENTS.values()
    ]
    return [f"{share:.0%}" for share in (*found, 1 - sum(found))]


keep_freed_memory()
rows = []
for name in ("lego", "bonsai"):
    plain = None
    for label, action in kinds_of_step(Run(name)):
        took = 1e3 * seconds(action, 9) / STEPS
        plain = plain or took
        rows.append([name, label, round(took), took / plain, *shares(action)])
print_table(["Scene", "Step", "ms", "Times plain", *COMPONENTS, "The rest"], rows)
