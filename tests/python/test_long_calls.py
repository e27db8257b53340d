"""A library's call cannot be cut into turns, and still holds up no one."""

import time

import jax
import jax.numpy as jnp

from tests.python import harness

# Once the values are asked for, LAPACK works on them for several seconds.
START_EIG = """
import jax, jax.numpy as jnp, numpy as np, os, signal, threading, time
a = jnp.asarray(np.random.default_rng(0).normal(size=(1500, 1500)), jnp.float32)
eig = jax.jit(jnp.linalg.eig).lower(a).compile()
values, _ = eig(a)
"""


def test_another_session_runs_during_a_long_call() -> None:
    solve = jax.jit(jnp.linalg.solve)
    a = 2 * jnp.eye(200)
    solve(a, a).block_until_ready()
    process = harness.start_script(
        START_EIG
        + """
time.sleep(0.2)
print("started", flush=True)
values.block_until_ready()
print(time.time())
"""
    )
    assert process.stdout is not None
    assert process.stdout.readline() == "started\n"
    for _ in range(10):
        assert float(solve(a, a).trace()) == 200
    finished = time.time()
    output, errors = harness.finish_script(process)
    assert finished < float(output), errors


def test_a_cancelled_call_is_answered_before_it_returns() -> None:
    output = harness.run_script(
        START_EIG
        + """
signal.signal(signal.SIGINT, signal.default_int_handler)
in_use = lambda: jax.devices()[0].memory_stats()["bytes_in_use"]
for _ in range(2):
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        values.block_until_ready()
    except KeyboardInterrupt:
        pass
try:
    values.block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print("CANCELLED" in str(error))
# The library still has its arrays, and gives them back by itself.
held = in_use()
while in_use() > held - 2 * a.nbytes:
    time.sleep(0.05)
print(float(jnp.linalg.eigvals(jnp.eye(3)).real.sum()))
"""
    )
    assert output.split() == ["True", "3.0"]
