"""Ctrl-C, in a script and in Jupyter, and how far a loop runs ahead of its device."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.manager import KernelManager

from tests.python import harness

GOES_ON = (
    "tensord: the work on the server goes on; to cancel it, interrupt again or end the script\n"
)
CANCELLED = "tensord: the interrupted work on the server was cancelled\n"

PRELUDE = """
import contextlib, jax, jax.numpy as jnp, numpy as np, os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
spin = lambda x: jax.lax.while_loop(lambda v: v[0] >= 0, jnp.abs, x)
endless = jax.jit(spin)
count = lambda w, a: (w[0] @ a @ a, w[1] + 1)
identity = jnp.eye(700)

@contextlib.contextmanager
def interrupted(after=1.0):
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        yield
    except KeyboardInterrupt:
        return
    raise AssertionError("it was not interrupted")
"""


def run(script: str, **variables: str) -> tuple[str, str]:
    process = harness.start_script(PRELUDE + textwrap.dedent(script), **variables)
    output, errors = harness.finish_script(process, timeout=60)
    assert process.returncode == 0, errors
    return output, errors


@pytest.mark.parametrize(
    ("donated", "wait"),
    [("()", "float(w[1])"), ("()", "w[1].block_until_ready()"), ("()", "pass"), ("0", "pass")],
)
def test_a_first_interrupt_keeps_the_weights(donated: str, wait: str) -> None:
    output, errors = run(f"""
        step = jax.jit(count, donate_argnums={donated})
        w = jax.block_until_ready(step((identity + 0, jnp.int32(0)), identity))
        with interrupted(after=1.5):
            while True:
                for _ in range(20):
                    w = step(w, identity)
                {wait}
        print(np.asarray(w[0]).sum(), int(w[1]) > 1)
    """)
    assert output == "700.0 True\n"
    assert errors in ("", GOES_ON)


@pytest.mark.parametrize(
    "step",
    [
        "jax.jit(lambda w: w + 1, donate_argnums=0)",
        "jax.jit(lambda w: (jax.debug.callback(lambda: None), w + 1)[1], donate_argnums=0)",
        "lambda w, f=jax.jit(lambda w: w + 1, donate_argnums=0): max([f(w)], key=id)",
    ],
    ids=["plain", "with a callback", "inside a wrapper"],
)
def test_an_interrupt_never_falls_between_a_donation_and_its_assignment(step: str) -> None:
    output, _ = run(f"""
        step = {step}
        w = step(jnp.int32(0))
        for _ in range(10):
            with interrupted(after=0.1):
                while True:
                    w = step(w)
            print(int(w) > 0)
            time.sleep(0.1)
    """)
    assert output == 10 * "True\n"


def test_an_interrupt_is_heard_although_a_donated_array_is_kept() -> None:
    output, _ = run("""
        step = jax.jit(lambda w: w + 1, donate_argnums=0)
        step(jnp.int32(0))
        old = jnp.int32(0)
        with interrupted(after=0.05):
            new = step(old)
            time.sleep(30)
        print(new)
    """)
    assert output == "1\n"


@pytest.mark.parametrize(
    "wait",
    [
        "y.block_until_ready()",
        "np.asarray(y)",
        "time.sleep(30)",
        "while True: endless(x)",
        "import tensord; tensord.publish('never', y)",
    ],
)
def test_a_second_interrupt_cancels_what_the_first_left_running(wait: str) -> None:
    output, errors = run(f"""
        x = jnp.ones(3)
        kept = x + 1
        y = endless(x)
        with interrupted():
            {wait}
        time.sleep(1)
        print(y.is_ready())
        with interrupted():
            y.block_until_ready()
        try:
            y.block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            print("CANCELLED" in str(error), kept.sum())
    """)
    assert (output, errors) == ("False\nTrue 6.0\n", GOES_ON + CANCELLED)


def test_a_second_interrupt_spares_the_work_that_came_after_the_first() -> None:
    output, errors = run("""
        x = jnp.ones(3)
        y = endless(x)
        with interrupted():
            y.block_until_ready()
        later = x * 5
        with interrupted():
            later.block_until_ready()
        print(later.sum())
    """)
    assert (output, errors) == ("15.0\n", GOES_ON + CANCELLED)


def test_an_interrupt_is_a_first_one_again_once_the_work_has_ended() -> None:
    output, errors = run("""
        step, w = jax.jit(count), (identity, jnp.int32(0))
        for _ in range(2):
            with interrupted():
                while True:
                    w = step(w, identity)
            print(w[0].sum())
    """)
    assert output == 2 * "700.0\n"
    assert CANCELLED not in errors


def test_a_signal_that_is_passed_on_is_not_a_second_interrupt() -> None:
    output, errors = run("""
        y = endless(jnp.ones(3))
        for _ in range(2):
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                pass
        time.sleep(1)
        print(y.is_ready())
    """)
    assert (output, errors) == ("False\n", GOES_ON)


def test_an_interrupted_copy_to_another_server_keeps_its_source(
    server: harness.Server, tmp_path: Path
) -> None:
    script = """
        y = endless(jnp.ones(3))
        with interrupted():
            jax.device_put(y, jax.devices()[-1])
        time.sleep(1)
        print(y.is_ready())
    """
    with harness.daemon(tmp_path, "--backends", "cpu") as other:
        addresses = f"{server.address},{other.address}"
        assert run(script, TENSORD_ADDRESS=addresses) == ("False\n", GOES_ON)


def test_an_interrupt_stops_the_wait_for_a_compile(tmp_path: Path) -> None:
    with harness.daemon(tmp_path, "--backends", "cpu") as frozen:
        script = f"""
            lowered = jax.jit(jnp.sin).lower(identity)
            os.kill({frozen.process.pid}, signal.SIGSTOP)
            with interrupted():
                lowered.compile()
            os.kill({frozen.process.pid}, signal.SIGCONT)
            print(identity.sum())
        """
        assert run(script, TENSORD_ADDRESS=frozen.address)[0] == "700.0\n"


def test_an_interrupt_leaves_other_threads_alone() -> None:
    output, _ = run("""
        step, w = jax.jit(count), (identity, jnp.int32(0))
        stop = threading.Event()
        def train():
            global w
            while not stop.is_set():
                w = step(w, identity)
            print("stopped", w[0].sum())
        (thread := threading.Thread(target=train)).start()
        with interrupted():
            time.sleep(30)
        time.sleep(0.5)
        stop.set()
        thread.join()
    """)
    assert output == "stopped 700.0\n"


def test_the_end_of_the_script_cancels_an_interrupted_program_with_callbacks() -> None:
    output, errors = run("""
        jax.jit(lambda x: jax.debug.print("{}", spin(x)))(jnp.ones(3))
        with interrupted():
            jax.effects_barrier()
    """)
    assert (output, errors) == ("", GOES_ON + CANCELLED)


def test_an_uncaught_interrupt_ends_the_script() -> None:
    script = "y = endless(jnp.ones(3)); print('running'); y.block_until_ready()"
    process = harness.start_script(PRELUDE + script)
    assert process.stdout is not None
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    _, errors = harness.finish_script(process, timeout=30)
    assert process.returncode == -signal.SIGINT
    assert GOES_ON in errors


@pytest.mark.parametrize(
    "body", ["count", "lambda w, a: (jax.debug.callback(lambda n: None, w[1]), count(w, a))[1]"]
)
def test_a_loop_stays_close_to_its_device(body: str) -> None:
    output, _ = run(f"""
        step, w = jax.jit({body}), (identity, jnp.int32(0))
        end = time.monotonic() + 3
        while time.monotonic() < end:
            w = step(w, identity)
        w[1].block_until_ready()
        print(time.monotonic() - end)
    """)
    assert float(output) < 5  # It is about 1. With no bound it would be minutes.


def test_a_callback_may_wait_for_what_the_script_does_after_queuing_more() -> None:
    output, _ = run("""
        import queue
        from jax.experimental import io_callback
        fed, x = queue.Queue(), jnp.float32(0)
        step = jax.jit(lambda x: x + io_callback(lambda: fed.get(), x))
        for _ in range(30):
            x = step(x)
        for _ in range(30):
            fed.put(np.float32(1))
        print(x)
    """)
    assert output == "30.0\n"


class Notebook:
    """A Jupyter kernel, driven as a notebook's front end does."""

    def __init__(self, manager: KernelManager, client: BlockingKernelClient) -> None:
        self._manager, self._client = manager, client
        self.errors = ""

    def run(self, cell: str, *, interrupt: bool = False) -> str:
        """Gives what it prints, and the name of its exception. It is interrupted once it prints."""
        request = self._client.execute(textwrap.dedent(cell), stop_on_error=False)
        output = ""
        while True:
            message = self._client.get_iopub_msg(timeout=60)
            content = message["content"]
            if content.get("name") == "stderr":
                self.errors += content["text"]
            elif content.get("name") == "stdout":
                output += str(content["text"])
                if interrupt:
                    interrupt = False
                    time.sleep(1)
                    self._manager.interrupt_kernel()
            output += str(content.get("ename", ""))
            is_ours = message["parent_header"].get("msg_id") == request
            if is_ours and content.get("execution_state") == "idle":
                return output


