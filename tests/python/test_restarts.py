"""Scripts whose daemon is restarted, upgraded or killed under them."""

import os
import subprocess
from pathlib import Path

from tests.python import harness

# The daemon to upgrade to: another build, if there is one.
NEXT_DAEMON = Path(os.environ.get("TENSORD_NEXT_DAEMON", harness.DAEMON))

# It trains until its input closes, or for $STEPS steps.
TRAINING = """
    import functools, hashlib, os, select, sys
    import jax, jax.numpy as jnp, numpy as np

    def loss(weights, x):
        return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - jnp.sin(x)) ** 2)

    @functools.partial(jax.jit, donate_argnums=0)
    def train(weights, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        return [w - 0.1 * g for w, g in zip(weights, gradients)], value

    data = np.random.default_rng(0)
    weights = [jax.random.normal(jax.random.key(i), (256, 256)) / 16 for i in range(2)]
    digest, steps, limit = hashlib.sha256(), 0, int(os.environ.get("STEPS", 0))
    while steps < limit if limit else not select.select([sys.stdin], [], [], 0)[0]:
        for _ in range(20):
            weights, value = train(weights, data.standard_normal((128, 256), np.float32))
        digest.update(np.asarray(value).tobytes())
        steps += 20
        print("trained")
    digest.update(np.asarray(weights).tobytes())
    print(steps, digest.hexdigest())
"""


def await_fresh_lines(script: subprocess.Popen[str], count: int) -> None:
    assert script.stdout is not None
    for _ in range(count):
        assert script.stdout.readline(), harness.finish_script(script)[1]


def test_training_through_three_restarts_gives_the_same_bits(tmp_path: Path) -> None:
    address = harness.unused_address()
    flags = ("--state-dir", str(tmp_path / "state"))
    with harness.daemon(tmp_path, *flags, address=address) as server:
        script = harness.start_script(TRAINING, TENSORD_ADDRESS=address)
        await_fresh_lines(script, 2)
        server.process.terminate()
        assert server.process.wait() == 0
    for program in (harness.DAEMON, NEXT_DAEMON):
        with harness.daemon(tmp_path, *flags, address=address, program=program) as server:
            await_fresh_lines(script, 10)
            server.process.terminate()
            assert server.process.wait() == 0
            assert "was taken up" in (tmp_path / "log").read_text()
    with harness.daemon(tmp_path, *flags, address=address, program=NEXT_DAEMON):
        await_fresh_lines(script, 10)
        output, errors = harness.finish_script(script)
        assert script.returncode == 0, errors
    disturbed = output.splitlines()[-1]

    with harness.daemon(tmp_path) as server:
        steps = disturbed.split()[0]
        undisturbed = harness.run_script(TRAINING, TENSORD_ADDRESS=server.address, STEPS=steps)
    assert disturbed == undisturbed.splitlines()[-1]


def test_a_script_connects_afresh_after_a_crash(tmp_path: Path) -> None:
    flags = ("--state-dir", str(tmp_path / "state"))
    source = """
        import jax, jax.numpy as jnp, tensord

        @jax.jit
        def double(x):
            jax.debug.print("{}", x, ordered=True)
            return 2 * x

        x = double(jnp.arange(3))
        tensord.publish("saved", x)
        jax.effects_barrier()
        print("ready")
        input()
        try:
            print(double(x))
        except jax.errors.JaxRuntimeError as error:
            print("restarted" in str(error))
        tensord.reconnect()
        y = double(tensord.lookup("saved") + jnp.arange(3))
        jax.effects_barrier()
        print(y)
    """
    with harness.daemon(tmp_path, *flags) as crashing:
        script = harness.start_script(source, TENSORD_ADDRESS=crashing.address)
        await_fresh_lines(script, 2)
    with harness.daemon(tmp_path, *flags, address=crashing.address):
        output, errors = script.communicate("\n", timeout=120)
    assert (output, errors) == ("True\n[0 3 6]\n[ 0  6 12]\n", "")
