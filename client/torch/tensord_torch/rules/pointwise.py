"""Ops on each element, with PyTorch's promotion. Narrow floats are computed in f32."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from tensord_torch._hlo import (
    Array,
    apply,
    as_array,
    common_shape,
    custom_call,
    emit,
    exp,
    iota,
    is_integral,
    log,
    make_complex,
    maximum,
    minimum,
    sqrt,
    where,
    wide_type,
)
from tensord_torch._library import own_ops
from tensord_torch._planning import Function, current, result_type, rule

_NUMBERS = ("self", "other", "alpha", "value", "min", "max", "weight")


def _is_real(*metas: Any) -> bool:
    return not any(isinstance(each, torch.Tensor) and each.is_complex() for each in metas)


def _common_type() -> torch.dtype:
    return torch.result_type(*current().metas[:2])


def pointwise(
    names: str, compute_in: Callable[[], torch.dtype] | None = None, **options: Any
) -> Callable[[Function], Function]:
    """Its tensors and varying numbers arrive in one type, by default the result's."""

    def register(function: Function) -> Function:
        def converting(*arguments: Any) -> Any:
            dtype = compute_in() if compute_in else wide_type(result_type())
            return function(*(x.to(dtype) if isinstance(x, Array) else x for x in arguments))

        rule(*names.split(), **{"numbers": _NUMBERS, **options})(converting)
        return function

    return register


def _opcode(name: str) -> Function:
    return lambda *operands: apply(name, *operands)


def _special(name: str) -> Function:
    def call(*operands: Array) -> Array:
        shape = common_shape(*(each.shape for each in operands))
        spread = [each.spread(shape) for each in operands]
        return custom_call(f"chlo.{name}", spread, [(operands[0].dtype, shape)])[0]

    return call


def _zeta(x: Array, q: Array) -> Array:
    is_pole = (x >= 1) & (q <= 0) & q.eq(apply("floor", q))
    return where(is_pole, math.inf, _special("zeta")(x, q))


def _rounding(function: Function) -> Function:
    return lambda x: x if is_integral(x.dtype) else function(x)


def _bits(x: Array) -> Array:
    return emit("bitcast-convert", [x], getattr(torch, f"int{8 * x.dtype.itemsize}"), x.shape)


def _copy_sign(x: Array, sign: Array) -> Array:
    return where(_bits(sign) < 0, -abs(x), abs(x))


def _truncate(x: Array) -> Array:
    return where(x < 0, apply("ceil", x), apply("floor", x))


sigmoid, tanh, log1p = _opcode("logistic"), _opcode("tanh"), _opcode("log-plus-one")

_PLAIN: dict[str, Function] = {
    "ceil": _rounding(_opcode("ceil")),
    "_conj_physical": Array.conj,
    "cos": _opcode("cosine"),
    "cosh": _opcode("cosh"),
    "digamma": lambda x: where(x.eq(0), -1 / x, _special("digamma")(x)),
    "erf": _opcode("erf"),
    "erfc": _special("erfc"),
    "erfinv": _special("erf_inv"),
    "exp": exp,
    "exp2": lambda x: 2**x,
    "expm1": _opcode("exponential-minus-one"),
    "floor": _rounding(_opcode("floor")),
    "lgamma": _special("lgamma"),
    "log": log,
    "log10": lambda x: log(x) / math.log(10),
    "log1p": log1p,
    "log2": _opcode("log2"),
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: maximum(x, 0),
    "round": _rounding(_opcode("round-nearest-even")),
    "rsqrt": _opcode("rsqrt"),
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "sin": _opcode("sine"),
    "sinh": _opcode("sinh"),
    "special_i1e": _special("bessel_i1e"),
    "special_i1": lambda x: _special("bessel_i1e")(x) * exp(abs(x)),
    "special_zeta": _zeta,
    "sqrt": sqrt,
    "tan": _opcode("tan"),
    "tanh": tanh,
    "trunc": _rounding(_truncate),
    "atan2": _opcode("atan2"),
    "copysign.Tensor": _copy_sign,
    "hypot": lambda x, y: abs(make_complex(x, y)),
    "fmax": lambda x, y: where((x >= y) | y.ne(y), x, y),
    "fmin": lambda x, y: where((x <= y) | y.ne(y), x, y),
    "sigmoid_backward": lambda g, y: g * ((1 - y) * y).conj(),
    "silu_backward": lambda g, x: g * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "tanh_backward": lambda g, y: g * (1 - y * y).conj(),
}
for _name, _function in _PLAIN.items():
    pointwise(_name)(_function)

