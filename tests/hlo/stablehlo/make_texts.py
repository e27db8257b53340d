"""Rewrites texts/: small programs as JAX prints them. Needs JAX 0.12 or later.

Each has a pretty form with locations, and a generic form. Like a `checked_*` artifact, it takes no
arguments and returns pairs: a value that it computes, and what XLA's CPU back end gave for it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import make_artifacts as programs
import numpy as np
from jax import lax
from make_artifacts import HERE, X


def chlo() -> list[Any]:
    """The ops that JAX prints but never exports."""
    z = (X + 1j * X[::-1]).astype(np.complex64)
    start = np.array([1, 1, -2, 0, 0, 0, 3, np.inf, 1e-30], "f")
    goal = np.array([2, -5, 0, 1, -1, -0.0, 3, 0, 0], "f")
    next_bits = lax.bitcast_convert_type(lax.nextafter(start, goal), np.int32)
    unary = [lax.erf, lax.acos, lax.asin, lax.asinh, lax.atan, lax.atanh, lax.square]
    return [
        *(f(X) for f in unary),
        *(f(x) for f in (lax.sinh, lax.cosh) for x in (X, z)),
        lax.acosh(X + 2),
        lax.square(z),
        *lax.top_k(X, 2),
        next_bits,
    ]


def long_constants() -> list[Any]:
    """MLIR prints more than 100 elements as a string of their bytes."""
    ramp = np.arange(101) % 7 - 3
    values = [ramp > 0, ramp.astype(jnp.int4), ramp.astype(jnp.bfloat16)]
    return [lax.convert_element_type(value, np.int8) for value in values]


def write(program: Callable[[], list[Any]]) -> None:
    expected = [np.asarray(value) for value in jax.jit(program)()]
    paired = jax.jit(lambda: list(zip(program(), expected, strict=True)))
    # For the CPU, JAX would call LAPACK instead of using StableHLO's own ops.
    lowered = paired.trace().lower(lowering_platforms=("tpu",))
    module: Any = lowered.compiler_ir()
    forms = {
        "pretty": lowered.as_text(debug_info=True),
        "generic": module.operation.get_asm(print_generic_op_form=True),
    }
    for form, text in forms.items():
        (HERE / "texts" / f"{program.__name__}_{form}.mlir").write_text(text)


def main() -> None:
    # Keep constants in the text rather than in arguments, and folders out of the locations.
    jax.config.update("jax_embedded_constants_max_bytes", 1 << 20)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    jax.config.update("jax_traceback_in_locations_limit", 2)
    write(chlo)
    write(long_constants)
    for name in "constants", "movement", "reductions", "algebra", "control_flow":
        write(getattr(programs, name))


if __name__ == "__main__":
    main()