@pytest.fixture
def notebook(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Notebook]:
    # With no kernel of the user's in sight, Jupyter starts this Python's.
    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel(env=os.environ | {"JAX_PLATFORMS": "tensord"}, stdin=subprocess.DEVNULL)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=60)
        started = Notebook(manager, client)
        assert started.run(PRELUDE + "import sys; print(sys.prefix)") == f"{sys.prefix}\n"
        yield started
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def test_jupyters_stop_button_keeps_the_weights(notebook: Notebook) -> None:
    notebook.run("step, w = jax.jit(count, donate_argnums=0), (identity + 0, jnp.int32(0))")
    for _ in range(2):
        cell = """
            w = step(w, identity)
            print("training", flush=True)
            while True:
                w = step(w, identity)
        """
        assert notebook.run(cell, interrupt=True) == "training\nKeyboardInterrupt"
        assert notebook.run("print(w[0].sum())") == "700.0\n"
    assert CANCELLED not in notebook.errors


def test_jupyters_stop_button_cancels_an_endless_program_the_second_time(
    notebook: Notebook,
) -> None:
    notebook.run("y = endless(jnp.ones(3))")
    wait = "print('waiting', flush=True); y.block_until_ready()"
    assert notebook.run(wait, interrupt=True) == "waiting\nKeyboardInterrupt"
    assert notebook.run("time.sleep(1); print(y.is_ready())") == "False\n"
    assert notebook.errors == GOES_ON
    assert notebook.run(wait, interrupt=True) == "waiting\nKeyboardInterrupt"
    assert notebook.run("print(identity.sum()); time.sleep(0.5)") == "700.0\n"
    assert notebook.errors == GOES_ON + CANCELLED