for _name in ("acos", "acosh", "asin", "asinh", "atanh"):
    pointwise(_name)(_opcode(_name))
pointwise("atan", accepts=_is_real)(lambda x: apply("atan2", x, 1))
pointwise("polygamma")(lambda n, x: _special("polygamma")(as_array(n, x.dtype), x))
pointwise("hardshrink_backward softshrink_backward")(
    lambda g, x, limit: where(abs(x) <= limit, 0, g)
)
pointwise("threshold_backward")(lambda g, x, limit: where(x <= limit, 0, g))


def _scaled(x: Array, alpha: Any) -> Array:
    return x if not isinstance(alpha, Array) and alpha == 1 else x * alpha


def _shift(opcode: str) -> Function:
    return lambda x, y: apply(
        opcode if x.dtype.is_signed else opcode.replace("arithmetic", "logical"), x, y
    )


_ARITHMETIC: dict[str, Function] = {
    "add.Tensor add.Scalar": lambda x, y, alpha: x + _scaled(y, alpha),
    "sub.Tensor sub.Scalar": lambda x, y, alpha: x - _scaled(y, alpha),
    "rsub.Tensor rsub.Scalar": lambda x, y, alpha: y - _scaled(x, alpha),
    "mul.Tensor mul.Scalar": operator.mul,
    "neg": operator.neg,
    "maximum": maximum,
    "minimum": minimum,
    "clamp_min clamp_min.Tensor": maximum,
    "clamp_max clamp_max.Tensor": minimum,
    "bitwise_and.Tensor": operator.and_,
    "bitwise_or.Tensor": operator.or_,
    "bitwise_xor.Tensor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar": _shift("shift-left"),
    "bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar": _shift(
        "shift-right-arithmetic"
    ),
}
for _name, _function in _ARITHMETIC.items():
    pointwise(_name, on_host=True)(_function)

pointwise("div.Tensor div.Scalar")(operator.truediv)
pointwise("fmod.Tensor")(_opcode("remainder"))
pointwise("addcmul")(lambda x, a, b, value: x + _scaled(a, value) * b)
pointwise("addcdiv")(lambda x, a, b, value: x + _scaled(a, value) / b)
pointwise("pow.Tensor_Tensor pow.Scalar")(operator.pow)

for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _compare = getattr(Array, _name if _name in ("eq", "ne") else f"__{_name}__")
    pointwise(f"{_name}.Tensor {_name}.Scalar", _common_type, on_host=True)(_compare)

_LOGICAL: dict[str, Function] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
for _name, _function in _LOGICAL.items():
    pointwise(_name, lambda: torch.bool, on_host=True)(_function)

rule("abs")(abs)
rule("isnan")(lambda x: x.ne(x))
rule("signbit")(lambda x: _bits(x) < 0 if x.dtype.is_floating_point else x < 0)
rule("complex")(make_complex)
rule("polar")(lambda r, angle: make_complex(r * apply("cosine", angle), r * apply("sine", angle)))
rule("zero_", on_host=True)(lambda _: 0)
rule("fill_.Scalar", "fill_.Tensor", numbers=["value"], on_host=True)(lambda _, value: value)

own_ops.define("assign_(Tensor(a!) self, Tensor source) -> Tensor(a!)")
own_ops.define("arange_(Tensor(a!) self, Scalar start, Scalar step) -> Tensor(a!)")


