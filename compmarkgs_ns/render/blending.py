"""CPU alpha blending and its gradient.

A tile is 8x8 blocks, a block is 4x4 pixels in one vector, and a set of blocks is a 64-bit mask.
Each (splat, tile) pair has its own gradient slot, so results do not depend on the thread count.
"""

import math
from typing import Any

import numpy as np
from numba import prange
from numba import uint64 as u64
from numpy import ndarray

from compmarkgs_ns.render.binning import TILE, sort_entries, tile_range
from compmarkgs_ns.render.projection import LOG2_MIN_ALPHA, unproject_lanes
from compmarkgs_ns.render.simd import (
    LANES,
    absolute,
    bits_above,
    broadcast,
    exp2,
    if_above,
    kernel,
    load,
    load_block,
    lowest_bit,
    minimum,
    parallel_kernel,
    prefetch,
    scratch,
    store,
    store_block,
    take_ticket,
    totals,
)

MAX_ALPHA, MIN_TRANSMITTANCE = 0.999, 1e-4
PLANES = 5  # red, green, blue, depth, alpha
_BLOCK, _LANE = np.divmod(np.arange(64 * LANES), LANES)
_PIXEL_X = (_BLOCK % 8 * 4 + _LANE % 4 + 0.5).astype("f4")
_PIXEL_Y = (_BLOCK // 8 * 4 + _LANE // 4 + 0.5).astype("f4")
_BLOCK_X, _BLOCK_Y = _PIXEL_X[::LANES] + 1.5, _PIXEL_Y[::LANES] + 1.5
_INDEX, _AHEAD, _LN2 = 0xFFFFFFFF, 6, math.log(2)


@kernel
def _shape(splats: ndarray, i: int, column: int, row: int) -> Any:
    x, y = splats[i, 0] - np.float32(column * TILE), splats[i, 1] - np.float32(row * TILE)
    return x, y, splats[i, 2], splats[i, 3], splats[i, 4], splats[i, 5]


@kernel
def _reached(splats: ndarray, i: int, shape: Any, column: int, row: int, alive: Any) -> Any:
    """The live blocks of the tile that the splat may touch."""
    left, right = max(int(splats[i, 11]) - 8 * column, 0), min(int(splats[i, 12]) - 8 * column, 7)
    top, bottom = max(int(splats[i, 13]) - 8 * row, 0), min(int(splats[i, 14]) - 8 * row, 7)
    every_row = u64(0x0101010101010101) >> u64(8 * (7 - bottom + top)) << u64(8 * top)
    box = u64((2 << right) - (1 << left)) * every_row & alive
    x, y, xx, xy, yy, _ = shape
    near = u64(0)
    for first in range(0, 64, LANES):
        dx, dy = load(_BLOCK_X, first) - x, load(_BLOCK_Y, first) - y
        near |= bits_above(dx * (xx * dx + xy * dy) + yy * dy * dy, splats[i, 10]) << u64(first)
    return box & near


@kernel
def _step(shape: Any, block: int, before: Any) -> Any:
    """One splat over one block. A pixel that has stopped keeps its transmittance, negated."""
    x, y, xx, xy, yy, log2_opacity = shape
    dx, dy = load(_PIXEL_X, block * LANES) - x, load(_PIXEL_Y, block * LANES) - y
    power = dx * (xx * dx + xy * dy) + (yy * dy * dy + log2_opacity)
    alpha = if_above(power, LOG2_MIN_ALPHA, minimum(exp2(power), MAX_ALPHA), 0)
    weight = alpha * before
    after = before - weight
    kept = if_above(after, MIN_TRANSMITTANCE, after, 0 - absolute(before))
    return dx, dy, alpha, weight, if_above(after, MIN_TRANSMITTANCE, weight, 0), kept


@kernel
def _blend_tile(
    splats: ndarray, entries: ndarray, column: int, row: int, state: ndarray, touched: ndarray
) -> None:
    alive, count = ~u64(0), len(entries)
    for n in range(count):
        prefetch(splats, 16 * (entries[min(n + _AHEAD, count - 1)] & _INDEX))
        i = u64(entries[n] & _INDEX)
        shape = _shape(splats, i, column, row)
        blocks, hit = _reached(splats, i, shape, column, row, alive), u64(0)
        colour = splats[i, 6], splats[i, 7], splats[i, 8], splats[i, 9]
        while blocks:
            block = lowest_bit(blocks)
            bit, at = u64(1) << u64(block), block * PLANES * LANES
            blocks ^= bit
            _, _, _, offered, weight, after = _step(shape, block, load(state, at + 4 * LANES))
            store(state, at + 4 * LANES, after)
            for plane in range(4):
                place = at + plane * LANES
                store(state, place, load(state, place) + weight * colour[plane])
            hit |= bit if bits_above(offered, 0) else u64(0)
            alive ^= u64(0) if bits_above(after, 0) else bit
        touched[n] = hit
        if not alive:
            touched[n + 1 :] = 0
            return


@kernel
def _corner(image: ndarray, column: int, row: int, block: int) -> int:
    return (row * TILE + (block >> 3) * 4) * image.shape[2] + column * TILE + (block & 7) * 4


@kernel
def _draw_tiles(
    splats: ndarray, bins: Any, background: ndarray, image: ndarray, ticket: ndarray
) -> None:
    entries, starts, _, touched = bins
    area, stride = image[0].size, image.shape[2]
    state, spare = scratch(64 * PLANES * LANES), np.empty(np.diff(starts).max(), np.int64)
    for _ in range(len(starts)):
        tile = take_ticket(ticket, 0)
        if tile >= len(starts) - 1:
            break
        row, column = divmod(tile, stride // TILE)
        for n in range(64 * PLANES):
            store(state, n * LANES, broadcast(n % PLANES == 4))
        own = slice(starts[tile], starts[tile + 1])
        if own.stop > own.start:
            sort_entries(entries[own], spare)
            _blend_tile(splats, entries[own], column, row, state, touched[own])
        for block in range(64):
            at, corner = block * PLANES * LANES, _corner(image, column, row, block)
            through = absolute(load(state, at + 4 * LANES))
            for plane in range(4):
                value = load(state, at + plane * LANES) + through * background[plane]
                store_block(image, plane * area + corner, stride, value)
            store_block(image, 4 * area + corner, stride, 1 - through)


@parallel_kernel
def blend(splats: ndarray, bins: Any, background: ndarray, image: ndarray, tickets: Any) -> None:
    """Sort each tile's entries, draw `image` (padded to whole tiles), and note touched blocks."""
    for _ in prange(tickets[1]):
        _draw_tiles(splats, bins, background, image, tickets)


@kernel
def _unblend_splat(splats: ndarray, i: int, shape: Any, blocks: Any, state: ndarray) -> Any:
    """Replay one splat. `behind` is the upstream gradient times all that is still to be drawn."""
    _, _, xx, xy, yy, _ = shape
    red, green, blue, depth = splats[i, 6], splats[i, 7], splats[i, 8], splats[i, 9]
    d_x = d_y = d_xx = d_xy = d_yy = d_opacity = pull_x = pull_y = broadcast(0)
    d_red = d_green = d_blue = d_depth = broadcast(0)
    while blocks:
        block = lowest_bit(blocks)
        blocks &= blocks - u64(1)
        at = block * 6 * LANES
        dx, dy, alpha, _, weight, after = _step(shape, block, load(state, at + 4 * LANES))
        u0, u1 = load(state, at), load(state, at + LANES)
        u2, u3 = load(state, at + 2 * LANES), load(state, at + 3 * LANES)
        own = weight * (red * u0 + green * u1 + blue * u2 + depth * u3)
        behind = load(state, at + 5 * LANES) - own
        store(state, at + 4 * LANES, after)
        store(state, at + 5 * LANES, behind)
        q = if_above(
            MAX_ALPHA, alpha, if_above(after, 0, own - behind * (alpha / (1 - alpha)), 0), 0
        )
        d_red, d_green = d_red + weight * u0, d_green + weight * u1
        d_blue, d_depth, d_opacity = d_blue + weight * u2, d_depth + weight * u3, d_opacity + q
        qx, qy = q * dx, q * dy
        d_xx, d_xy, d_yy = d_xx + qx * dx, d_xy + qx * dy, d_yy + qy * dy
        move_x, move_y = (xx + xx) * qx + xy * qy, (yy + yy) * qy + xy * qx
        d_x, d_y = d_x - move_x, d_y - move_y
        pull_x, pull_y = pull_x + absolute(move_x), pull_y + absolute(move_y)
    sums = totals(
        d_x, d_y, d_xx, d_xy, d_yy, d_opacity, d_red, d_green, d_blue, d_depth, pull_x, pull_y
    )
    return sums * load(_TO_BASE_E, 0)


_TO_BASE_E = np.array([_LN2] * 5 + [1] * 5 + [_LN2] * 6, "f4")


@kernel
def _undraw_tiles(
    splats: ndarray, bins: Any, images: Any, parts: ndarray, filled: ndarray, ticket: ndarray
) -> None:
    entries, starts, slots, touched = bins
    image, d_image = images
    area, stride = image[0].size, image.shape[2]
    state = scratch(64 * 6 * LANES)
    for _ in range(len(starts)):
        tile = take_ticket(ticket, 0)
        if tile >= len(starts) - 1:
            break
        row, column = divmod(tile, stride // TILE)
        end = starts[tile + 1]
        for block in range(64 if end > starts[tile] else 0):
            at, corner = block * 6 * LANES, _corner(image, column, row, block)
            behind = broadcast(0)
            for plane in range(len(d_image)):
                upstream = load_block(d_image, plane * area + corner, stride)
                # Alpha is 1 less the final transmittance, and only that part lies behind.
                behind += upstream * (
                    load_block(image, plane * area + corner, stride) - (plane == 4)
                )
                store(state, at + plane * LANES, upstream)
            store(state, at + 4 * LANES, broadcast(1))
            store(state, at + 5 * LANES, behind)
        for n in range(starts[tile], end):
            soon = entries[min(n + _AHEAD, end - 1)] & _INDEX
            prefetch(splats, 16 * soon)
            prefetch(slots, soon)
            if touched[n]:
                i = u64(entries[n] & _INDEX)
                left, right, top, _ = tile_range(splats, i)
                slot = slots[i] + (row - top) * (right - left) + column - left
                shape = _shape(splats, i, column, row)
                store(parts, slot * LANES, _unblend_splat(splats, i, shape, touched[n], state))
                filled[slot] = True


@parallel_kernel
def unblend(
    splats: ndarray, bins: Any, images: Any, parts: ndarray, filled: ndarray, tickets: Any
) -> None:
    """Write each (splat, tile) pair's gradient into `parts`, from the image and its gradient."""
    for _ in prange(tickets[1]):
        _undraw_tiles(splats, bins, images, parts, filled, tickets)


@kernel
def _gather_share(
    gaussians: Any, view: ndarray, found: Any, out: Any, first: int, last: int
) -> None:
    slots, parts, filled = found
    count, d_splats = len(slots) - 1, scratch(16 * LANES)
    for group in range(first, last):
        i = min(group * LANES, count - LANES)
        for lane in range(LANES):
            total = broadcast(0)
            for slot in range(slots[i + lane], slots[i + lane + 1]):
                total += if_above(filled[slot], 0, load(parts, slot * LANES), 0)
            store(d_splats, lane * LANES, total)
        unproject_lanes(gaussians, i, view, d_splats, out)


@parallel_kernel
def gather(gaussians: Any, view: ndarray, found: Any, out: Any, threads: int) -> None:
    """Sum each splat's parts and carry them back through the projection."""
    groups = (len(found[0]) + LANES - 2) // LANES
    for share in prange(threads):
        first, last = groups * int(share) // threads, groups * (int(share) + 1) // threads
        _gather_share(gaussians, view, found, out, first, last)
