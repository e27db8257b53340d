"""Rewrites artifacts/ from the programs here and in programs.mlir. Needs JAX 0.12 or later.

Each `checked_*` artifact takes no arguments, and returns pairs: a value that it computes, and what
XLA's CPU back end gave for that value.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.lib import _jax
from jaxlib.mlir.dialects import stablehlo

HERE = Path(__file__).parent
NEWEST = "1.25.0"

X = np.array([[0.5, -0.25, 0.75, 0.125], [-0.5, 0.375, 0.0, 0.875], [0.25, 0.625, -0.75, 0.5]], "f")
IMAGE = np.sin(np.arange(2 * 5 * 6 * 4, dtype="f")).reshape(2, 5, 6, 4)
BITS = np.array([5, -3, 0, 1 << 20], np.int32)
ROWS = np.array([2, 0, 2], np.int32)


def elementwise() -> list[Any]:
    unary = [lax.abs, lax.cbrt, lax.ceil, lax.cos, lax.exp, lax.expm1, lax.floor, lax.is_finite]
    unary += [lax.log1p, lax.logistic, lax.neg, lax.round, lax.sign, lax.sin, lax.tan, lax.tanh]
    binary = [lax.atan2, lax.sub, lax.max, lax.min, lax.eq, lax.ne, lax.ge, lax.gt, lax.le, lax.lt]
    bitwise = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.div, lax.rem, lax.shift_left]
    bitwise += [lax.shift_right_arithmetic, lax.shift_right_logical]
    return [
        *(f(X) for f in unary),
        *(f(X + 2) for f in (lax.log, lax.rsqrt, lax.sqrt)),
        *(f(X, X[::-1]) for f in binary),
        *(f(BITS) for f in (lax.bitwise_not, lax.clz, lax.population_count)),
        *(f(BITS, np.int32(3)) for f in bitwise),
        lax.clamp(np.float32(0), X, np.float32(0.5)),
        lax.reduce_precision(X / 3, exponent_bits=5, mantissa_bits=3),
        lax.bitcast_convert_type(X, np.uint8),
    ]


def base_two() -> list[Any]:
    return [jnp.exp2(X * 8), jnp.log2(X + 2), jnp.floor(jnp.log2(np.array([8, 2**13, 2**29], "f")))]


def composites() -> list[Any]:
    unary = [lax.erf, lax.acos, lax.asin, lax.asinh, lax.atanh, lax.sinh, lax.cosh]
    squared = lax.composite(lambda x: x * x, name="user.squared")
    return [*(f(X) for f in unary), lax.acosh(X + 2), *lax.top_k(X, 2), squared(X)]


def constants() -> list[Any]:
    narrow = [jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int4, jnp.uint8]
    truths = [np.arange(11) % 3 == 0, np.ones(20, bool), np.array([True, False]), np.zeros(9, bool)]
    values = [np.array([-3, 0, 6]).astype(t) for t in narrow] + truths
    return [
        *(lax.convert_element_type(v, np.float32) for v in values),
        jnp.imag(np.array([1 + 2j, 3 - 4j], np.complex64)),
        jnp.negative(np.zeros((0, 3), "f")),
    ]


def movement() -> list[Any]:
    return [
        lax.slice(IMAGE, (1, 0, 1, 0), (2, 5, 6, 1), (1, 2, 3, 1)),
        lax.pad(X, np.float32(9), [(1, 2, 0), (-1, 0, 1)]),
        lax.rev(lax.transpose(X, (1, 0)), (1,)).reshape(2, 6),
        lax.concatenate([X, lax.broadcasted_iota(np.float32, (3, 2), 1)], 1),
        lax.dynamic_update_slice(X, lax.dynamic_slice(X, (2, 1), (2, 2)), (0, 0)),
        jnp.asarray(X)[ROWS, 1:3],
        jax.vmap(lambda row, i: row[i])(X, ROWS),
        jnp.asarray(X).at[ROWS].add(X),
        jax.vmap(lambda row, i: row.at[i].set(7))(X, ROWS),
        *lax.optimization_barrier((X, BITS)),
    ]


def reductions() -> list[Any]:
    def pool(image: Any) -> Any:
        return lax.reduce_window(image, -np.inf, lax.max, (2, 3), (2, 1), [(0, 1), (2, 0)])

    return [
        jnp.sum(IMAGE, axis=(0, 2)),
        jnp.argmax(X, axis=1),
        pool(X),
        jax.grad(lambda x: pool(x).sum())(X),
        lax.reduce_window(X, 0.0, lax.add, (2, 2), (1, 1), "VALID", (2, 1), (1, 3)),
        *lax.sort((X, -X), dimension=0),
    ]


def algebra() -> list[Any]:
    kernel = IMAGE[:, :3, :2, :]
    square = X @ X.T + np.eye(3, dtype="f")
    return [
        lax.dot_general(IMAGE, IMAGE, (((1, 3), (1, 3)), ((0,), (0,))), precision="highest"),
        lax.conv_general_dilated(
            IMAGE, kernel, (2, 1), [(1, 0), (-1, 2)], (1, 2), (2, 1), ("NHWC", "HWIO", "NCHW"), 2
        ),
        jnp.fft.irfft(jnp.fft.ifft(jnp.fft.fft(jnp.fft.rfft(X)) * 2)),
        lax.linalg.triangular_solve(square, X, left_side=True, lower=True, transpose_a=True),
        jnp.tril(lax.linalg.cholesky(square)),
    ]


def control_flow() -> list[Any]:
    outer = jnp.sin(X)

    def step(i: Any, total: Any) -> Any:
        return lax.cond(i % 2 == 0, lambda: total + outer, lambda: total * X[0])

    branches = [lambda: (outer, 1), lambda: (outer + 1, 2), lambda: (jnp.asarray(X), 3)]
    return [
        lax.fori_loop(0, jnp.sum(ROWS), step, jnp.zeros_like(X)),
        *lax.switch(jnp.min(ROWS) + 1, branches),
        *lax.scan(lambda carry, row: (carry + row, carry * outer[0]), X[0], X),
    ]


def sharded_random() -> list[Any]:
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    return [lax.with_sharding_constraint(jax.random.bits(jax.random.key(1), (4,)), sharding)]


def write(name: str, artifact: bytes) -> None:
    (HERE / "artifacts" / f"{name}.mlirbc").write_bytes(artifact)


def write_checked(program: Callable[[], list[Any]], version: str) -> None:
    expected = [np.asarray(value) for value in jax.jit(program)()]
    paired = jax.jit(lambda: list(zip(program(), expected, strict=True)))
    # For the CPU, JAX would call LAPACK instead of using StableHLO's own ops.
    text = paired.trace().lower(lowering_platforms=("tpu",)).as_text()
    # As jax.export does, but for any version and without the source's paths.
    artifact = _jax.mlir.serialize_portable_artifact(text, version, True)
    write(f"checked_{program.__name__}_{version}", artifact)


def main() -> None:
    for program in elementwise, composites, constants, movement, reductions, algebra, control_flow:
        write_checked(program, "1.13.0")
    for program in base_two, composites, sharded_random:
        write_checked(program, NEWEST)
    for program in elementwise, algebra:
        write_checked(program, "1.4.0")
    parts = re.split(r"^// ==== (\w+)\n", (HERE / "programs.mlir").read_text(), flags=re.MULTILINE)
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        write(name, stablehlo.serialize_portable_artifact_str(text, NEWEST))


if __name__ == "__main__":
    main()
