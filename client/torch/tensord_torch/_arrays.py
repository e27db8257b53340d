"""Reductions, products, indexing and windows over instructions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensord_torch._hlo import (
    Array,
    Axes,
    apply,
    as_array,
    common_shape,
    compare,
    computation,
    constant,
    emit,
    emit_tuple,
    iota,
    is_integral,
    where,
    with_size,
)


def extreme(dtype: torch.dtype, *, largest: bool) -> Any:
    if dtype == torch.bool:
        return largest
    if is_integral(dtype):
        return torch.iinfo(dtype).max if largest else torch.iinfo(dtype).min
    return math.inf if largest else -math.inf


def identity_of(opcode: str, dtype: torch.dtype) -> Array:
    if opcode in ("maximum", "minimum"):
        return constant(extreme(dtype, largest=opcode == "minimum"), dtype)
    return constant(opcode in ("multiply", "and"), dtype)


def combiner(opcode: str, dtype: torch.dtype) -> str:
    """An empty opcode takes the later value."""
    return computation(lambda a, b: apply(opcode, a, b) if opcode else b, [dtype, dtype])


def other_axes(rank: int, axes: Axes) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def kept_shape(x: Array, axes: Axes) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]


def reduce(opcode: str, x: Array, axes: Axes) -> Array:
    """The result keeps the axes, with a size of 1."""
    if not axes:
        return x
    shape = [x.shape[axis] for axis in other_axes(x.rank, axes)]
    operands = [x, identity_of(opcode, x.dtype)]
    options = {"dimensions": sorted(axes), "to_apply": combiner(opcode, x.dtype)}
    return emit("reduce", operands, x.dtype, shape, **options).reshape(*kept_shape(x, axes))


def total(x: Array, axes: Axes | None = None) -> Array:
    return reduce("add", x, range(x.rank) if axes is None else axes)


def mean(x: Array, axes: Axes) -> Array:
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def sum_to(x: Array, shape: Sequence[int]) -> Array:
    """The reverse of a broadcast."""
    sizes = [1] * (x.rank - len(shape)) + list(shape)
    return total(x, [i for i, size in enumerate(sizes) if size != x.shape[i]]).reshape(*shape)


def chooser(dtype: torch.dtype, *, largest: bool) -> str:
    """Picks one of two pairs of a value and a position: a NaN, else the first extreme one."""

    def choose(x: Array, i: Array, y: Array, j: Array) -> list[Array]:
        wins, ties = (x > y if largest else x < y), x.eq(y)
        if dtype.is_floating_point:
            wins, ties = wins | (x.ne(x) & y.eq(y)), ties | x.ne(x)
        keeps = wins | (ties & (i < j))
        return [where(keeps, x, y), where(keeps, i, j)]

    return computation(choose, [dtype, torch.int32] * 2)


def losers(dtype: torch.dtype, *, largest: bool) -> list[Array]:
    return [
        identity_of("maximum" if largest else "minimum", dtype),
        identity_of("minimum", torch.int32),
    ]


def find_extreme(x: Array, axis: int, *, largest: bool) -> list[Array]:
    """Gives the values and their positions."""
    shape = [x.shape[each] for each in other_axes(x.rank, [axis])]
    return emit_tuple(
        "reduce",
        [x, iota(x.shape, axis), *losers(x.dtype, largest=largest)],
        [(x.dtype, shape), (torch.int32, shape)],
        dimensions=[axis],
        to_apply=chooser(x.dtype, largest=largest),
    )


def window(**parts: Sequence[Any]) -> str:
    """As `size=[2, 2], pad=[(0, 1), (0, 1)]`."""

    def text(value: Any) -> str:
        return "_".join(map(str, value)) if isinstance(value, tuple) else str(value)

    return "{" + " ".join(f"{k}={'x'.join(map(text, v))}" for k, v in parts.items()) + "}"


def running(opcode: str, x: Array, axis: int) -> Array:
    """Sums or products of all the elements so far."""
    length = x.shape[axis]
    shape = window(
        size=with_size([1] * x.rank, axis, length),
        pad=[(length - 1 if each == axis else 0, 0) for each in range(x.rank)],
    )
    options = {"window": shape, "to_apply": combiner(opcode, x.dtype)}
    return emit("reduce-window", [x, identity_of(opcode, x.dtype)], x.dtype, x.shape, **options)


def scan(combine: Callable[..., list[Array]], arrays: list[Array], axis: int) -> list[Array]:
    """The same for any associative `combine(*earlier, *later)`, in doubling steps."""
    distance = 1
    while distance < arrays[0].shape[axis]:
        earlier = [each.pad(axis, distance, -distance) for each in arrays]
        has_earlier = iota(arrays[0].shape, axis) >= distance
        pairs = zip(combine(*earlier, *arrays), arrays, strict=True)
        arrays = [where(has_earlier, new, old) for new, old in pairs]
        distance *= 2
    return arrays


def dot(
    a: Array,
    b: Array,
    contracted: tuple[Axes, Axes],
    batch: int = 0,
    dtype: torch.dtype | None = None,
) -> Array:
    """The first `batch` axes of each are shared. The result has those, then a's, then b's."""
    shape = list(a.shape[:batch])
    for x, axes in zip((a, b), contracted, strict=True):
        shape += [x.shape[axis] for axis in other_axes(x.rank, axes)[batch:]]
    is_exact = a.dtype.itemsize >= 4 and torch.backends.cuda.matmul.fp32_precision != "tf32"
    return emit(
        "dot",
        [a, b],
        dtype or a.dtype,
        shape,
        lhs_batch_dims=range(batch),
        rhs_batch_dims=range(batch),
        lhs_contracting_dims=contracted[0],
        rhs_contracting_dims=contracted[1],
        operand_precision=["highest" if is_exact else "default"] * 2,
    )


def matmul(a: Array, b: Array) -> Array:
    """Of batches of matrices that are alike."""
    return dot(a, b, ([a.rank - 1], [b.rank - 2]), a.rank - 2)


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return emit("concatenate", parts, parts[0].dtype, shape, dimensions=[axis % len(shape)])


def _starts(x: Array, axis: int, start: Any) -> list[Array]:
    return [as_array(start if each == axis else 0, torch.int64) for each in range(x.rank)]


def slice_at(x: Array, axis: int, start: Any, size: int) -> Array:
    shape = with_size(x.shape, axis, size)
    operands = [x, *_starts(x, axis, start)]
    return emit("dynamic-slice", operands, x.dtype, shape, dynamic_slice_sizes=shape)


def update_at(x: Array, axis: int, start: Any, part: Array) -> Array:
    return emit("dynamic-update-slice", [x, part, *_starts(x, axis, start)], x.dtype, x.shape)


def _stacked(indices: Sequence[Array]) -> Array:
    shape = common_shape(*(index.shape for index in indices))
    dtype = max((index.dtype for index in indices), key=lambda each: each.itemsize)
    return concatenate([index.to(dtype).spread(shape).reshape(*shape, 1) for index in indices], -1)


def take(x: Array, axes: Axes, indices: Sequence[Array]) -> Array:
    """The result has the indices' axes, and then those of `x` that are not indexed."""
    stacked, rest = _stacked(indices), other_axes(x.rank, axes)
    rank = stacked.rank - 1
    return emit(
        "gather",
        [x, stacked],
        x.dtype,
        [*stacked.shape[:-1], *(x.shape[axis] for axis in rest)],
        offset_dims=range(rank, rank + len(rest)),
        collapsed_slice_dims=axes,
        start_index_map=axes,
        index_vector_dim=rank,
        slice_sizes=kept_shape(x, axes),
    )


