"""Reductions, running sums and sorting."""

import functools
import math
from typing import Any

import torch

from tensord_torch._arrays import (
    argsort,
    find_extreme,
    mean,
    reduce,
    running,
    scan,
    sort_key,
    take_along,
    total,
)
from tensord_torch._hlo import (
    Array,
    apply,
    emit_tuple,
    exp,
    full,
    iota,
    maximum,
    minimum,
    sqrt,
    where,
    wide_type,
    with_size,
)
from tensord_torch._planning import current, result_type, rule


def axes_of(x: Array, dims: Any) -> list[int]:
    """None and an empty list both mean all."""
    if dims is None or dims == [] or x.rank == 0:
        return list(range(x.rank))
    return [dim % x.rank for dim in ([dims] if isinstance(dims, int) else dims)]


def along(x: Array, dim: int) -> tuple[Array, int]:
    """A scalar counts as a vector."""
    return (x, dim % x.rank) if x.rank else (x.reshape(1), 0)


def _accumulated(x: Array) -> Array:
    return x.to(result_type()).widen()


for _whole, _some, _opcode in (
    ("sum", "sum.dim_IntList", "add"),
    ("prod", "prod.dim_int", "multiply"),
    ("max", "amax", "maximum"),
    ("min", "amin", "minimum"),
):
    rule(_whole, on_host=True)(lambda x, *_, f=_opcode: reduce(f, _accumulated(x), range(x.rank)))
    rule(_some, on_host=True)(
        lambda x, dims, *_, f=_opcode: reduce(f, _accumulated(x), axes_of(x, dims))
    )

for _name, _opcode in (("any", "or"), ("all", "and")):
    rule(_name, f"{_name}.dim", f"{_name}.dims", on_host=True)(
        lambda x, dims=None, *_, f=_opcode: reduce(
            f, x.to(torch.bool), [] if dims == [] else axes_of(x, dims)
        )
    )

rule("mean")(lambda x, _: mean(_accumulated(x), range(x.rank)))
rule("mean.dim")(lambda x, dims, *_: mean(_accumulated(x), axes_of(x, dims)))


def _position_of_extreme(x: Array, dim: int | None, _: bool, *, largest: bool) -> Array:
    return find_extreme(*along(x.reshape(x.size) if dim is None else x, dim or 0), largest=largest)[
        1
    ]


for _name, _largest in (("max", True), ("min", False)):
    rule(f"arg{_name}")(functools.partial(_position_of_extreme, largest=_largest))
    rule(f"{_name}.dim")(lambda x, dim, _, f=_largest: find_extreme(*along(x, dim), largest=f))

rule("cumsum", on_host=True)(lambda x, dim, _: running("add", *along(_accumulated(x), dim)))
rule("cumprod")(lambda x, dim, _: running("multiply", *along(_accumulated(x), dim)))


def _running_extreme(x: Array, dim: int, *, largest: bool) -> list[Array]:
    def later_wins_ties(a: Array, i: Array, b: Array, j: Array) -> list[Array]:
        takes = b.ne(b) | (b >= a if largest else b <= a)
        return [where(takes, b, a), where(takes, j, i)]

    x, axis = along(x, dim)
    return scan(later_wins_ties, [x, iota(x.shape, axis)], axis)


rule("cummax")(functools.partial(_running_extreme, largest=True))
rule("cummin")(functools.partial(_running_extreme, largest=False))


@rule("logcumsumexp", accepts=lambda x, _: not x.is_complex())
def _running_log_sum(x: Array, dim: int) -> Array:
    def add(a: Array, b: Array) -> list[Array]:
        high, low = maximum(a, b), minimum(a, b)
        return [where(abs(high).eq(math.inf), high, high + apply("log-plus-one", exp(low - high)))]

    x, axis = along(x.widen(), dim)
    return scan(add, [x], axis)[0]


def _variance_and_mean(x: Array, dims: Any, correction: Any, _: bool) -> list[Array]:
    x, axes = x.widen(), axes_of(x, dims)
    centre = mean(x, axes)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return [total(((x - centre) * (x - centre).conj()).real, axes) / max(count, 0), centre]


rule("var_mean.correction")(_variance_and_mean)
rule("var.correction")(lambda *given: _variance_and_mean(*given)[0])
rule("std.correction")(lambda *given: sqrt(_variance_and_mean(*given)[0]))


@rule("linalg_vector_norm")
def _vector_norm(x: Array, order: float, dims: Any, _: bool, dtype: Any) -> Array:
    size, axes = abs(x.to(wide_type(dtype or x.dtype))), axes_of(x, dims)
    if math.isinf(order):
        return reduce("maximum" if order > 0 else "minimum", size, axes)
    if order in (0, 1):
        return total(size.ne(0).to(size.dtype) if order == 0 else size, axes)
    return sqrt(total(size * size, axes)) if order == 2 else total(size**order, axes) ** (1 / order)


@rule("sort.stable")
def _sort(x: Array, _: Any, dim: int, descending: bool) -> list[Array]:
    x, axis = along(x, dim)
    order = argsort(x, axis, descending=descending)
    return [take_along(x, axis, order), order]


@rule("topk")
def _top_k(x: Array, k: int, dim: int, largest: bool, _: bool) -> list[Array]:
    x, axis = along(x, dim)
    key = sort_key(x).move([axis], [-1])
    shape = with_size(key.shape, -1, k)
    results = [(key.dtype, shape), (torch.int32, shape)]
    order = emit_tuple("topk", [key], results, k=k, largest=largest)[1].move([-1], [axis])
    return [take_along(x, axis, order), order]


@rule("searchsorted.Tensor")
def _search(rows: Array, x: Array, _: bool, right: bool, side: Any, sorter: Array | None) -> Any:
    dtype = torch.result_type(*current().metas[:2])
    length, last = rows.shape[-1], rows.rank - 1
    rows = (rows if sorter is None else take_along(rows, last, sorter)).to(dtype)
    x = (x.reshape(x.size) if rows.rank == 1 else x).to(dtype)
    found = full(x.shape, 0, torch.int32)
    for bit in reversed(range(length.bit_length())):
        tried = found + (1 << bit)
        there = take_along(rows, last, minimum(tried, length) - 1)
        stops = there > x if right or side == "right" else there >= x
        found = where((tried <= length) & ~stops, tried, found)
    return found
