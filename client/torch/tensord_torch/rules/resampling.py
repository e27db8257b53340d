"""Ops that are linear along each axis: interpolation, adaptive averages, and padding from inside.

Each axis's weights are found by running PyTorch's own op on an identity matrix. So they follow its
conventions exactly, and the gradient is the same sum with the matrix transposed.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tensord_torch._arrays import take, total
from tensord_torch._hlo import Array, constant, where
from tensord_torch._planning import result_shape, rule
from tensord_torch._schemas import find_op

_LONGEST_AXIS = 4096  # Its identity matrix takes the square of this.
_OTHERS = 2  # The size of the other axes. Antialiasing on the CPU is wrong for a width of 1.

# Gives the op's further arguments for resampling only one axis, from the call's own.
Settings = Callable[[int, int, list[Any]], list[Any]]


def _only(axis: int, values: list[Any], neutral: Any) -> list[Any]:
    return [value if each == axis else neutral for each, value in enumerate(values)]


def _interpolation(rank: int, axis: int, given: list[Any]) -> list[Any]:
    return [_only(axis, given[0], _OTHERS), *given[1:-rank], *_only(axis, given[-rank:], None)]


def _averaging(rank: int, axis: int, given: list[Any]) -> list[Any]:
    return [_only(axis, list(given[0]) * (rank // len(given[0])), _OTHERS)]


def _padding(rank: int, axis: int, given: list[Any]) -> list[Any]:
    return [[width if i // 2 == rank - 1 - axis else 0 for i, width in enumerate(given[0])]]


def _weigh(x: Array, axis: int, matrix: torch.Tensor) -> Array:
    """matrix @ x along the axis, where a weight of zero hides even a NaN."""
    width = max(int((matrix != 0).sum(1).max()), 1)
    taps = (matrix == 0).to(torch.uint8).argsort(dim=1, stable=True)[:, :width]
    weights = matrix.gather(1, taps)
    values = take(x, [axis], [constant(taps.tolist(), torch.int32, taps.shape)])
    if not (weights == 1).all():
        factors = constant(weights.tolist(), x.dtype, taps.shape).spread(values.shape, [0, 1])
        values = where(factors.eq(0), 0, values * factors)
    return total(values, [1]).reshape(len(matrix), *values.shape[2:]).move([0], [axis])


def _resample(
    x: Array, source: Any, given: list[Any], how: tuple[str, int, Settings], *, back: bool
) -> Any:
    name, rank, settings = how
    if max(source[-rank:]) > _LONGEST_AXIS or (x.dtype == torch.uint8 and "pad" not in name):
        return NotImplemented
    x = x.widen()
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    for axis, length in enumerate(source[-rank:]):
        identity = torch.eye(length, dtype=dtype, device="cpu")
        image = identity.reshape(1, length, *_only(axis, [length] * rank, 1))
        image = image.expand(1, length, *_only(axis, [length] * rank, _OTHERS)).contiguous()
        resampled = find_op(name)(image, *settings(rank, axis, given))
        matrix = resampled[0, :, *_only(axis, [slice(None)] * rank, 0)]
        if not torch.equal(matrix, identity):
            x = _weigh(x, x.rank - rank + axis, matrix if back else matrix.T)
    return x


def _forward(x: Array, *given: Any, how: Any) -> Any:
    return _resample(x, x.shape, list(given), how, back=False)


def _backward(g: Array, *given: Any, how: Any) -> Any:
    own = {
        _interpolation: [given[0], *given[2:]],
        _averaging: [g.shape[-how[1] :]],
        _padding: list(given[1:]),
    }[how[2]]
    return _resample(g, result_shape(), own, how, back=True)


def _register(name: str, rank: int, settings: Settings) -> None:
    how = name, rank, settings
    rule(name)(functools.partial(_forward, how=how))
    rule(f"{name}_backward")(functools.partial(_backward, how=how))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name in ("upsample_nearest", "_upsample_nearest_exact", f"upsample_{_linear}"):
        _register(f"{_name}{_rank}d", _rank, _interpolation)
    for _name in ("reflection_pad", "replication_pad"):
        _register(f"{_name}{_rank}d", _rank, _padding)
for _name in ("upsample_bicubic2d", "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa"):
    _register(_name, 2, _interpolation)
for _rank in (2, 3):
    _register(f"_adaptive_avg_pool{_rank}d", _rank, _averaging)
