"""Fragments that read a strided view of a storage's value, or write one."""

import math
from typing import Any

import torch

from tensord_torch import _fragments, _hlo
from tensord_torch._arrays import put, slice_at, take, update_at
from tensord_torch._hlo import Array, emit, full, iota, placeholder
from tensord_torch._library import native


def _reinterpret(flat: Array, dtype: torch.dtype) -> Array:
    """The same bytes, of which there must be whole elements."""
    if flat.dtype == dtype:
        return flat
    if torch.bool in (flat.dtype, dtype):
        source = (
            flat.to(torch.uint8) if flat.dtype == torch.bool else _reinterpret(flat, torch.uint8)
        )
        return source.to(dtype) if dtype == torch.bool else _reinterpret(source, dtype)
    old, new = flat.dtype.itemsize, dtype.itemsize
    count = flat.size * old // new
    source = flat.reshape(count, new // old) if new > old else flat
    shape = (flat.size, old // new) if new < old else (count,)
    return emit("bitcast-convert", [source], dtype, shape).reshape(count)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class _View:
    """Takes a view's elements out of an array that is in the order of memory, or puts them back."""

    def __init__(self, memory: Array, view: torch.Tensor, offset: int) -> None:
        self._memory, self._view = memory, view
        self._axes, order, needs_gather, self._cuts = native.cuts_of_view(
            list(memory.shape), list(view.shape), list(view.stride()), offset
        )
        self._order = list(order)
        self._sorted = [self._axes[i] for i in order]
        self._shape = [view.shape[axis] for axis in self._sorted]
        self._needs_gather = needs_gather
        self.positions = [offset] if needs_gather else [cut[2] for cut in self._cuts]
        self.starts = [placeholder(torch.int64) for _ in self.positions]

    def _flat_indices(self) -> Array:
        indices = self.starts[0]
        for i, axis in enumerate(self._sorted):
            indices += iota(self._shape, i, torch.int64) * self._view.stride(axis)
        return indices

    def read(self) -> Array:
        x = self._memory
        if self._needs_gather:
            x = take(x.reshape(x.size), [0], [self._flat_indices()])
        for (axis, padding, _, size, *shape), start in zip(self._cuts, self.starts, strict=False):
            x = slice_at(x.reshape(*shape).pad(axis, 0, padding), axis, start, size)
        x = x.reshape(*self._shape).permute(_inverse(self._order))
        return x.spread(self._view.shape, self._axes)

    def write(self, part: Array) -> Array:
        for axis in set(range(part.rank)) - set(self._axes):
            part = part.slice(axis, 0, 1)
        part = part.reshape(*(part.shape[axis] for axis in self._axes)).permute(self._order)
        x = self._memory
        if self._needs_gather:
            return put("", x.reshape(x.size), [0], [self._flat_indices()], part).reshape(*x.shape)
        return self._write_within(x, 0, part)

    def _write_within(self, x: Array, level: int, part: Array) -> Array:
        if level == len(self._cuts):
            return part.reshape(*x.shape)
        (axis, padding, _, size, *shape), start = self._cuts[level], self.starts[level]
        padded = x.reshape(*shape).pad(axis, 0, padding)
        inner = self._write_within(slice_at(padded, axis, start, size), level + 1, part)
        return update_at(padded, axis, start, inner).slice(axis, 0, shape[axis]).reshape(*x.shape)


def plan_view(
    base: torch.Tensor | None, view: torch.Tensor, offset: int, storage_bytes: int, writes: bool
) -> tuple[int, list[int], torch.Tensor]:
    """Gives the fragment, its positions, and the form of its result.

    It takes the storage's value, unless there is none, and then what is written. `base` and `view`
    are meta tensors. What has never been written is zero.
    """
    with _fragments.LOCK, _hlo.writing("write to a view" if writes else "view") as module:
        written: list[Array] = [placeholder(view.dtype, view.shape)] if writes else []
        if base is None and not writes:
            zeros = full(view.shape, 0, view.dtype)
            return _fragments.define(module, [], [], [zeros]), [], _fragments.meta_of(zeros)
        if base is None:
            operands, stored = written, full([storage_bytes // view.itemsize], 0, view.dtype)
            order = [0]
        else:
            stored = placeholder(base.dtype, base.shape)
            operands = [stored, *written]
            order = sorted(range(base.dim()), key=lambda axis: -base.stride(axis))
        memory = stored.permute(order)
        reach = (
            offset + 1 + sum((n - 1) * s for n, s in zip(view.shape, view.stride(), strict=True))
        )
        is_flattened = stored.dtype != view.dtype or reach > stored.size
        if is_flattened:
            unit = max(stored.dtype.itemsize, view.itemsize)
            count = math.ceil(storage_bytes / unit) * unit // stored.dtype.itemsize
            flat = memory.reshape(memory.size).pad(0, 0, count - memory.size)
            memory = _reinterpret(flat, view.dtype)

        planned = _View(memory, view, offset)
        form: Any = None
        if not writes:
            result = planned.read()
        elif is_flattened:
            result = _reinterpret(planned.write(*written), stored.dtype)
        else:
            result, form = planned.write(*written).permute(_inverse(order)), base
        fragment = _fragments.define(module, operands, [("p", s) for s in planned.starts], [result])
        return fragment, planned.positions, _fragments.meta_of(result) if form is None else form
