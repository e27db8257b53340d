"""What a language model's steps cost in memory, and that quantised weights give right values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.python.compare import assert_matches_cpu, normal


def scratch_bytes(function: Any, *args: Any) -> int:
    compiled = jax.jit(function).lower(*args).compile()
    return int(compiled.memory_analysis().temp_size_in_bytes)


def small_integers(dtype: Any, *shape: int) -> Any:
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(dtype)


@pytest.mark.parametrize("count", [2, 7, (5 << 20) + 1])
def test_int4_takes_half_a_byte(count: int) -> None:
    values = small_integers(jnp.int4, count)
    before = jax.devices()[0].memory_stats()["bytes_in_use"]
    x = jax.device_put(values).block_until_ready()
    assert jax.devices()[0].memory_stats()["bytes_in_use"] - before < 0.7 * count + 4096
    np.testing.assert_array_equal(np.asarray(x), values)
    np.testing.assert_array_equal(np.asarray(jax.jit(jnp.flip)(x)), values[::-1])


@pytest.mark.parametrize("rows", [1, 5, 100])
@pytest.mark.parametrize("dtype", [jnp.int8, jnp.int4, jnp.float8_e4m3fn])
def test_scanned_weights_are_never_copied(rows: int, dtype: Any) -> None:
    def layers(x: Any, weights: Any, scales: Any) -> Any:
        def layer(x: Any, own: Any) -> Any:
            groups = own[0].astype(x.dtype).reshape(-1, 64, 1024) * own[1][:, None]
            return x @ groups.reshape(1024, 1024), None

        return lax.scan(layer, x, (weights, scales))[0]

    args = normal(rows, 1024), small_integers(dtype, 2, 1024, 1024), normal(2, 16, 1024) / 150
    assert_matches_cpu(jax.jit(layers), *args, tolerance=1e-4)
    assert scratch_bytes(layers, *args) < 1 << 20


@pytest.mark.parametrize("rows", [1, 5])
def test_weights_dequantised_ahead_of_loops_are_never_copied(rows: int) -> None:
    def tokens(x: Any, weights: Any, scales: Any) -> Any:
        layers = weights.astype(x.dtype) * scales
        return lax.fori_loop(0, 3, lambda _, x: lax.scan(lambda x, w: (x @ w, 0), x, layers)[0], x)

    args = normal(rows, 1024), small_integers(jnp.int8, 2, 1024, 1024), normal(2, 1, 1024) / 150
    assert_matches_cpu(jax.jit(tokens), *args, tolerance=1e-4)
    assert scratch_bytes(tokens, *args) < 1 << 20


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("dtype", [jnp.int8, jnp.int4])
def test_a_product_for_each_group_copies_no_weights(rows: int, dtype: Any) -> None:
    def product(x: Any, weights: Any, scales: Any) -> Any:
        return (jnp.einsum("bgk,gkn->bgn", x, weights.astype(x.dtype)) * scales).sum(1)

    args = normal(rows, 16, 64), small_integers(dtype, 16, 64, 1024), normal(16, 1024) / 150
    assert_matches_cpu(jax.jit(product), *args, tolerance=1e-4)
    assert scratch_bytes(product, *args) < 1 << 20


def test_a_loss_keeps_no_f32_copy_of_its_logits() -> None:
    def loss(w: Any, x: Any, labels: Any) -> Any:
        logits = jax.nn.log_softmax((x @ w).astype(jnp.float32))
        return -jnp.take_along_axis(logits, labels[:, None], 1).mean()

    w, x = normal(64, 8192, dtype=jnp.bfloat16), normal(256, 64, dtype=jnp.bfloat16)
    labels = np.arange(256, dtype=np.int32)
    # A CPU's library gives the product in f32, beside which the gradient is stored in bf16.
    assert scratch_bytes(jax.value_and_grad(loss), w, x, labels) < 7 * 256 * 8192


def by_codebook(packed: Any, scales: Any) -> Any:
    nibbles = jnp.stack([packed >> 4, packed & 15], -1).reshape(len(packed), -1)
    return jnp.tan(jnp.linspace(-1, 1, 16))[nibbles] * scales


DEQUANTISERS: dict[str, Any] = {
    "divided": lambda packed, scales: packed.astype(np.float32) * scales / 127,
    "codebook": by_codebook,
    "bitcast": lambda packed, scales: (
        lax.bitcast_convert_type(packed, jnp.int4).reshape(len(packed), -1).astype(np.float32)
        * scales
    ),
}


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("spelling", DEQUANTISERS)
def test_other_spellings_of_weights_are_never_copied(rows: int, spelling: str) -> None:
    def product(x: Any, packed: Any, scales: Any) -> Any:
        weights = DEQUANTISERS[spelling](packed, scales)
        return x[:, : weights.shape[1]] @ weights.T

    packed = np.random.default_rng(0).integers(0, 256, (1024, 512), np.uint8)
    args = normal(rows, 1024), packed, normal(1024, 1) / 100
    assert_matches_cpu(jax.jit(product), *args, tolerance=1e-4)
    assert scratch_bytes(product, *args) < 1 << 19
