"""Eight float32 values as one numba type, so that kernels read like scalar code and run as vector code.

Image rows are short and sampling reads from scattered addresses. The compiler's own vectoriser gives up on both.
LLVM maps these vectors to whatever the processor has. Everything here can be called from kernels only.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Callable[..., Any] = extending.intrinsic  # numba's own annotation miscounts the arguments
WIDTH = 8
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_I32, WIDTH)
_RAMP = ir.Constant(_INTEGERS, list(range(WIDTH)))
_ZERO = ir.Constant(_FLOATS, None)


class Lanes(types.Type):
    def __init__(self, vector: ir.VectorType) -> None:
        self.element = str(vector.element)
        super().__init__(name=f"Lanes({self.element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _FLOATS if kind.element == "float" else _INTEGERS)


floats, integers = Lanes(_FLOATS), Lanes(_INTEGERS)


def _repeat(builder: Any, scalar: Any) -> Any:
    vector = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
    return builder.shuffle_vector(builder.insert_element(vector, scalar, _I32(0)), vector, ir.Constant(_INTEGERS, None))


def _as_floats(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == floats else _repeat(builder, context.cast(builder, value, kind, types.float32))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for a function of lanes. A scalar argument stands for eight equal lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_as_floats(context, builder, *pair) for pair in zip(args, signature.args, strict=True)))

    return generate


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: floats if floats in (a, b) else None)
    for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *pair)(_lanewise(emit))


_define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return floats(value), _lanewise(lambda builder, a: a)


@intrinsic
def ramp(_: Any, first: Any) -> Any:
    """first, first + 1, ..., first + 7."""
    return floats(first), _lanewise(lambda builder, a: builder.fadd(a, builder.sitofp(_RAMP, _FLOATS)))


@intrinsic
def floor(_: Any, value: Any) -> Any:
    return floats(value), _lanewise(lambda builder, a: _call(builder, "llvm.floor.v8f32", _FLOATS, a))


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return floats(value), _lanewise(lambda builder, a: _call(builder, "llvm.sqrt.v8f32", _FLOATS, a))


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """The larger value; `second` if either is NaN."""
    return floats(first, second), _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    """The smaller value; `second` if either is NaN."""
    return floats(first, second), _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def if_between(_: Any, value: Any, low: Any, position: Any, high: Any) -> Any:
    """`value` where low < position < high, and zero elsewhere."""

    def emit(builder: Any, value: Any, low: Any, position: Any, high: Any) -> Any:
        inside = builder.and_(builder.fcmp_ordered("<", low, position), builder.fcmp_ordered("<", position, high))
        return builder.select(inside, value, _ZERO)

    return floats(value, low, position, high), _lanewise(emit)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, a: Any) -> Any:
        return _call(builder, "llvm.vector.reduce.fadd.v8f32", ir.FloatType(), ir.FloatType()(0), a)

    return types.float32(value), _lanewise(emit)


@intrinsic
def add_partner(_: Any, value: Any, distance: Any) -> Any:
    """Each lane plus the one whose number differs from its own in the bit `distance`, a literal 1, 2 or 4."""
    if not isinstance(distance, types.IntegerLiteral):
        return None
    partners = ir.Constant(_INTEGERS, [lane ^ distance.literal_value for lane in range(WIDTH)])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.shuffle_vector(args[0], args[0], partners))

    return floats(value, distance), generate


@intrinsic
def lane(_: Any, value: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], args[1])

    return types.float32(value, number), generate


def _locate(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """For the arguments (array, index): the address, whether all eight lanes lie in the row, and which do."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    parts = zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1], strict=True)
    index = [context.cast(builder, value, part, types.intp) for value, part in parts]
    address = cgutils.get_item_pointer(context, builder, kind, array, index)
    column, length = index[-1], cgutils.unpack_tuple(builder, array.shape)[-1]
    fits = builder.icmp_signed("<=", builder.add(column, _I64(WIDTH)), length)
    whole = builder.and_(builder.icmp_signed(">=", column, _I64(0)), fits)
    columns = builder.add(_repeat(builder, builder.trunc(column, _I32)), _RAMP)
    mask = builder.icmp_unsigned("<", columns, _repeat(builder, builder.trunc(length, _I32)))
    return builder.bitcast(address, _FLOATS.as_pointer()), whole, mask


