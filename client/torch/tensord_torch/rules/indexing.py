"""Ops that pick, place and join elements. An index out of range is a fault."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tensord_torch._arrays import (
    concatenate,
    identity_of,
    other_axes,
    put,
    put_along,
    take,
    take_along,
    update_at,
)
from tensord_torch._hlo import Array, as_array, common_shape, full, iota, is_integral, where
from tensord_torch._library import own_ops
from tensord_torch._planning import current, result_shape, result_type, rule
from tensord_torch.rules.reductions import along, axes_of

_MASK_TYPES = (torch.bool, torch.uint8)
_OPCODES = {"add": "add", "sum": "add", "mean": "add", "prod": "multiply", "multiply": "multiply"}
_OPCODES |= {"amax": "maximum", "amin": "minimum"}


def checked(index: Array, size: int, *, wraps: bool = False) -> Array:
    """With `wraps`, a negative index counts from the end."""
    index = index.to(torch.int64)
    is_outside = (index < (-size if wraps else 0)) | (index >= size)
    current().fail_if(is_outside, f"an index is out of bounds for a dimension of size {size}")
    index = where(index < 0, index + size, index) if wraps else index
    return index.to(torch.int32) if size < 2**31 else index


@rule("cat", on_host=True)
def _cat(parts: list[Array], dim: int) -> Array:
    return concatenate([part.to(result_type()) for part in parts if part.size], dim)


own_ops.define("placed(Tensor self, Tensor part, int dim, Scalar start) -> Tensor")
rule("tensord::placed", numbers=["start"], meta=lambda x, *_: x.contiguous())(
    lambda x, part, dim, start: update_at(x, dim, start, part)
)
rule("flip", on_host=True)(lambda x, dims: x.flip(axes_of(x, dims) if dims else []))
rule("tril")(lambda x, k: where(iota(x.shape, -1) <= iota(x.shape, -2) + _bounded(k), x, 0))
rule("triu")(lambda x, k: where(iota(x.shape, -1) >= iota(x.shape, -2) + _bounded(k), x, 0))


def _bounded(diagonal: int) -> int:
    return max(-(2**30), min(diagonal, 2**30))


@rule("constant_pad_nd")
def _pad(x: Array, widths: list[int], value: Any) -> Array:
    for i in range(len(widths) // 2):
        x = x.pad(x.rank - 1 - i, widths[2 * i], widths[2 * i + 1], value)
    return x


def _gradient_of_slice(
    g: Array, shape: list[int], dim: int, start: int, stop: int, step: int
) -> Any:
    positions = range(shape[dim])[start:stop:step]
    if step != 1 or not positions:
        return NotImplemented
    return g.pad(dim, positions.start, shape[dim] - positions.stop)


rule("slice_backward")(_gradient_of_slice)


@rule("index_select", on_host=True)
def _index_select(x: Array, dim: int, index: Array) -> Array:
    x, axis = along(x, dim)
    return take(x, [axis], [checked(index.reshape(index.size), x.shape[axis])]).move([0], [axis])


@rule("embedding")
def _embedding(weight: Array, index: Array, *_: Any) -> Array:
    return take(weight, [0], [checked(index, weight.shape[0])])


@rule("embedding_dense_backward")
def _embedding_backward(g: Array, index: Array, rows: int, padding: int, by_count: bool) -> Array:
    g, index = g.widen(), where(index.eq(padding), -1, index).to(torch.int32)
    sums = put("add", full(result_shape(), 0, g.dtype), [0], [index], g)
    if not by_count:
        return sums
    counts = put("add", full([rows], 0, g.dtype), [0], [index], full(index.shape, 1, g.dtype))
    return sums / where(counts.eq(0), 1, counts).reshape(rows, 1)


def _corner(x: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    for axis in axes:
        x = x.slice(axis, 0, shape[axis])
    return x


@rule("gather", on_host=True)
def _gather(x: Array, dim: int, index: Array, _: bool) -> Array:
    (x, axis), (index, _axis) = along(x, dim), along(index, dim)
    corner = _corner(x, index.shape, other_axes(x.rank, [axis]))
    return take_along(corner, axis, checked(index, x.shape[axis]))


def _combine(place: Any, x: Array, updates: Array, how: str, *, include_self: bool = True) -> Array:
    """`place(opcode, x, updates)` scatters. An empty `how` replaces."""
    if not how:
        return place("", x, updates)  # type: ignore[no-any-return]
    x, updates, opcode = x.widen(), updates.widen(), _OPCODES[how]
    if not include_self:
        x = place("", x, identity_of(opcode, x.dtype).spread(updates.shape))
    combined: Array = place(opcode, x, updates)
    if how != "mean":
        return combined
    ones = functools.partial(full, value=1, dtype=x.dtype)
    counts = _combine(place, ones(x.shape), ones(updates.shape), "sum", include_self=include_self)
    if not is_integral(x.dtype):
        return combined / counts
    return where(combined < 0, combined - counts + 1, combined) / counts


def _scatter(
    x: Array, dim: int, index: Array, source: Any, how: str = "", own: bool = True
) -> Array:
    if index.size == 0:
        return x
    (x, axis), (index, _axis) = along(x, dim), along(index, dim)
    source = as_array(source, x.dtype)
    updates = (
        _corner(source, index.shape, range(x.rank)) if source.rank else source.spread(index.shape)
    )
    corner = _corner(x, index.shape, other_axes(x.rank, [axis]))
    positions = checked(index, x.shape[axis])

    def place(opcode: str, into: Array, values: Array) -> Array:
        return put_along(opcode, into, axis, positions, values)

    changed = _combine(place, corner, updates, how, include_self=own).to(x.dtype)
    return changed if changed.shape == x.shape else update_at(x, 0, 0, changed)


rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce", numbers=["value"])(
    _scatter
)
rule("scatter_reduce.two")(_scatter)
rule("scatter_add")(functools.partial(_scatter, how="add"))


def _index_combine(
    x: Array, dim: int, index: Array, source: Array, how: str = "", own: bool = True
) -> Array:
    if index.size == 0:
        return x
    (x, axis), (source, _axis) = along(x, dim), along(source, dim)
    positions = [checked(index.reshape(index.size), x.shape[axis])]

    def place(opcode: str, into: Array, values: Array) -> Array:
        return put(opcode, into, [axis], positions, values)

    return _combine(place, x, source.move([axis], [0]), how, include_self=own)


rule("index_copy", "index_reduce")(_index_combine)
rule("index_add", numbers=["alpha"])(
    lambda x, dim, index, source, alpha: _index_combine(
        x, dim, index, source * as_array(alpha, source.dtype), "add"
    )
)


def _has_no_mask(_: Any, indices: list[Any], *__: Any) -> bool:
    return all(index is None or index.dtype not in _MASK_TYPES for index in indices)


def _advanced(x: Array, indices: list[Array | None]) -> tuple[list[int], list[Array], range]:
    """Gives the indexed axes, their indices, and where the indices' axes are in the result."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    positions = [checked(index, x.shape[axis], wraps=True) for axis, index in given.items()]
    first = min(given) if max(given) - min(given) < len(given) else 0
    return list(given), positions, range(first, first + max(each.rank for each in positions))


