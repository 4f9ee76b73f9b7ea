"""A 16-lane float vector for Numba kernels.

LLVM's loop vectoriser gives up on the short loops of a rasterizer, so the kernels spell out their
vectors. LLVM maps them to whatever the processor has: one AVX-512 register, two AVX2, four NEON.
The code generators below run at compile time only. Arrays are contiguous, indices are flat, and
nothing is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)

kernel: Any = njit(cache=True, error_model="numpy", nogil=True, forceinline=True)
subroutine: Any = njit(cache=True, error_model="numpy", nogil=True)
parallel_kernel: Any = njit(cache=True, error_model="numpy", nogil=True, parallel=True)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes()


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _lift(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Scalars become vectors, of float32 whatever their type."""
    if isinstance(kind, _Lanes):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _lanewise(emit: Callable[..., Any], result: Any = _lanes) -> Any:
    """An intrinsic that calls `emit(builder, *vectors)`."""

    def typer(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pairs = zip(cgutils.unpack_tuple(builder, values[0]), kinds, strict=True)
            return emit(builder, *(_lift(context, builder, *pair) for pair in pairs))

        return result(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typer)


def _llvm(builder: Any, name: str, value: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v16f32")
    return builder.call(function, [value])


def _pick(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _bits(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES)), _LONG)


def _exp2(builder: Any, x: Any) -> Any:
    """2**x for x in [-120, 120], to 3e-6. Adding 1.5 * 2**23 rounds x into the low bits."""
    magic = _VECTOR([1.5 * 2**23] * LANES)
    shifted = builder.fadd(x, magic)
    fraction = builder.fsub(x, builder.fsub(shifted, magic))
    series = _VECTOR([math.log(2) ** 5 / 120] * LANES)
    for n in range(4, -1, -1):
        term = _VECTOR([math.log(2) ** n / math.factorial(n)] * LANES)
        series = builder.fadd(builder.fmul(series, fraction, flags=_FUSE), term, flags=_FUSE)
    exponent = builder.shl(builder.bitcast(shifted, _INTS), _INTS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _VECTOR)


def _totals(builder: Any, *vectors: Any) -> Any:
    rows = [*vectors, *[_VECTOR([0.0] * LANES)] * (LANES - len(vectors))]
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [builder.fadd(*_unzip(builder, a, b)) for a, b in pairs]
    return rows[0]


def _unzip(builder: Any, a: Any, b: Any) -> list[Any]:
    return [_shuffle(builder, a, b, range(start, 2 * LANES, 2)) for start in (0, 1)]


_FUSE = ("contract",)
broadcast = _lanewise(lambda _, x: x)
if_above = _lanewise(_pick)  # if_above(a, b, x, y): x where a > b, else y
minimum = _lanewise(lambda builder, a, b: _pick(builder, b, a, a, b))  # b where a is NaN
maximum = _lanewise(lambda builder, a, b: _pick(builder, a, b, a, b))
absolute = _lanewise(lambda builder, x: _llvm(builder, "fabs", x))
sqrt = _lanewise(lambda builder, x: _llvm(builder, "sqrt", x))
floor = _lanewise(lambda builder, x: _llvm(builder, "floor", x))
exp2 = _lanewise(_exp2)
bits_above = _lanewise(_bits, types.uint64)  # bit i is set where a[i] > b[i]
totals = _lanewise(_totals)  # lane i is the sum of argument i


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))

    @overload(symbol, jit_options={"forceinline": True})
    def implement(a: Any, b: Any) -> Any:
        def operate(a: Any, b: Any) -> Any:
            return apply(a, b)

        return operate if _lanes in (a, b) else None


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


