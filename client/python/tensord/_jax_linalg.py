"""Lowers JAX's factorisations to the custom calls that the daemon runs whole."""

from collections.abc import Callable
from typing import Any

import jax


def _call(target: str, ctx: Any, *operands: Any, config: str = "") -> Any:
    from jax._src import core
    from jax._src.interpreters import mlir

    results = ctx.avals_out
    shapes = None
    if not all(core.is_constant_shape(result.shape) for result in results):
        shapes = [mlir.eval_dynamic_shape_as_tensor(ctx, result.shape) for result in results]
    ir = mlir.ir
    types = [
        ir.RankedTensorType.get(
            [
                size if core.is_constant_dim(size) else ir.ShapedType.get_dynamic_size()
                for size in result.shape
            ],
            mlir.dtype_to_ir_type(result.dtype),
        )
        for result in results
    ]
    return mlir.custom_call(
        target,
        result_types=types,
        operands=operands,
        backend_config=config,
        api_version=1,
        result_shapes=shapes,
    ).results


def _as_function(function: Callable[[Any], Any], ctx: Any, a: Any) -> Any:
    from jax._src.interpreters import mlir

    return mlir.lower_fun(function, multiple_results=True)(ctx, a)


def _eigh(ctx: Any, a: Any, *, lower: bool, subset_by_index: Any, **_: Any) -> Any:
    if subset_by_index is None:
        return _call("Eigh", ctx, a, config=f"{int(lower)},1,100,1e-6")

    def some(a: Any) -> Any:
        both = jax.lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
        return [each[..., slice(*subset_by_index)] for each in both]

    return _as_function(some, ctx, a)


def _svd(
    ctx: Any, a: Any, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, **_: Any
) -> Any:
    if subset_by_index is None or subset_by_index == (0, min(ctx.avals_in[0].shape[-2:])):
        vectors = "no" if not compute_uv else "all" if full_matrices else "thin"
        return _call("Svd", ctx, a, config=f"{vectors}_vectors")

    def some(a: Any) -> Any:
        chosen = slice(*subset_by_index)
        u, s, vh = jax.lax.linalg.svd(a, full_matrices=False)
        return [s[..., chosen], u[..., chosen], vh[..., chosen, :]][: len(ctx.avals_out)]

    return _as_function(some, ctx, a)


def _eig(
    ctx: Any, a: Any, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any
) -> Any:
    sides = compute_left_eigenvectors + 2 * compute_right_eigenvectors
    return _call("Eig", ctx, a, config=f"{('no', 'left', 'right', 'all')[sides]}_vectors")


def _schur(ctx: Any, a: Any, *, compute_schur_vectors: bool, sort_eig_vals: bool, **_: Any) -> Any:
    if sort_eig_vals:
        raise NotImplementedError("schur cannot sort its eigenvalues, as on JAX's CPU")
    return _call("Schur", ctx, a, config="all_vectors" if compute_schur_vectors else "no_vectors")


# By the name of the primitive.
RULES: dict[str, Callable[..., Any]] = {
    "eig": _eig,
    "eigh": _eigh,
    "geqp3": lambda ctx, a, order, **_: _call("PivotedQr", ctx, a, order),
    "hessenberg": lambda ctx, a: _call("Hessenberg", ctx, a),
    "lu": lambda ctx, a: _call("LuDecomposition", ctx, a),
    "schur": _schur,
    "svd": _svd,
    "tridiagonal": lambda ctx, a, lower: _call(
        "Tridiagonal", ctx, a, config="lower" if lower else "upper"
    ),
}
