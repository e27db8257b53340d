"""Random numbers. The generator's seed and offset are arguments, so drawing needs no compile."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tensord_torch._arrays import concatenate
from tensord_torch._hlo import (
    Array,
    apply,
    as_array,
    emit_tuple,
    log,
    make_complex,
    sqrt,
    where,
    wide_type,
)
from tensord_torch._planning import current, rule


def random_bits(shape: Sequence[int], dtype: torch.dtype, state: Sequence[Array] = ()) -> Array:
    """Of an unsigned type. `state` repeats the draw that had that seed and offset."""
    call = current()
    seed, offset = state or call.seed_and_offset
    words = concatenate(
        [each.to(torch.uint64).reshape(1) for each in (seed, offset + call.draws)], 0
    )
    call.draws += math.prod(shape)
    results = [(torch.uint64, [2]), (dtype, [math.prod(shape)])]
    bits = emit_tuple("rng-bit-generator", [words], results, algorithm="rng_three_fry")[1]
    return bits.reshape(*shape)


def uniform(shape: Sequence[int], dtype: torch.dtype, state: Sequence[Array] = ()) -> Array:
    """In [0, 1) and in the wide type, but exact in `dtype`."""
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    word = torch.uint64 if dtype == torch.float64 else torch.uint32
    high = apply("shift-right-logical", random_bits(shape, word, state), 8 * word.itemsize - digits)
    return high.to(wide_type(dtype)) * 2.0**-digits


def _normal(shape: Sequence[int], dtype: torch.dtype) -> Array:
    """By Box and Muller's transform."""
    if dtype.is_complex:
        return make_complex(*(_normal(shape, dtype.to_real()) for _ in range(2))) * math.sqrt(0.5)
    radius = sqrt(-2 * log(1 - uniform(shape, dtype)))
    return radius * apply("cosine", 2 * math.pi * uniform(shape, dtype))


@rule("uniform_", numbers=["from", "to"])
def _uniform(x: Array, low: Array, high: Array, _: Any) -> Array:
    real = x.dtype.to_real()

    def draw() -> Array:
        start, stop = low.to(wide_type(real)), high.to(wide_type(real))
        drawn = (start + uniform(x.shape, real) * (stop - start)).to(real)
        return where(drawn.eq(stop.to(real)), start.to(real), drawn)

    return make_complex(draw(), draw()) if x.dtype.is_complex else draw()


@rule("normal_", numbers=["mean", "std"])
def _normal_in_place(x: Array, mean: Array, deviation: Array, _: Any) -> Array:
    dtype = wide_type(x.dtype)
    return mean.to(dtype) + _normal(x.shape, dtype) * deviation.to(dtype)


@rule("bernoulli_.float", "bernoulli_.Tensor", numbers=["p"])
def _bernoulli(x: Array, chance: Array, _: Any) -> Array:
    return uniform(x.shape, torch.float32) < chance.to(torch.float32)


@rule("exponential_", numbers=["lambd"])
def _exponential(x: Array, rate: Array, _: Any) -> Array:
    """It is never zero, since sampling divides by it."""
    dtype = wide_type(x.dtype)
    drawn = uniform(x.shape, dtype)
    return where(drawn.eq(0), torch.finfo(dtype).eps / 4, -log(1 - drawn)) / rate.to(dtype)


def _whole_numbers(x: Array, low: int, high: int | None) -> Array:
    if high is None and x.dtype.is_floating_point:
        high = round(2 / torch.finfo(x.dtype).eps) + 1
    elif high is None:
        high = 2 if x.dtype == torch.bool else torch.iinfo(x.dtype).max + 1
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got {low} and {high}")
    bits = random_bits(x.shape, torch.uint64)
    return (bits if high - low == 2**64 else apply("remainder", bits, high - low)).to(
        torch.int64
    ) + low


rule("random_")(lambda x, _: _whole_numbers(x, 0, None))
rule("random_.to")(lambda x, high, _: _whole_numbers(x, 0, high))
rule("random_.from")(lambda x, low, high, _: _whole_numbers(x, low, high))


@rule("native_dropout")
def _dropout(x: Array, chance: float, is_training: bool | None) -> list[Any]:
    if is_training is False:
        return [x, True]
    keeps = uniform(x.shape, torch.float32) >= chance
    return [_dropout_backward(x, keeps, 1 / (1 - chance) if chance < 1 else 0), keeps]


@rule("native_dropout_backward")
def _dropout_backward(g: Array, keeps: Array, scale: float) -> Array:
    g = g.widen()
    return g * as_array(keeps, g.dtype) * scale