def _address(call: Any, kind: Any, skip: Any) -> Any:
    """A pointer to `kind`, at `skip` past the index in the call's second argument."""
    context, builder, signature, values = call
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.int64)
    return builder.bitcast(builder.gep(data, [builder.add(index, skip)]), kind.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(*call: Any) -> Any:
        return call[1].load(_address(call, _VECTOR, _LONG(0)), align=4)

    return _lanes(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(*call: Any) -> None:
        call[1].store(call[3][2], _address(call, _VECTOR, _LONG(0)), align=4)

    return types.none(array, index, vector), generate


def _block_rows(*call: Any) -> list[Any]:
    builder, stride = call[1], call[3][2]
    quad = ir.VectorType(_FLOAT, 4)
    return [_address(call, quad, builder.mul(stride, _LONG(row))) for row in range(4)]


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


@intrinsic
def load_block(_: Any, array: Any, index: Any, stride: Any) -> Any:
    """The 4x4 pixels whose corner is at `index`, in an image with rows of `stride`."""

    def generate(*call: Any) -> Any:
        return _join(call[1], [call[1].load(row, align=4) for row in _block_rows(*call)])

    return _lanes(array, index, types.int64), generate


@intrinsic
def store_block(_: Any, array: Any, index: Any, stride: Any, vector: Any) -> Any:
    def generate(*call: Any) -> None:
        builder, value = call[1], call[3][3]
        for n, row in enumerate(_block_rows(*call)):
            builder.store(_shuffle(builder, value, value, range(4 * n, 4 * n + 4)), row, align=4)

    return types.none(array, index, types.int64, vector), generate


def _regroup(builder: Any, vectors: list[Any], rows_to_columns: bool) -> list[Any]:
    """Transpose between 16 records of len(vectors) floats, and one vector for each field."""
    count = len(vectors)
    if count == 3:
        flat = _join(builder, [*vectors, vectors[0]])
        order = [3 * lane + field for field in range(3) for lane in range(LANES)]
        picks = order if rows_to_columns else [order.index(n) for n in range(3 * LANES)]
        return [_shuffle(builder, flat, flat, picks[n * LANES :][:LANES]) for n in range(3)]
    # Each round rotates the bits of an element's index by one.
    for _ in range(count.bit_length() - 1 if rows_to_columns else LANES.bit_length() - 1):
        pairs = [_unzip(builder, a, b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        vectors = [pair[0] for pair in pairs] + [pair[1] for pair in pairs]
    return vectors


@intrinsic(prefer_literal=True)
def load_fields(_: Any, array: Any, index: Any, count: Any) -> Any:
    """16 records of `count` floats (3, or a power of two) as a tuple of one vector a field."""
    fields = types.UniTuple(_lanes, count.literal_value)

    def generate(*call: Any) -> Any:
        places = [_address(call, _VECTOR, _LONG(n * LANES)) for n in range(fields.count)]
        vectors = _regroup(call[1], [call[1].load(place, align=4) for place in places], True)
        return call[0].make_tuple(call[1], fields, vectors)

    return fields(array, index, count), generate


@intrinsic
def store_fields(_: Any, array: Any, index: Any, fields: Any) -> Any:
    def generate(*call: Any) -> None:
        vectors = _regroup(call[1], cgutils.unpack_tuple(call[1], call[3][2]), False)
        for n, vector in enumerate(vectors):
            call[1].store(vector, _address(call, _VECTOR, _LONG(n * LANES)), align=4)

    return types.none(array, index, fields), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(*call: Any) -> None:
        place = _address(call, ir.IntType(8), _LONG(0))
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(call[1].module, kind, "llvm.prefetch.p0")
        call[1].call(function, [place, _INT(0), _INT(3), _INT(1)])

    return types.none(array, index), generate


@intrinsic
def take_ticket(_: Any, counter: Any, index: Any) -> Any:
    """Atomically add one to an int64 and return what it was: threads share out work with it."""

    def generate(*call: Any) -> Any:
        return call[1].atomic_rmw("add", _address(call, _LONG, _LONG(0)), _LONG(1), "monotonic")

    return types.int64(counter, index), generate


@kernel
def scratch(size: int) -> np.ndarray:
    """Zeros that start on a cache line. NumPy's do not, and vectors that straddle two are slow."""
    spare = np.zeros(size + LANES, np.float32)
    skip = -np.int64(spare.ctypes.data) // 4 % LANES
    return spare[skip : skip + size]


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate
