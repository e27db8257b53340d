"""What JAX programs use gives the same values as on the CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.sparse.linalg import spsolve

from tests.python.compare import assert_matches_cpu, normal

Function = Callable[..., Any]


def loss(x: Any, y: Any) -> Any:
    return jax.nn.logsumexp(jnp.tanh(x @ y.T) * jax.nn.gelu(x).mean())


def recurrence(x: Any, y: Any) -> Any:
    return lax.scan(lambda h, row: (jnp.tanh(h + row), h.sum()), y[0], x)


def image_loss(x: Any, y: Any) -> Any:
    features = lax.conv(x[None, None], y[:3, :3][None, None], (1, 1), "SAME")
    return lax.reduce_window(features, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").sum()


PROGRAMS: dict[str, Function] = {
    "jit": jax.jit(loss),
    "eager": lambda x, y: (x[1:, ::2].T * 2 - y[0, 0], jnp.where(x > 0, x, y).max(0), x.argmax()),
    "grad": jax.jit(jax.grad(loss, (0, 1))),
    "eager grad": jax.grad(loss),
    "vmap": jax.jit(jax.vmap(jnp.convolve)),
    "scan": jax.jit(recurrence),
    "grad of scan": jax.jit(jax.grad(lambda x, y: recurrence(x, y)[1].sum())),
    "while_loop": lambda x, y: lax.while_loop(lambda v: abs(v).sum() < 1e3, lambda v: 2 * v, x + y),
    "cond": jax.jit(lambda x, y: [lax.cond(s * x[0, 0] > 0, jnp.sin, jnp.cos, y) for s in (1, -1)]),
    "remat": jax.jit(jax.grad(jax.checkpoint(loss))),
    "convolution and pooling": jax.jit(jax.grad(image_loss, (0, 1))),
    "sort and top_k": jax.jit(lambda x, y: (jnp.argsort(x), lax.top_k(y, 3), jnp.cumsum(x, 1))),
    "approx_max_k": jax.jit(lambda x, y: lax.approx_max_k(x + y, 2)),
    "scatter": jax.jit(lambda x, y: x.at[jnp.array([0, 2, 0])].add(y[:3])),
    "special functions": jax.jit(lambda x, y: (lax.erf(x), lax.lgamma(abs(y)), jnp.arcsinh(x))),
    "fft": jax.jit(lambda x, y: (jnp.fft.fft2(x + 1j * y), jnp.fft.irfft(jnp.fft.rfft(x, 7), 7))),
    "one-device pmap": lambda x, y: jax.pmap(
        lambda v: lax.psum(v, "i"), "i", devices=list(x.devices())
    )((x + y)[None]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name: str) -> None:
    assert_matches_cpu(PROGRAMS[name], normal(6, 8), normal(8, 6).T)


def test_x64_keeps_its_precision() -> None:
    with jax.enable_x64():
        x = normal(6, 8, dtype=np.float64)
        assert_matches_cpu(jax.jit(jax.grad(loss)), x, 2 * x, tolerance=1e-13)
        assert (jnp.arange(3) << 40).tolist() == [0, 1 << 40, 2 << 40]


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_random_bits_are_those_of_the_cpu(implementation: str) -> None:
    def draw() -> Any:
        keys = jax.random.split(jax.random.key(7, impl=implementation), 4)
        return (
            jax.random.bits(keys[0], (3, 5)),
            jax.random.uniform(jax.random.fold_in(keys[1], 3), (100,)),
            jax.random.randint(keys[2], (9,), -5, 1000),
            jax.random.permutation(keys[3], 50),
        )

    assert_matches_cpu(jax.jit(draw), tolerance=0)


def test_random_normal() -> None:
    assert_matches_cpu(lambda: jax.random.normal(jax.random.key(0), (1000,)))


def by_eigh(a: Any) -> Any:
    values, vectors = jnp.linalg.eigh(a + a.conj().mT)
    return values, (vectors * values[..., None, :]) @ vectors.conj().mT


def by_svd(a: Any) -> Any:
    u, s, vh = jnp.linalg.svd(a[..., :4], full_matrices=False)
    return s, (u * s[..., None, :]) @ vh


def test_a_large_system_is_solved() -> None:
    a = normal(600, 600) / 25 + 3 * np.eye(600, dtype=np.float32)
    assert_matches_cpu(jax.jit(jnp.linalg.solve), a[::-1], normal(600, 3), tolerance=1e-4)


def by_schur(a: Any) -> Any:
    t, z = jax.scipy.linalg.schur(a)
    return abs(t), z @ t @ z.conj().mT


def test_lapack_keeps_tiny_values_beside_huge_ones() -> None:
    a = jnp.diag(jnp.array([1e20, 1, 1e-20]))
    np.testing.assert_allclose(jnp.linalg.svdvals(a), [1e20, 1, 1e-20], rtol=1e-5)


@pytest.mark.parametrize("place", [(0, 5), (5, 0), (11, 11)])
def test_nan_reaches_what_it_does_on_the_cpu(place: tuple[int, int]) -> None:
    a = normal(12, 12)
    a[place] = np.nan

    def results(a: Any) -> Any:
        return jnp.isnan(jnp.linalg.inv(a)), jnp.isnan(jnp.linalg.qr(a).Q)

    assert_matches_cpu(results, a, tolerance=0)


# The signs of eigenvectors and singular vectors are free, so those are compared as products.
LINEAR_ALGEBRA: dict[str, Function] = {
    "solve": lambda a: jnp.linalg.solve(a, a.mT),
    "inv": jnp.linalg.inv,
    "det": jnp.linalg.det,
    "cholesky": lambda a: jnp.linalg.cholesky(a @ a.conj().mT),
    "qr": jnp.linalg.qr,
    "eigh": by_eigh,
    "svd": by_svd,
    "eig": jnp.linalg.eig,
    "hessenberg": jax.scipy.linalg.hessenberg,
    "pivoted qr": lambda a: jax.scipy.linalg.qr(a, pivoting=True),
    "schur": by_schur,
    "tridiagonal": lax.linalg.tridiagonal,
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_linear_algebra(name: str, dtype: Any) -> None:
    matrices = normal(2, 6, 6, dtype=dtype) + 4 * np.eye(6, dtype=dtype)
    assert_matches_cpu(jax.jit(LINEAR_ALGEBRA[name]), matrices, tolerance=2e-4)


def test_a_primitive_with_no_lowering_fails_by_name() -> None:
    with pytest.raises(NotImplementedError, match=r"'spsolve'.*tensord"):
        spsolve(jnp.ones(2), jnp.arange(2), jnp.arange(3), jnp.ones(2))


def test_a_dots_algorithm_rounds_its_operands() -> None:
    x = normal(6, 8)
    rounded = x.astype(jnp.bfloat16).astype(np.float32)
    product = jax.jit(lambda a: jnp.dot(a, a.T, precision="BF16_BF16_F32"))(x)
    np.testing.assert_allclose(product, rounded @ rounded.T, rtol=1e-5, atol=1e-5)
