"""What libraries ask of the platform that they run on."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

from tests.python import harness
from tests.python.compare import normal

FAKE_GPU = harness.ROOT / "build/tests/backends/fake_hip/libamdhip64.so.7"


def test_a_cpu_daemon_is_a_cpu_and_has_no_gpu() -> None:
    assert jax.devices()[0].platform == jax.default_backend() == "cpu"
    assert jax.devices(jax.default_backend()) == jax.devices() != jax.devices("cpu")
    assert jax.devices() == jax.devices("tensord") != jax.devices("cpu")
    with pytest.raises(RuntimeError, match="gpu"):
        jax.devices("gpu")


@pytest.mark.skipif(not FAKE_GPU.exists(), reason="./dev test builds the fake GPU")
def test_the_daemons_gpus_are_found_by_name(tmp_path: Path, monkeypatch: Any) -> None:
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(FAKE_GPU))
        with harness.daemon(tmp_path, "--backends", "rocm,cpu") as server:
            patch.undo()
            script = """
                import jax, numpy, tensord
                for _ in range(2):
                    gpus = jax.devices("gpu")
                    assert gpus == jax.local_devices(backend="rocm") == jax.devices()[:-1]
                    assert jax.device_count("gpu") == len(gpus)
                    x = jax.device_put(numpy.arange(2), gpus[0])
                    print(jax.default_backend(), x.device.platform, jax.devices()[-1].platform, x)
                    tensord.reconnect()
            """
            output = harness.run_script(script, TENSORD_ADDRESS=server.address)
    assert output == 2 * "gpu gpu cpu [0 1]\n"


def foreign(x: Any) -> Any:
    return jax.ffi.ffi_call("a_local_kernel", x)(x)


@pytest.mark.parametrize(
    "branches",
    [
        {"cuda": jnp.cos, "cpu": jnp.sin, "default": jnp.cos},
        {"tpu": jnp.cos, "default": jnp.sin},
        {"tpu": jnp.cos, "cuda": jnp.sin},
        {"cpu": jnp.cos, "tensord": jnp.sin},
    ],
)
def test_the_nearest_branch_is_taken(branches: dict[str, Any]) -> None:
    def function(x: Any) -> Any:
        return lax.platform_dependent(x, **branches)

    for run in (function, jax.jit(function)):
        np.testing.assert_allclose(run(1.0), np.sin(1), rtol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.grad(function))(1.0), np.cos(1), rtol=1e-6)


def test_a_branch_that_calls_local_code_gives_way_to_the_default() -> None:
    assert (
        jax.jit(lambda x: lax.platform_dependent(x, cpu=foreign, default=lambda x: -x))(1.0) == -1
    )


@pytest.mark.parametrize("platforms", [["cpu"], ["cuda"], ["tpu", "cuda", "cpu"]])
@pytest.mark.parametrize("shape", ["4, 4", "n, n"])
def test_an_export_for_other_platforms_is_called(platforms: list[str], shape: str) -> None:
    a = normal(4, 4)
    wanted = jax.ShapeDtypeStruct(export.symbolic_shape(shape), a.dtype)
    function = jax.jit(lambda x: jnp.linalg.qr(x)[1] ** 2)
    result = export.export(function, platforms=platforms)(wanted).call(a)
    assert result.device == jax.devices("tensord")[0]
    np.testing.assert_allclose(result, np.linalg.qr(a)[1] ** 2, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "local_window_size": (3, 0)},
        {"key_value_seq_lengths": np.array([5, 8], np.int32), "bias": normal(2, 4, 8, 8)},
    ],
)
def test_attention_that_asks_for_cudnn(options: dict[str, Any]) -> None:
    q, k = normal(2, 8, 4, 16), normal(2, 8, 2, 16)

    def loss(q: Any, implementation: Any) -> Any:
        attended = jax.nn.dot_product_attention(q, k, -k, implementation=implementation, **options)
        return (attended**2).sum()

    found = [jax.jit(jax.grad(loss), static_argnums=1)(q, each) for each in ("cudnn", "xla")]
    np.testing.assert_allclose(found[0], found[1], atol=1e-5)


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_host_memory_kinds(kind: str) -> None:
    device = jnp.zeros(()).sharding
    host = device.with_memory_kind(kind)
    x = normal(3, 5)
    parked = jax.device_put(x, host)
    there_and_back = jax.jit(
        lambda y: jax.device_put(y, device.with_memory_kind("device")) * 2, out_shardings=host
    )
    doubled = there_and_back(parked)
    back = jax.device_put(doubled, device.with_memory_kind("device"))
    assert [y.sharding.memory_kind for y in (parked, doubled, back)] == [kind, kind, "device"]
    np.testing.assert_array_equal(back, 2 * x)


def test_mjx_steps_a_model_as_mujoco_does() -> None:
    import mujoco
    from mujoco import mjx

    model = mujoco.MjModel.from_xml_string("""
        <mujoco><worldbody>
          <geom type="plane" size="1 1 0.1"/>
          <body pos="0 0 0.105"><freejoint/><geom size="0.1"/></body>
        </worldbody></mujoco>""")
    expected = mujoco.MjData(model)
    mujoco.mj_step(model, expected, 40)
    on_device, data, step = mjx.put_model(model), mjx.make_data(model), jax.jit(mjx.step)
    for _ in range(40):
        data = step(on_device, data)
    assert data.qpos.device == jax.devices("tensord")[0]
    np.testing.assert_allclose(data.qpos, expected.qpos, atol=1e-4)
