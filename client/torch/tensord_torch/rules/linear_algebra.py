"""Factorisations and Fourier transforms, which the daemon runs whole."""

import math
from typing import Any

import torch

from tensord_torch._arrays import reduce, take
from tensord_torch._hlo import (
    Array,
    common_shape,
    custom_call,
    emit,
    iota,
    where,
    with_size,
)
from tensord_torch._planning import result_shape, result_type, rule

_INT = torch.int32


def _has_elements(a: Any, *_: Any) -> bool:
    return bool(a.numel())


def _diagonal(a: Array) -> Array:
    positions = iota([min(a.shape[-2:])], 0)
    return take(a, [a.rank - 2, a.rank - 1], [positions, positions]).move([0], [-1])


def _first_true(flags: Array) -> Array:
    """Counted from one along the last axis, as LAPACK's `info` is. Zero if there is none."""
    length = flags.shape[-1]
    first = reduce("minimum", where(flags, iota(flags.shape, -1), length), [flags.rank - 1])
    return where(first.eq(length), 0, first + 1)


def _triangle(a: Array, *, upper: bool) -> Array:
    rows, columns = iota(a.shape, -2), iota(a.shape, -1)
    return where(rows <= columns if upper else rows >= columns, a, 0)


@rule("linalg_cholesky_ex", accepts=lambda a, _, checks: bool(a.numel()) and not checks)
def _cholesky(a: Array, upper: bool, _: bool) -> list[Array]:
    factor = emit("cholesky", [a], a.dtype, a.shape, lower=not upper)
    diagonal = _diagonal(factor)
    return [_triangle(factor, upper=upper), _first_true(diagonal.ne(diagonal))]


@rule("linalg_solve_triangular")
def _solve_triangular(a: Array, b: Array, upper: bool, left: bool, is_unit: bool) -> Array:
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    a, b = (each.spread(batch + each.shape[-2:]) for each in (a, b))
    options = {"left_side": left, "lower": not upper, "unit_diagonal": is_unit}
    return emit("triangular-solve", [a, b], b.dtype, b.shape, transpose_a="NO_TRANSPOSE", **options)


@rule(
    "linalg_lu_factor_ex",
    accepts=lambda a, pivots, checks: bool(a.numel()) and pivots and not checks,
)
def _lu(a: Array, *_: Any) -> list[Array]:
    results = [(a.dtype, a.shape), (_INT, result_shape(1)), (_INT, a.shape[:-1])]
    packed, pivots, _order = custom_call("LuDecomposition", [a], results)
    return [packed, pivots + 1, _first_true(_diagonal(packed).eq(0))]


@rule("lu_unpack", accepts=_has_elements)
def _lu_unpack(packed: Array, pivots: Array, wants_factors: bool, wants_order: bool) -> list[Any]:
    return [
        _permutation_matrix(packed, pivots) if wants_order else 0,
        *(_lower_and_upper(packed) if wants_factors else (0, 0)),
    ]


def _permutation_matrix(packed: Array, pivots: Array) -> Array:
    rows = packed.shape[-2]
    results = [(_INT, packed.shape[:-1])]
    (order,) = custom_call("cu_lu_pivots_to_permutation", [pivots - 1], results)
    return iota((*packed.shape[:-1], rows), -2).eq(order.reshape(*order.shape[:-1], 1, rows))


def _lower_and_upper(packed: Array) -> list[Array]:
    least = min(packed.shape[-2:])
    lower = packed.slice(-1, 0, least)
    is_diagonal = iota(lower.shape, -1).eq(iota(lower.shape, -2))
    return [
        where(is_diagonal, 1, _triangle(lower, upper=False)),
        _triangle(packed.slice(-2, 0, least), upper=True),
    ]


@rule(
    "geqrf",
    accepts=_has_elements,
    meta=lambda a: [a.mT.contiguous().mT, a.new_empty(*a.shape[:-2], min(a.shape[-2:]))],
)
def _packed_qr(a: Array) -> list[Array]:
    taus = (*a.shape[:-2], min(a.shape[-2:]))
    return custom_call("Qr", [a], [(a.dtype, a.shape), (a.dtype, taus)])


