"""CPU projection of 3D Gaussians to screen splats, and its gradient, 16 Gaussians at a time.

A splat is 16 floats, one cache line:
    0-1 centre; 2-4 log2(alpha) per dx*dx, dx*dy and dy*dy; 5 log2(opacity); 6-8 colour; 9 depth;
    10 how far log2(alpha) can fall at the centre of a 4x4 block that the splat touches;
    11-14 first and last column, first and last row of such blocks; 15 unused.
A splat's gradient is 16 floats too:
    0-1 centre; 2-4 the three coefficients; 5 ln(opacity); 6-8 colour; 9 depth;
    10-11 centre again, with each pixel's part taken without its sign.
"""

import math
from typing import Any

from numba import prange
from numpy import ndarray

from compmarkgs_ns.render.simd import (
    LANES,
    floor,
    if_above,
    kernel,
    load,
    load_fields,
    maximum,
    minimum,
    parallel_kernel,
    sqrt,
    store,
    store_fields,
)

NEAR = 0.01
DILATION = 0.3
LOG2_MIN_ALPHA = math.log2(1 / 255)
_HALF_LOG2E = 0.5 / math.log(2)
Vector3 = tuple[Any, Any, Any]


@kernel
def _dot(a: Vector3, b: Vector3) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _times(a: Vector3, b: Vector3) -> Vector3:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@kernel
def _mix(a: Vector3, x: Any, b: Vector3, y: Any) -> Vector3:
    return a[0] * x + b[0] * y, a[1] * x + b[1] * y, a[2] * x + b[2] * y


@kernel
def _apply(matrix: Any, v: Vector3) -> Vector3:
    return _dot(matrix[0], v), _dot(matrix[1], v), _dot(matrix[2], v)


@kernel
def _transpose(m: Any) -> Any:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@kernel
def _lens(view: ndarray) -> Any:
    """Under the top of the view matrix, `view` holds fx, fy, cx, cy, width and height."""
    return view[3, 0], view[3, 1], view[3, 2], view[3, 3], view[4, 0], view[4, 1]


# An array of vectors comes as (N, 3), or as (3, N) where that saves the caller a transposition.
@kernel
def _read3(array: ndarray, i: int) -> Vector3:
    count = array.shape[1]
    if count == 3:
        return load_fields(array, 3 * i, 3)
    return load(array, i), load(array, count + i), load(array, 2 * count + i)


@kernel
def _read4(array: ndarray, i: int) -> Any:
    if array.shape[1] == 4:
        return load_fields(array, 4 * i, 4)
    return (*_read3(array, i), load(array, 3 * array.shape[1] + i))


@kernel
def _write(array: ndarray, i: int, fields: Any) -> None:
    if array.shape[1] == len(fields):
        store_fields(array, len(fields) * i, fields)
    else:
        for n in range(len(fields)):
            store(array, n * array.shape[1] + i, fields[n])


@kernel
def _view(means: ndarray, quats: ndarray, scales: ndarray, i: int, view: ndarray) -> Any:
    """What both passes need. `across` and `down` are the Gaussian's axes on the screen."""
    fx, fy, cx, cy, width, height = _lens(view)
    turn = (
        (view[0, 0], view[0, 1], view[0, 2]),
        (view[1, 0], view[1, 1], view[1, 2]),
        (view[2, 0], view[2, 1], view[2, 2]),
    )
    x, y, z = _apply(turn, _read3(means, i))
    z += view[2, 3]
    inverse = 1 / maximum(z, NEAR)
    u, v = (x + view[0, 3]) * inverse, (y + view[1, 3]) * inverse
    held_u = minimum(maximum(u, -(cx + 0.15 * width) / fx), (1.15 * width - cx) / fx)
    held_v = minimum(maximum(v, -(cy + 0.15 * height) / fy), (1.15 * height - cy) / fy)
    w, p, q, r = _read4(quats, i)
    shrink = 1 / sqrt(maximum(w * w + p * p + q * q + r * r, 1e-24))
    w, p, q, r = w * shrink, p * shrink, q * shrink, r * shrink
    axes = (
        (1 - 2 * (q * q + r * r), 2 * (p * q + w * r), 2 * (p * r - w * q)),
        (2 * (p * q - w * r), 1 - 2 * (p * p + r * r), 2 * (q * r + w * p)),
        (2 * (p * r + w * q), 2 * (q * r - w * p), 1 - 2 * (p * p + q * q)),
    )
    rows = (
        _mix(turn[0], fx * inverse, turn[2], -fx * inverse * held_u),
        _mix(turn[1], fy * inverse, turn[2], -fy * inverse * held_v),
    )
    size = _read3(scales, i)
    unit = _apply(axes, rows[0]), _apply(axes, rows[1])
    across, down = _times(unit[0], size), _times(unit[1], size)
    a, b, c = _dot(across, across) + DILATION, _dot(across, down), _dot(down, down) + DILATION
    det = maximum(a * c - b * b, DILATION * DILATION)
    place = z, inverse, u, v, held_u, held_v
    return turn, place, (w, p, q, r, shrink), (axes, rows, size, unit, across, down), (a, b, c, det)


