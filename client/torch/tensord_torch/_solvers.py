"""Linear algebra that is made of the factorisations that have rules."""

from typing import Any

import torch
from torch import Tensor, linalg

from tensord_torch._fallback import composite

aten = torch.ops.aten


def _factor(a: Tensor, checks: bool, name: str) -> tuple[Tensor, Tensor, Tensor]:
    packed, pivots, info = linalg.lu_factor_ex(a)
    if checks:
        aten._linalg_check_errors(info, name, is_matrix=a.dim() == 2)
    return packed, pivots, info


@composite("linalg_lu_factor_ex")
def _checked_lu(a: Tensor, pivots: bool, checks: bool) -> Any:
    return _factor(a, checks, "torch.linalg.lu_factor_ex") if pivots and checks else NotImplemented


@composite("linalg_cholesky_ex")
def _checked_cholesky(a: Tensor, upper: bool, checks: bool) -> Any:
    if not checks:
        return NotImplemented
    factor, info = linalg.cholesky_ex(a, upper=upper)
    aten._linalg_check_errors(info, "torch.linalg.cholesky_ex", is_matrix=a.dim() == 2)
    return factor, info


def _factors_transpose(op: Any, a: Tensor) -> bool:
    """Whether the op's gradient takes the LU factors that the op returns to be those of `a.mT`.

    That is so for real, row-major matrices, in ops that differ between releases of PyTorch.
    """
    upper = torch.tensor([[2.0, 1.0], [0.0, 1.0]], device="cpu")
    factors = op(upper, upper)[1] if op is aten._linalg_solve_ex else op(upper)[-2]
    return a.is_contiguous() and not a.is_complex() and not torch.equal(factors, upper)


@composite("linalg_lu_solve")
def _lu_solve(packed: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    if not left:
        return _lu_solve(packed, pivots, b.mH, True, not adjoint).mH.resolve_conj()
    order, lower, upper = torch.lu_unpack(packed, pivots)
    order = order.real.argmax(-1 if adjoint else -2) if order.numel() else pivots.long()

    def reorder(x: Tensor) -> Tensor:
        x, rows = torch.broadcast_tensors(x, order[..., None])
        return x.gather(-2, rows)

    solve = linalg.solve_triangular
    if adjoint:
        return reorder(solve(lower.mH, solve(upper.mH, b, upper=False), upper=True))
    return solve(upper, solve(lower, reorder(b), upper=False), upper=True)


@composite("_linalg_solve_ex")
def _solve(a: Tensor, b: Tensor, left: bool, checks: bool) -> tuple[Tensor, ...]:
    is_transposed = _factors_transpose(aten._linalg_solve_ex, a)
    packed, pivots, info = _factor(a.mT if is_transposed else a, checks, "torch.linalg.solve_ex")
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    x = _lu_solve(packed, pivots, b[..., None] if is_vector else b, left, is_transposed)
    return x[..., 0] if is_vector else x, packed, pivots, info


def _identity_like(a: Tensor) -> Tensor:
    return torch.eye(a.shape[-1], dtype=a.dtype, device=a.device).expand(a.shape)


@composite("linalg_inv_ex")
def _inverse(a: Tensor, checks: bool) -> tuple[Tensor, Tensor]:
    packed, pivots, info = _factor(a, checks, "linalg.inv_ex")
    return _lu_solve(packed, pivots, _identity_like(a), True, False), info


def _diagonal_and_sign(op: Any, a: Tensor) -> tuple[Tensor, ...]:
    packed, pivots, _ = linalg.lu_factor_ex(a.mT if _factors_transpose(op, a) else a)
    swaps = (pivots != torch.arange(1, a.shape[-1] + 1, device=a.device)).sum(-1)
    return packed.diagonal(0, -2, -1), 1 - 2 * (swaps % 2), packed, pivots


@composite("_linalg_det")
def _determinant(a: Tensor) -> tuple[Tensor, ...]:
    diagonal, sign, *factors = _diagonal_and_sign(aten._linalg_det, a)
    return diagonal.prod(-1) * sign, *factors


@composite("_linalg_slogdet")
def _log_determinant(a: Tensor) -> tuple[Tensor, ...]:
    diagonal, sign, *factors = _diagonal_and_sign(aten._linalg_slogdet, a)
    return diagonal.sgn().prod(-1) * sign, diagonal.abs().log().sum(-1), *factors


@composite("linalg_lu")
def _lu(a: Tensor, pivots: bool) -> Any:
    return torch.lu_unpack(*linalg.lu_factor_ex(a)[:2]) if pivots else NotImplemented


if hasattr(aten, "cholesky"):  # Newer releases of PyTorch have only linalg.cholesky.
    composite("cholesky")(lambda a, upper: linalg.cholesky(a, upper=upper))
composite("_linalg_eigvals")(lambda a: linalg.eig(a)[0])


@composite("_cholesky_solve_helper")
def _cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = factor.mH if upper else factor
    return linalg.solve_triangular(
        lower.mH, linalg.solve_triangular(lower, b, upper=False), upper=True
    )


composite("cholesky_inverse")(
    lambda factor, upper: _cholesky_solve(_identity_like(factor), factor, upper)
)


@composite("triangular_solve")
def _triangular_solve(b: Tensor, a: Tensor, upper: bool, transposes: bool, is_unit: bool) -> Any:
    x = linalg.solve_triangular(
        a.mT if transposes else a, b, upper=upper != transposes, unitriangular=is_unit
    )
    return x, a.expand(*x.shape[:-2], *a.shape[-2:]).clone()


@composite("ormqr")
def _apply_reflectors(
    a: Tensor, taus: Tensor, other: Tensor, left: bool, transposes: bool
) -> Tensor:
    q = linalg.householder_product(torch.nn.functional.pad(a, (0, a.shape[-2] - a.shape[-1])), taus)
    q = q.mH if transposes else q
    return q @ other if left else other @ q