def put(opcode: str, x: Array, axes: Axes, indices: Sequence[Array], updates: Array) -> Array:
    """Combines `x` with what `take` would give. An index out of range is left out."""
    stacked = _stacked(indices)
    return emit(
        "scatter",
        [x, stacked, updates],
        x.dtype,
        x.shape,
        update_window_dims=range(stacked.rank - 1, updates.rank),
        inserted_window_dims=axes,
        scatter_dims_to_operand_dims=axes,
        index_vector_dim=stacked.rank - 1,
        to_apply=combiner(opcode, x.dtype),
    )


def take_along(x: Array, axis: int, index: Array) -> Array:
    """The other axes of both have the same sizes."""
    rest = other_axes(x.rank, [axis])
    return emit(
        "gather",
        [x, index],
        x.dtype,
        index.shape,
        offset_dims=[],
        collapsed_slice_dims=[axis],
        start_index_map=[axis],
        operand_batching_dims=rest,
        start_indices_batching_dims=rest,
        index_vector_dim=x.rank,
        slice_sizes=[1] * x.rank,
    )


def put_along(opcode: str, x: Array, axis: int, index: Array, updates: Array) -> Array:
    rest = other_axes(x.rank, [axis])
    return emit(
        "scatter",
        [x, index, updates],
        x.dtype,
        x.shape,
        update_window_dims=[],
        inserted_window_dims=[axis],
        scatter_dims_to_operand_dims=[axis],
        input_batching_dims=rest,
        scatter_indices_batching_dims=rest,
        index_vector_dim=x.rank,
        to_apply=combiner(opcode, x.dtype),
    )


def sort_key(x: Array) -> Array:
    """In the total order of floats, its NaNs are the largest and its zeros are equal."""
    if x.dtype.is_floating_point:
        return where(x.ne(x), math.nan, where(x.eq(0), 0, x))
    return x.to(torch.uint8) if x.dtype == torch.bool else x


def argsort(x: Array, axis: int, *, descending: bool = False) -> Array:
    key = sort_key(x)
    order = {"type": "TOTALORDER"} if key.dtype.is_floating_point else {}
    comparator = computation(
        lambda a, b, *_: compare("GT" if descending else "LT", a, b, **order),
        [key.dtype, key.dtype, torch.int32, torch.int32],
    )
    return emit_tuple(
        "sort",
        [key, iota(x.shape, axis)],
        [(key.dtype, x.shape), (torch.int32, x.shape)],
        dimensions=[axis],
        is_stable=True,
        to_apply=comparator,
    )[1]
