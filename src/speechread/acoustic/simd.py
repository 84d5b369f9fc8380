"""A numba type of 16 float32 lanes in vector registers, with which 16 frames are scored at once.

Numba vectorizes only long loops, and neither exp nor log. LLVM maps these vectors to any processor. Gaussians are
scored 5.6 times as fast as by plain numba with AVX2, and 7 times with AVX-512 (benchmarks/run.sh plumbing).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from speechread.kernels import intrinsic

SIMD_WIDTH = 16

_FLOATS = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), SIMD_WIDTH)
_MANTISSA_BITS = _INTEGERS([23] * SIMD_WIDTH)


class _VectorType(types.Type):
    pass


_vector = _VectorType("Lanes")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS))


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros [*shape, SIMD_WIDTH], aligned so that no vector straddles two cache lines."""
    size = math.prod(shape) * SIMD_WIDTH
    buffer = np.zeros(size + SIMD_WIDTH, np.float32)
    offset = -buffer.ctypes.data // buffer.itemsize % SIMD_WIDTH
    return buffer[offset : offset + size].reshape(*shape, SIMD_WIDTH)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


def _emit_call(builder: Any, name: str, *arguments: Any) -> Any:
    function_type = ir.FunctionType(_FLOATS, [_FLOATS] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{SIMD_WIDTH}f32")
    return builder.call(function, arguments)


def _make_constant(value: float) -> Any:
    return _FLOATS([value] * SIMD_WIDTH)


def _emit_polynomial(builder: Any, variable: Any, coefficients: list[float]) -> Any:
    total = _make_constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _emit_call(builder, "fmuladd", total, variable, _make_constant(coefficient))
    return total


def _make_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load a vector from the flat `index` of a contiguous float32 `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return _vector(array, types.intp), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Store the vector `values` at the flat `index` of a contiguous float32 `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _vector), generate_code


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    def emit_shuffle(builder: Any, value: Any) -> Any:
        vector = builder.insert_element(_FLOATS(None), value, ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, _INTEGERS(None))

    return _vector(types.float32), _make_codegen(emit_shuffle)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    codegen = _make_codegen(lambda builder, *operands: _emit_call(builder, "fmuladd", *operands))
    return _vector(_vector, _vector, _vector), codegen


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return _vector(_vector, _vector), _make_codegen(ir.IRBuilder.fadd)


@intrinsic
def subtract(_: Any, left: Any, right: Any) -> Any:
    return _vector(_vector, _vector), _make_codegen(ir.IRBuilder.fsub)


@intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _vector(_vector, _vector), _make_codegen(lambda builder, *operands: _emit_call(builder, "minnum", *operands))


@intrinsic
def exp(_: Any, values: Any) -> Any:
    """Return exp(max(`values`, -60)) to float32 precision, for `values` <= 0."""

    def emit_exp(builder: Any, values: Any) -> Any:
        clamped = _emit_call(builder, "maxnum", values, _make_constant(-60))
        scaled = _emit_call(builder, "fmuladd", clamped, _make_constant(1 / math.log(2)), _make_constant(-0.5))
        exponent = builder.fptosi(scaled, _INTEGERS)
        rounded = builder.sitofp(exponent, _FLOATS)
        remainder = _emit_call(builder, "fmuladd", rounded, _make_constant(-math.log(2)), clamped)
        series = _emit_polynomial(builder, remainder, [1 / math.factorial(order) for order in range(7)])
        bits = builder.add(builder.bitcast(series, _INTEGERS), builder.shl(exponent, _MANTISSA_BITS))
        return builder.bitcast(bits, _FLOATS)

    return _vector(_vector), _make_codegen(emit_exp)


@intrinsic
def log(_: Any, values: Any) -> Any:
    """Return log(`values`) to float32 precision, for `values` >= 1. A mantissa m gives 2 artanh((m - 1) / (m + 1))."""

    def emit_log(builder: Any, values: Any) -> Any:
        ones = _make_constant(1)
        bits = builder.bitcast(values, _INTEGERS)
        exponent = builder.ashr(builder.sub(bits, builder.bitcast(ones, _INTEGERS)), _MANTISSA_BITS)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _MANTISSA_BITS)), _FLOATS)
        ratio = builder.fdiv(builder.fsub(mantissa, ones), builder.fadd(mantissa, ones))
        coefficients = [2 / order for order in range(1, 15, 2)]
        series = builder.fmul(ratio, _emit_polynomial(builder, builder.fmul(ratio, ratio), coefficients))
        return _emit_call(builder, "fmuladd", builder.sitofp(exponent, _FLOATS), _make_constant(math.log(2)), series)

    return _vector(_vector), _make_codegen(emit_log)
