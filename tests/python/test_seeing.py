"""What a script can find out about its own run."""

import gzip
import json
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.python.compare import normal


def test_a_trace_has_the_devices_steps_and_the_clients_waits(tmp_path: Path) -> None:
    @jax.jit
    def step(x: Any) -> Any:
        with jax.named_scope("squash"):
            return jnp.tanh(x)

    with jax.profiler.trace(tmp_path, create_perfetto_trace=True):
        x = jax.device_put(normal(300, 200))
        for _ in range(100):
            x = step(x)
        np.asarray(x.block_until_ready())

    (path,) = tmp_path.rglob("perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    spans = [event for event in events if event.get("ph") == "X"]

    def named(name: str) -> list[Any]:
        return [span for span in spans if span["name"].endswith(name)]

    steps = named("squash/tanh")
    assert len(steps) >= 100
    assert steps[0]["args"]["kind"] == "kernel"
    (compiling,), (download,) = named("compile jit_step"), named("download f32[300,200]")
    assert compiling["ts"] < min(span["ts"] for span in steps)
    assert max(span["ts"] for span in steps) < download["ts"] + download["dur"]
    assert named("upload f32[300,200]")
    assert named("wait for f32[300,200]")


def test_the_peak_of_memory_stays() -> None:
    device = jax.devices()[1]
    size = device.memory_stats()["peak_bytes_in_use"] + (1 << 20)
    jnp.zeros(size, np.int8, device=device).block_until_ready().delete()
    deadline = time.monotonic() + 10  # The daemon frees it a moment later.
    while (statistics := device.memory_stats())[
        "bytes_in_use"
    ] >= size and time.monotonic() < deadline:
        time.sleep(0.01)
    assert statistics["bytes_in_use"] < size <= statistics["peak_bytes_in_use"]


def test_as_text_is_the_optimised_program() -> None:
    first, second = (
        jax.jit(lambda x, f=f: f(x) + 1).lower(normal(8)).compile() for f in (jnp.sin, jnp.tanh)
    )
    assert "fusion(" in first.as_text()
    assert "tanh(" in second.as_text()
    assert "tanh(" not in first.as_text()