@kernel
def _project_lanes(gaussians: Any, i: int, view: ndarray, splats: ndarray) -> None:
    means, quats, scales, log2_opacities, colors = gaussians
    fx, fy, cx, cy, width, height = _lens(view)
    _, (z, _, u, v, _, _), _, _, (a, b, c, det) = _view(means, quats, scales, i, view)
    x, y, log2_opacity = fx * u + cx, fy * v + cy, load(log2_opacities, i)
    reach = maximum(log2_opacity - LOG2_MIN_ALPHA, 0)
    rx, ry = sqrt(reach * a * (1 / _HALF_LOG2E)), sqrt(reach * c * (1 / _HALF_LOG2E))
    left, right = maximum(floor(x - rx + 0.5), 0), minimum(floor(x + rx - 0.5), width - 1)
    top, bottom = maximum(floor(y - ry + 0.5), 0), minimum(floor(y + ry - 0.5), height - 1)
    # One test for every reason to skip. The last term is NaN if anything was, and NaN fails it.
    margin = minimum(minimum(right - left, bottom - top) + 0.5, minimum(reach, z - NEAR))
    margin += 0 * (x + y + z + a + c + log2_opacity)
    k = -_HALF_LOG2E / det
    xx, xy, yy = k * c, -2 * k * b, k * a
    # By the triangle inequality, in the splat's own metric, from a block's centre to its corner.
    radius = sqrt(reach) + 1.5 * sqrt(maximum(xy, 0 - xy) - xx - yy)
    red, green, blue = _read3(colors, i)
    first_column = if_above(margin, 0, floor(left * 0.25), -1)
    splat = (
        x, y, xx, xy, yy, log2_opacity, red, green, blue, z, -1.001 * radius * radius,
        first_column, floor(right * 0.25), floor(top * 0.25), floor(bottom * 0.25), z,
    )  # fmt: skip
    store_fields(splats, 16 * i, splat)


@parallel_kernel
def project(gaussians: Any, view: ndarray, splats: ndarray) -> None:
    """Fill `splats`, of at least 16. One that is not drawn gets -1 as its first column."""
    count = len(splats)
    for group in prange((count + LANES - 1) // LANES):
        _project_lanes(gaussians, min(int(group) * LANES, count - LANES), view, splats)


@kernel
def unproject_lanes(gaussians: Any, i: int, view: ndarray, d_splats: ndarray, out: Any) -> None:
    """Carry the gradients of 16 splats back to the Gaussians from `i` on."""
    means, quats, scales, opacities, _ = gaussians
    d_means, d_quats, d_scales, d_opacities, d_colors, pull = out
    fx, fy, _, _, width, height = _lens(view)
    turn, place, quat, shape, (a, b, c, det) = _view(means, quats, scales, i, view)
    _, inverse, u, v, held_u, held_v = place
    axes, rows, size, unit, across, down = shape
    d = load_fields(d_splats, 0, 16)

    k = -_HALF_LOG2E / det
    d_det = (d[2] * c - 2 * d[3] * b + d[4] * a) * k / det
    d_a, d_b, d_c = k * d[4] - d_det * c, 2 * (d_det * b - k * d[3]), k * d[2] - d_det * a
    d_across, d_down = _mix(across, 2 * d_a, down, d_b), _mix(down, 2 * d_c, across, d_b)
    d_size = _mix(_times(d_across, unit[0]), 1, _times(d_down, unit[1]), 1)
    d_across, d_down = _times(d_across, size), _times(d_down, size)

    g0 = _mix(rows[0], d_across[0], rows[1], d_down[0])
    g1 = _mix(rows[0], d_across[1], rows[1], d_down[1])
    g2 = _mix(rows[0], d_across[2], rows[1], d_down[2])
    w, p, q, r, shrink = quat
    xy, xz, yz = g0[1] + g1[0], g0[2] + g2[0], g1[2] + g2[1]
    spin = g1[2] - g2[1], g2[0] - g0[2], g0[1] - g1[0]
    d_w = _dot(spin, (p, q, r))
    d_p = q * xy + r * xz + w * spin[0] - 2 * p * (g1[1] + g2[2])
    d_q = p * xy + r * yz + w * spin[1] - 2 * q * (g0[0] + g2[2])
    d_r = p * xz + q * yz + w * spin[2] - 2 * r * (g0[0] + g1[1])
    along, shrink = w * d_w + p * d_p + q * d_q + r * d_r, 2 * shrink
    d_quat = (
        (d_w - along * w) * shrink, (d_p - along * p) * shrink,
        (d_q - along * q) * shrink, (d_r - along * r) * shrink,
    )  # fmt: skip

    d_row0, d_row1 = _apply(_transpose(axes), d_across), _apply(_transpose(axes), d_down)
    d_u = fx * (
        d[0] - if_above(maximum(u - held_u, held_u - u), 0, 0, _dot(d_row0, turn[2]) * inverse)
    )
    d_v = fy * (
        d[1] - if_above(maximum(v - held_v, held_v - v), 0, 0, _dot(d_row1, turn[2]) * inverse)
    )
    d_z = d[9] - inverse * (d_u * u + d_v * v + _dot(d_row0, rows[0]) + _dot(d_row1, rows[1]))
    _write(d_means, i, _apply(_transpose(turn), (d_u * inverse, d_v * inverse, d_z)))
    _write(d_quats, i, d_quat)
    _write(d_scales, i, d_size)
    store(d_opacities, i, d[5] / maximum(load(opacities, i), 1e-6))
    _write(d_colors, i, (d[6], d[7], d[8]))
    pull_x, pull_y = d[10] * (0.5 * width), d[11] * (0.5 * height)
    store(pull, i, sqrt(pull_x * pull_x + pull_y * pull_y))