def _check_assignment(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    source.expand(target.shape)
    return target


rule("tensord::assign_", meta=_check_assignment, on_host=True)(lambda _, source: source)
own_ops.impl("assign_", torch.Tensor.copy_, "CPU")


@rule("tensord::arange_", numbers=["start", "step"], meta=lambda target, *_: target)
def _arange(target: Array, start: Array, step: Array) -> Array:
    is_whole = is_integral(start.dtype) and is_integral(step.dtype)
    dtype = torch.int64 if is_whole else torch.float64
    return start.to(dtype) + iota(target.shape, 0, dtype) * step.to(dtype)


@rule("angle")
def _angle(x: Array) -> Array:
    if x.dtype.is_complex:
        return apply("atan2", x.imag, x.real)
    x = x.to(wide_type(result_type()))
    return where(x.ne(x), x, (x < 0).to(x.dtype) * math.pi)


@rule("sign", "sgn")
def _sign(x: Array) -> Array:
    if x.dtype.is_complex:
        return apply("sign", x)
    return x > 0 if not x.dtype.is_signed else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@pointwise("clamp clamp.Tensor", on_host=True)
def _clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@rule("where.self", on_host=True)
def _where(condition: Array, x: Array, y: Array) -> Array:
    return where(condition.to(torch.bool), x.to(result_type()), y.to(result_type()))


@rule("masked_fill.Scalar", "masked_fill.Tensor", numbers=["value"], on_host=True)
def _masked_fill(x: Array, mask: Array, value: Any) -> Array:
    return where(mask, as_array(value, x.dtype), x)


@pointwise("lerp.Scalar lerp.Tensor")
def _lerp(start: Array, end: Array, weight: Array) -> Array:
    is_near_start = abs(weight) < 0.5
    return where(is_near_start, start, end) + where(is_near_start, weight, weight - 1) * (
        end - start
    )


@pointwise("pow.Tensor_Scalar")
def _power(x: Array, exponent: Any) -> Any:
    if exponent in (1, 2, 3, 4):
        return math.prod([x] * (int(exponent.real) - 1), start=x)
    if exponent in (-1, -2):
        return 1 / _power(x, -exponent)
    return sqrt(x) if exponent == 0.5 else apply("rsqrt", x) if exponent == -0.5 else x**exponent


def _has_other_sign(remainder: Array, divisor: Array) -> Array:
    return remainder.ne(0) & (remainder < 0).ne(divisor < 0)


@pointwise("remainder.Tensor remainder.Scalar_Tensor", on_host=True)
def _remainder(x: Array, y: Array) -> Array:
    truncated = apply("remainder", x, y)
    return where(_has_other_sign(truncated, y), truncated + y, truncated)


@pointwise("floor_divide", on_host=True)
def _floor_divide(x: Array, y: Array) -> Array:
    truncated = apply("remainder", x, y)
    exact = (x - truncated) / y - _has_other_sign(truncated, y).to(x.dtype)
    if is_integral(x.dtype):
        return exact
    return where(
        y.eq(0),
        x / y,
        where(exact.eq(0), _copy_sign(exact, x / y), apply("round-nearest-afz", exact)),
    )


@pointwise("div.Tensor_mode div.Scalar_mode")
def _divide(x: Array, y: Array, mode: str | None) -> Any:
    if mode == "floor":
        return _floor_divide(x, y)
    return _rounding(_truncate)(x / y) if mode == "trunc" else x / y


@pointwise("round.decimals")
def _round_to_decimals(x: Array, decimals: int) -> Array:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return apply("round-nearest-even", x / scale) * scale
    return apply("round-nearest-even", x * scale) / scale


@pointwise("nextafter", result_type)
def _next_after(x: Array, y: Array) -> Array:
    bits = _bits(x)
    stepped = where(
        x.eq(0), _bits(_copy_sign(x, y)) + 1, where((x < y).eq(x > 0), bits + 1, bits - 1)
    )
    moved = emit("bitcast-convert", [stepped], x.dtype, stepped.shape)
    return where(x.ne(x) | y.ne(y), x + y, where(x.eq(y), y, moved))


_GELU_SLOPE, _GELU_CUBE = math.sqrt(2 / math.pi), 0.044715


@pointwise("gelu")
def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return x * (0.5 * (1 + tanh(_GELU_SLOPE * (x + _GELU_CUBE * (x * x * x)))))
    return x * (0.5 * (1 + apply("erf", x * math.sqrt(0.5))))


@pointwise("gelu_backward")
def _gelu_backward(g: Array, x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        t = tanh(_GELU_SLOPE * (x + _GELU_CUBE * (x * x * x)))
        slope = _GELU_SLOPE * (1 + 3 * _GELU_CUBE * (x * x))
        return g * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * slope)
    density = exp(-0.5 * (x * x)) / math.sqrt(2 * math.pi)
    return g * (0.5 * (1 + apply("erf", x * math.sqrt(0.5))) + x * density)
