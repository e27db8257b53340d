"""Arrays that stay on the server."""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from safetensors.numpy import save_file

import tensord
from tests.python import harness
from tests.python.compare import normal


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: Any
    activation: Any = dataclasses.field(metadata={"static": True})


X = normal(2, 3)
TREES = {
    "array": X,
    "flat": {"a/b": X, ".pytree": X[0]},
    "nested": {"a": {"b": X, "c": [X[0], (), None]}, "a/b": (X[:0], np.int32(4)), "": X.T},
    "integer keys": {2: X, 1: X.astype(jnp.bfloat16), 3: X.astype(jnp.float8_e4m3fn), 4: X > 0},
    "ordered": collections.OrderedDict(z=X, a=X[0]),
    "dataclass": Layer(X, "relu"),
    "no arrays": {"a": None},
}


def assert_same_tree(actual: Any, expected: Any) -> None:
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert a.device in jax.devices("tensord")
        np.testing.assert_array_equal(a, e, strict=True)


@pytest.mark.parametrize("name", TREES)
def test_a_tree_comes_back(name: str) -> None:
    tensord.publish(name, TREES[name])
    assert_same_tree(tensord.lookup(name), TREES[name])


def test_an_optimiser_state_and_a_random_key() -> None:
    state, key = optax.adam(0.1).init({"w": jnp.ones(3)}), jax.random.key(3)
    tensord.publish("training", (state, key))
    found_state, found_key = tensord.lookup("training")
    assert_same_tree(found_state, state)
    assert jax.random.bits(found_key) == jax.random.bits(key)


def test_like_gives_a_class_that_cannot_be_rebuilt() -> None:
    layer = Layer(X, jnp.tanh)
    tensord.publish("layer", layer)
    assert_same_tree(tensord.lookup("layer"), {"weights": X})
    assert_same_tree(tensord.lookup("layer", like=jax.eval_shape(lambda: layer)), layer)
    with pytest.raises(ValueError, match="bias"):
        tensord.lookup("layer", like={"weights": 0, "bias": 0})
    with pytest.raises(ValueError, match=r"'weights' was published with shape .* has \(7,\)"):
        tensord.lookup("layer", like=Layer(jnp.ones(7), jnp.tanh))


def test_arrays_outlive_their_script_and_stay_on_their_device() -> None:
    harness.run_script("""
        import jax, jax.numpy as jnp, tensord
        tensord.publish("kept", {"w": jnp.arange(4.0, device=jax.devices()[1])})
    """)
    weights = tensord.lookup("kept")["w"]
    assert weights.devices() == {jax.devices()[1]}
    assert jax.jit(lambda w: w + 1, donate_argnums=0)(weights).tolist() == [1, 2, 3, 4]
    assert tensord.lookup("kept")["w"].tolist() == [0, 1, 2, 3]


def test_a_lookup_allocates_nothing() -> None:
    tensord.publish("large", {"w": jnp.ones(16 << 20, jnp.uint8)})
    before = jax.devices()[0].memory_stats()["bytes_in_use"]
    found = jax.block_until_ready([tensord.lookup("large") for _ in range(4)])
    assert jax.devices()[0].memory_stats()["bytes_in_use"] - before < 1 << 20
    assert found[3]["w"][-1] == 1


def test_names_are_listed_replaced_and_removed() -> None:
    tensord.publish("model", X)
    old = tensord.lookup("model")
    tensord.publish("model", [2 * X])
    assert_same_tree(tensord.lookup("model"), [2 * X])
    assert "model" in tensord.list_published()
    tensord.unpublish("model")
    assert "model" not in tensord.list_published()
    assert_same_tree(old, X)
    with pytest.raises(tensord.TensordError, match=r"NOT_FOUND.*model") as raised:
        tensord.lookup("model")
    assert raised.value.code == "NOT_FOUND"


def test_what_is_not_an_array_is_refused() -> None:
    with pytest.raises(TypeError, match=r"'config/name'.*str"):
        tensord.publish("bad", {"config": {"name": "gpt2"}})


def test_load_safetensors(weights_dir: Path) -> None:
    save_file({"h.0.w": X, "steps": np.arange(3)}, weights_dir / "model.safetensors")
    loaded = tensord.load_safetensors("model.safetensors", device=jax.devices()[1])
    assert_same_tree(loaded, {"h.0.w": X, "steps": np.arange(3, dtype=np.int32)})
    assert loaded["steps"].devices() == {jax.devices()[1]}
    with jax.enable_x64():
        assert tensord.load_safetensors("model.safetensors")["steps"].dtype == np.int64
    with pytest.raises(tensord.TensordError, match=r"absent\.safetensors"):
        tensord.load_safetensors("absent.safetensors")