@intrinsic
def load(_: Any, array: Any, index: Any, outside: Any) -> Any:
    """Eight values along the last axis from `index`. Lanes beyond either end of the row take `outside`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, _, mask = _locate(context, builder, signature, args)
        fill = _as_floats(context, builder, args[2], outside)
        return _call(builder, "llvm.masked.load.v8f32.p0", _FLOATS, address, _I32(4), mask, fill)

    return floats(array, index, outside), generate


@intrinsic
def load_whole(_: Any, array: Any, index: Any) -> Any:
    """As `load`, where the caller knows that all eight values lie in the array. It may hold int32 too."""
    kind, vector = (floats, _FLOATS) if array.dtype == types.float32 else (integers, _INTEGERS)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.load(_locate(context, builder, signature, args)[0], align=4), vector)

    return kind(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight values along the last axis from `index`, dropping those beyond the row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, mask = _locate(context, builder, signature, args)
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:  # masked stores are slow on AMD processors
                builder.store(args[2], address, align=4)
            with masked:
                _call(builder, "llvm.masked.store.v8f32.p0", ir.VoidType(), args[2], address, _I32(4), mask)
        return context.get_dummy_value()

    return types.none(array, index, value), generate


@intrinsic
def store_whole(_: Any, array: Any, index: Any, value: Any) -> Any:
    """As `store`, where the caller knows that all eight values lie in the array. They may be integers too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(builder.bitcast(args[2], _FLOATS), _locate(context, builder, signature, args)[0], align=4)
        return context.get_dummy_value()

    return types.none(array, index, value), generate


@intrinsic
def flat_index(_: Any, z: Any, y: Any, x: Any, height: Any, width: Any) -> Any:
    """(z * height + y) * width + x in integers, which stay exact where float32 would not."""

    def emit(builder: Any, *values: Any) -> Any:
        z, y, x, height, width = (builder.fptosi(value, _INTEGERS) for value in values)
        return builder.add(builder.mul(builder.add(builder.mul(z, height), y), width), x)

    return integers(z, y, x, height, width), _lanewise(emit)


@intrinsic
def gather_pairs(_: Any, array: Any, offset: Any, index: Any) -> Any:
    """array.flat[offset + index] and the values that follow them. One 64-bit load fetches both."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        origin = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        halves = []
        for group in ((0, 1, 4, 5), (2, 3, 6, 7)):  # this order makes each final shuffle one instruction
            half = ir.Constant(ir.VectorType(ir.DoubleType(), 4), None)
            for slot, lane in enumerate(group):
                address = builder.gep(origin, [builder.zext(builder.extract_element(args[2], _I32(lane)), _I64)])
                pair = builder.load(builder.bitcast(address, ir.DoubleType().as_pointer()), align=4)
                half = builder.insert_element(half, pair, _I32(slot))
            halves.append(builder.bitcast(half, _FLOATS))
        orders = ([lane + odd for lane in (0, 2, 8, 10, 4, 6, 12, 14)] for odd in (0, 1))
        both = [builder.shuffle_vector(*halves, ir.Constant(_INTEGERS, order)) for order in orders]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(floats, 2)(array, offset, index), generate


@intrinsic
def gather_fours(_: Any, array: Any, offset: Any, index: Any) -> Any:
    """As `gather_pairs`, for four values in a row."""
    four = ir.VectorType(ir.FloatType(), 4)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        origin = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])

        def fetched(lane: int) -> Any:
            address = builder.gep(origin, [builder.zext(builder.extract_element(args[2], _I32(lane)), _I64)])
            return builder.load(builder.bitcast(address, four.as_pointer()), align=4)

        def shuffled(first: Any, second: Any, order: tuple[int, ...]) -> Any:
            return builder.shuffle_vector(first, second, ir.Constant(_INTEGERS, list(order)))

        # Each half of a vector is one row of a 4×4 matrix, which two rounds of shuffles transpose.
        rows = [builder.shuffle_vector(fetched(lane), fetched(lane + 4), _RAMP) for lane in range(4)]
        columns = []
        for interleaving in ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)):
            upper, lower = shuffled(rows[0], rows[1], interleaving), shuffled(rows[2], rows[3], interleaving)
            for pairing in ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)):
                columns.append(shuffled(upper, lower, pairing))
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(floats, 4)(array, offset, index), generate
