"""Maxima and averages over windows, and their gradients."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tensord_torch._arrays import (
    chooser,
    combiner,
    find_extreme,
    losers,
    put_along,
    take,
    window,
)
from tensord_torch._hlo import Array, constant, emit, emit_tuple, full, iota, maximum, minimum
from tensord_torch._planning import result_shape, rule
from tensord_torch.rules.convolution import per_axis


class _Windows:
    """Those that take an array of shape `source` to one of shape `target`."""

    def __init__(
        self, rank: int, source: Sequence[int], target: Sequence[int], *settings: Any
    ) -> None:
        size, stride, padding, *dilation = settings
        lead = [1] * (len(source) - rank)
        self.size = lead + per_axis(size, rank)
        self.stride = lead + per_axis(stride or size, rank)
        self.dilation = lead + per_axis(dilation[0] if dilation else [1], rank)
        self.low = [0] * len(lead) + per_axis(padding, rank)
        self.source, self.target = source, target
        self.high = [
            (target[i] - 1) * self.stride[i]
            + (self.size[i] - 1) * self.dilation[i]
            + 1
            - source[i]
            - low
            for i, low in enumerate(self.low)
        ]

    def text(self) -> str:
        pads = list(zip(self.low, self.high, strict=True))
        return window(size=self.size, stride=self.stride, pad=pads, rhs_dilate=self.dilation)

    def transposed_text(self) -> str:
        ends = zip(self.size, self.low, self.high, strict=True)
        pads = [(size - 1 - low, size - 1 - high) for size, low, high in ends]
        return window(size=self.size, pad=pads, lhs_dilate=self.stride)

    def counts(self, rank: int, *, with_padding: bool) -> Array:
        """How many elements each window averages."""
        product = constant(1, torch.int32)
        for axis in range(-rank, 0):
            start = iota(self.target[-rank:], axis) * self.stride[axis] - self.low[axis]
            margin = self.low[axis] if with_padding else 0
            stop = minimum(start + self.size[axis], self.source[axis] + margin)
            product *= stop - maximum(start, -margin)
        return product


def _flat_positions(shape: Sequence[int], rank: int) -> Array:
    return iota([math.prod(shape[-rank:])], 0).reshape(*shape[-rank:]).spread(shape)


def _max_pool(x: Array, *settings: Any, rank: int) -> list[Array]:
    shape = result_shape()
    return emit_tuple(
        "reduce-window",
        [x, _flat_positions(x.shape, rank), *losers(x.dtype, largest=True)],
        [(x.dtype, shape), (torch.int32, shape)],
        window=_Windows(rank, x.shape, shape, *settings[:4]).text(),
        to_apply=chooser(x.dtype, largest=True),
    )


def _scatter_to_positions(opcode: str, values: Array, positions: Array, rank: int) -> Array:
    def flat(x: Array) -> Array:
        return x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))

    zeros = flat(full(result_shape(), 0, values.dtype))
    return put_along(opcode, zeros, zeros.rank - 1, flat(positions.to(torch.int32)), flat(values))


def _max_pool_backward(g: Array, *rest: Any, rank: int) -> Array:
    return _scatter_to_positions("add", g.widen(), rest[-1], rank)


def _window_sums(x: Array, shape: Sequence[int], text: str) -> Array:
    operands = [x, constant(0, x.dtype)]
    return emit(
        "reduce-window", operands, x.dtype, shape, window=text, to_apply=combiner("add", x.dtype)
    )


def _divided(x: Array, windows: _Windows, rank: int, with_padding: bool, divisor: Any) -> Array:
    return x / (divisor or windows.counts(rank, with_padding=with_padding).to(x.dtype))


def _average_pool(x: Array, *settings: Any, rank: int) -> Array:
    windows = _Windows(rank, x.shape, result_shape(), *settings[:3])
    return _divided(
        _window_sums(x.widen(), result_shape(), windows.text()), windows, rank, *settings[4:]
    )


def _average_pool_backward(g: Array, x: Array, *settings: Any, rank: int) -> Array:
    windows = _Windows(rank, x.shape, g.shape, *settings[:3])
    return _window_sums(
        _divided(g.widen(), windows, rank, *settings[4:]), x.shape, windows.transposed_text()
    )


def _adaptive_max_pool(x: Array, sizes: list[int], *, rank: int) -> list[Array]:
    """One axis at a time, from the last. A short window repeats its last element."""
    positions = _flat_positions(x.shape, rank)
    for axis, size in reversed(list(enumerate(per_axis(sizes, rank), x.rank - rank))):
        length = x.shape[axis]
        ranges = [range(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]
        width = max(map(len, ranges))
        taps = [[each[min(j, len(each) - 1)] for j in range(width)] for each in ranges]
        index = constant(taps, torch.int32, (size, width))
        x, winner = find_extreme(take(x, [axis], [index]), 1, largest=True)
        candidates = take(positions, [axis], [index])
        is_winner = iota(candidates.shape, 1).eq(winner.reshape(size, 1, *winner.shape[1:]))
        positions = find_extreme(candidates * is_winner.to(torch.int32), 1, largest=True)[0]
        x, positions = x.move([0], [axis]), positions.move([0], [axis])
    return [x, positions]


_RULES: dict[str, Any] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _max_pool_backward,
}
for _rank in (2, 3):
    for _name, _function in _RULES.items():
        rule(_name.format(_rank))(functools.partial(_function, rank=_rank))