@rule("linalg_householder_product", accepts=lambda _, taus: bool(taus.numel()))
def _reflectors(a: Array, taus: Array) -> Array:
    target = "ProductOfElementaryHouseholderReflectors"
    return custom_call(target, [a, taus], [(a.dtype, a.shape)])[0]


@rule("linalg_qr", accepts=_has_elements)
def _qr(a: Array, mode: str) -> list[Any]:
    packed, taus = _packed_qr(a)
    width = result_shape(1)[-2]
    q = 0 if mode == "r" else _reflectors(packed.pad(-1, 0, width - a.shape[-1]), taus)
    return [q, _triangle(packed.slice(-2, 0, width), upper=True)]


@rule("_linalg_eigh")
def _eigh(a: Array, triangle: str, wants_vectors: bool) -> list[Any]:
    results = [(a.dtype, a.shape), (a.dtype.to_real(), a.shape[:-1])]
    vectors, values = custom_call("Eigh", [a], results, f"{int(triangle in 'Ll')},1,100,1e-6")
    return [values, vectors if wants_vectors else 0]


@rule("_linalg_svd", accepts=_has_elements)
def _svd(a: Array, is_full: bool, wants_vectors: bool, _: Any) -> list[Any]:
    results = [(result_type(i), result_shape(i)) for i in ((1, 0, 2) if wants_vectors else (1,))]
    kind = "no" if not wants_vectors else "all" if is_full else "thin"
    values, *vectors = custom_call("Svd", [a], results, f"{kind}_vectors")
    return [vectors[0], values, vectors[1]] if wants_vectors else [0, values, 0]


@rule("linalg_eig")
def _eig(a: Array) -> list[Array]:
    results = [(result_type(i), result_shape(i)) for i in range(2)]
    return custom_call("Eig", [a], results, "right_vectors")


def _transform(kind: str, x: Array, dtype: Any, lengths: list[int], last: int) -> Array:
    return emit("fft", [x], dtype, with_size(x.shape, -1, last), fft_type=kind, fft_length=lengths)


def _complex_transform(x: Array, dims: list[int], *, forward: bool) -> Array:
    """The inverse divides by the number of points. One op takes at most three axes."""
    for start in range(0, len(dims), 3):
        axes = dims[start : start + 3]
        last = range(-len(axes), 0)
        moved = x.move(axes, last)
        lengths = [x.shape[axis] for axis in axes]
        x = _transform("FFT" if forward else "IFFT", moved, x.dtype, lengths, lengths[-1]).move(
            last, axes
        )
    return x


def _normalized(x: Array, points: int, mode: int, *, forward: bool) -> Array:
    """The modes divide by one, by the root of the number of points, and by that number."""
    factor = (1 if forward else points) / points ** (mode / 2)
    return x if factor == 1 else x * factor


@rule("_fft_c2c")
def _fft(x: Array, dims: list[int], mode: int, forward: bool) -> Array:
    points = math.prod(x.shape[dim] for dim in dims)
    return _normalized(_complex_transform(x, dims, forward=forward), points, mode, forward=forward)


@rule("_fft_r2c")
def _real_fft(x: Array, dims: list[int], mode: int, is_half: bool) -> Any:
    if not is_half:
        return _fft(x.to(result_type()), dims, mode, True)
    length = x.shape[dims[-1]]
    half = _transform("RFFT", x.move(dims[-1:], [-1]), result_type(), [length], length // 2 + 1)
    whole = _complex_transform(half.move([-1], dims[-1:]), dims[:-1], forward=True)
    return _normalized(whole, math.prod(x.shape[dim] for dim in dims), mode, forward=True)


@rule("_fft_c2r")
def _inverse_real_fft(x: Array, dims: list[int], mode: int, length: int) -> Array:
    half = _complex_transform(x, dims[:-1], forward=False).move(dims[-1:], [-1])
    half = half.pad(-1, 0, length // 2 + 1 - half.shape[-1])
    whole = _transform("IRFFT", half, result_type(), [length], length).move([-1], dims[-1:])
    return _normalized(whole, math.prod(whole.shape[dim] for dim in dims), mode, forward=False)
