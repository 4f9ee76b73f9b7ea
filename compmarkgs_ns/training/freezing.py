"""From a trained scene to the integers of a file."""

import copy

import torch
from torch import Tensor

from compmarkgs_ns.codec import ordering
from compmarkgs_ns.codec.coded import MAX_SYMBOL, CodedScene
from compmarkgs_ns.codec.container import Description
from compmarkgs_ns.codec.context import ContextKind, ContextModel
from compmarkgs_ns.codec.weights import round_weights
from compmarkgs_ns.errors import InputError
from compmarkgs_ns.render.stored import short_floats, store_views
from compmarkgs_ns.training.rate import Neighbours
from compmarkgs_ns.training.state import LearnedScene

STORED_VIEWS, REFIT_BATCH = 12, 2048


def refit(
    context: ContextModel, table: Tensor, cells: Tensor, steps: int, learning_rate: float
) -> None:
    """Train the context model on the very symbols that it is about to code."""
    neighbours, generator = Neighbours(cells, table), torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam(context.requires_grad_().parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(steps, 1))
    for _ in range(steps):
        index = torch.randperm(table.shape[1], generator=generator)[:REFIT_BATCH].to(table.device)
        with torch.enable_grad():
            neighbours.bits(context, neighbours.rows[index].T, index).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


@torch.no_grad()
def freeze(
    learned: LearnedScene,
    *,
    coarsen: float = 1.0,
    kind: ContextKind | None = None,
    effort: float = 1.0,
) -> CodedScene:
    """Round the scene, with steps `coarsen` times those it trained with.

    `effort` scales the time spent on the context model, which affects only the size.
    """
    scene, layout = learned.scene, learned.scene.layout
    for name, values in learned.named_parameters():
        if not values.isfinite().all():
            raise InputError(f"the model holds NaN or infinity in {name}: training diverged")
    steps = learned.quantizer.steps * coarsen
    symbols = learned.quantizer(scene, None, steps, rounding="round")
    if not layout.view_dependent_shape:  # a Gaussian that never shows needs no offset
        anchors = symbols.anchors(scene.positions, scene.voxel, steps)
        shown = scene.heads.shapes(anchors.features, anchors.positions)[0] > 1 / 255
        symbols.geometry.masks.mul_(shown)
    kept = symbols.geometry.masks.amax(0).nonzero()[:, 0]
    kept = kept[ordering.morton_order(scene.cells[:, kept])]
    table, corner = symbols.table()[:, kept], ordering.corner(scene.cells[:, kept])
    if (table.abs() >= MAX_SYMBOL).any():
        raise InputError("the model holds values too large to store: training diverged")

    cells, heads = scene.cells[:, kept] - corner, copy.deepcopy(scene.heads).cpu()
    fresh = kind not in (None, learned.context.kind)
    context = (
        ContextModel(layout, kind).to(learned.device)
        if kind and fresh
        else copy.deepcopy(learned.context)
    )
    if len(kept):
        refit(
            context, table, cells, int(effort * (2000 if fresh else 300)), 0.02 if fresh else 0.004
        )
    round_weights(heads, context.cpu())
    x, y, z = short_floats(scene.origin + corner * scene.voxel)
    red, green, blue = short_floats(learned.background)
    description = Description(
        **vars(layout),
        context=context.kind,
        origin=(x, y, z),
        voxel=short_floats(scene.voxel)[0],
        steps=short_floats(steps),
        background=(red, green, blue),
        sizing=learned.progress.sizing,
        views=store_views(learned.viewpoints.spread(STORED_VIEWS)),
    )
    return CodedScene(
        description, heads, context, cells.long().cpu().numpy(), table.int().cpu().numpy()
    )
