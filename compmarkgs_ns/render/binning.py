"""Which splats each 32x32 tile of the image draws, and in what order."""

import numpy as np
from numba import prange
from numpy import ndarray

from compmarkgs_ns.errors import InputError
from compmarkgs_ns.render.simd import kernel, parallel_kernel

TILE, MAX_ENTRIES = 32, 150_000_000


@kernel
def tile_range(splats: ndarray, i: int) -> tuple[int, int, int, int]:
    """Half-open columns and rows of tiles; empty for a splat that is not drawn."""
    if splats[i, 11] < 0:
        return 0, 0, 0, 0
    left, right, top, bottom = splats[i, 11], splats[i, 12], splats[i, 13], splats[i, 14]
    return int(left) >> 3, (int(right) >> 3) + 1, int(top) >> 3, (int(bottom) >> 3) + 1


@parallel_kernel
def count_tiles(splats: ndarray, columns: int, counts: ndarray, slots: ndarray) -> None:
    """Count splats per (share of the splats, tile), and tiles per splat into slots[1:]."""
    shares, total = len(counts), len(splats)
    for share in prange(shares):
        for i in range(total * int(share) // shares, total * (int(share) + 1) // shares):
            left, right, top, bottom = tile_range(splats, i)
            slots[i + 1] = (right - left) * (bottom - top)
            for row in range(top, bottom):
                for column in range(left, right):
                    counts[share, row * columns + column] += 1


@parallel_kernel
def fill_tiles(splats: ndarray, columns: int, cursors: ndarray, entries: ndarray) -> None:
    """An entry is depth's bits, which order as positive floats do, above the splat's index."""
    shares, total, bits = len(cursors), len(splats), splats.view(np.int32)
    for share in prange(shares):
        for i in range(total * int(share) // shares, total * (int(share) + 1) // shares):
            left, right, top, bottom = tile_range(splats, i)
            for row in range(top, bottom):
                for tile in range(row * columns + left, row * columns + right):
                    entries[cursors[share, tile]] = np.int64(bits[i, 9]) << 32 | i
                    cursors[share, tile] += 1


@kernel
def sort_entries(entries: ndarray, spare: ndarray) -> None:
    """A stable radix sort by depth, in three passes over the bits in which the depths differ."""
    count = np.uint64(len(entries))
    low, high = np.int64(1) << 62, np.int64(0)
    for n in range(count):
        spare[n] = entries[n]
        low, high = min(low, entries[n]), max(high, entries[n])
    low, width = low >> 32 << 32, 1
    while (high - low) >> 32 >> 3 * width:
        width += 1
    starts = np.zeros((3, 1 << width), np.uint32)
    mask = (1 << width) - 1
    for n in range(count):
        for digit in range(3):
            starts[digit, np.uint64((spare[n] - low) >> 32 + digit * width & mask)] += 1
    source, target = spare, entries
    for digit in range(3):
        total, start = 0, starts[digit]
        for bucket in range(1 << width):
            start[bucket], total = total, total + start[bucket]
        for n in range(count):
            place = np.uint64((source[n] - low) >> 32 + digit * width & mask)
            target[start[place]] = source[n]
            start[place] += 1
        source, target = target, source


def bin_splats(splats: ndarray, columns: int, rows: int, threads: int) -> tuple[ndarray, ...]:
    """Each tile's unsorted entries, where they start, and each splat's first gradient slot."""
    counts = np.zeros((threads, rows * columns), np.int64)
    slots = np.zeros(len(splats) + 1, np.int64)
    count_tiles(splats, columns, counts, slots)
    ends = counts.T.cumsum().reshape(-1, threads)
    if ends[-1, -1] > MAX_ENTRIES:
        raise InputError("the scene has too many huge Gaussians to draw at this size")
    entries = np.empty(ends[-1, -1], np.int64)
    fill_tiles(splats, columns, np.ascontiguousarray(ends.T - counts), entries)
    return entries, np.append(0, ends[:, -1]), slots.cumsum(out=slots)