@rule("index.Tensor", accepts=_has_no_mask, on_host=True)
def _index(x: Array, indices: list[Array | None]) -> Array:
    axes, positions, places = _advanced(x, indices)
    return take(x, axes, positions).move(range(len(places)), places)


def _can_put(x: Any, indices: list[Any], values: Any, *_: Any) -> bool:
    is_one_mask = len(indices) == 1 and indices[0].shape == x.shape[: indices[0].dim()]
    return _has_no_mask(x, indices) or (is_one_mask and values.numel() == 1)


def _check_put(x: Any, indices: list[Any], values: Any, *_: Any) -> Any:
    if values.dtype != x.dtype and values.is_meta:
        raise RuntimeError(
            "Index put requires the source and destination dtypes match, got "
            f"{x.dtype} for the destination and {values.dtype} for the source."
        )
    if _has_no_mask(x, indices):
        shape = torch.ops.aten.index.Tensor(x, indices).shape
        values.reshape(values.shape[max(values.dim() - len(shape), 0) :]).expand(shape)
    return x


@rule("_index_put_impl_", accepts=_can_put, meta=_check_put)
def _index_put(x: Array, indices: list[Any], values: Array, accumulates: bool, _: bool) -> Array:
    values = values.to(x.dtype)
    if not _has_no_mask(x, indices):
        mask = indices[0].to(torch.bool).spread(x.shape, range(indices[0].rank))
        return where(mask, x + values.reshape() if accumulates else values.reshape(), x)
    axes, positions, places = _advanced(x, indices)
    shape = [x.shape[axis] for axis in other_axes(x.rank, axes)]
    shape[places.start : places.start] = common_shape(*(each.shape for each in positions))
    if 0 in shape:
        return x
    values = values.reshape(*values.shape[max(values.rank - len(shape), 0) :]).spread(shape)

    def place(opcode: str, into: Array, updates: Array) -> Array:
        return put(opcode, into, axes, positions, updates)

    return _combine(place, x, values.move(places, range(len(places))), "add" if accumulates else "")
