"""Calls from a running program back to Python."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback

from tests.python import harness
from tests.python.compare import assert_matches_cpu, normal


def test_debug_print_in_a_loop(capsys: pytest.CaptureFixture[str]) -> None:
    def body(i: Any, x: Any) -> Any:
        jax.debug.print("step {}: {}", i, x, ordered=True)
        return 2 * x

    assert jax.jit(lambda x: lax.fori_loop(0, 3, body, x))(1) == 8
    jax.effects_barrier()
    assert capsys.readouterr().out == "step 0: 1\nstep 1: 2\nstep 2: 4\n"


def test_only_the_taken_branch_prints(capsys: pytest.CaptureFixture[str]) -> None:
    jax.jit(lambda p: lax.cond(p, lambda: jax.debug.print("yes"), lambda: jax.debug.print("no")))(0)
    jax.effects_barrier()
    assert capsys.readouterr().out == "no\n"


def test_pure_callback() -> None:
    def on_host(x: Any, empty: Any) -> Any:
        return np.sort(x).T, np.argmax(x).astype(np.int32), empty

    def program(x: Any) -> Any:
        shapes = (x.T, jnp.int32(0), x[:0])
        ordered, index, empty = jax.pure_callback(on_host, shapes, 2 * x, x[:0])
        return ordered + index, empty

    assert_matches_cpu(jax.jit(program), normal(700, 900))


def test_a_callback_keeps_the_x64_mode_of_its_caller() -> None:
    with jax.enable_x64():
        x = jnp.float64(1 + 2**-40)
        assert jax.jit(lambda v: jax.pure_callback(lambda w: 2 * w, v, v))(x) == 2 + 2**-39


def test_ordered_io_callbacks_keep_their_order_across_calls_and_devices() -> None:
    seen: list[int] = []

    def record(x: Any) -> Any:
        seen.append(int(x))
        return np.int32(len(seen))

    step = jax.jit(lambda x: io_callback(record, jnp.int32(0), x, ordered=True))
    counts = [step(jax.device_put(i, jax.devices()[i % 2])) for i in range(10)]
    assert [int(count) for count in counts] == list(range(1, 11))
    assert seen == list(range(10))


def test_a_callback_may_use_the_device() -> None:
    def on_host(x: Any) -> Any:
        return np.asarray(jax.device_put(x, jax.devices()[0]) + 1)

    assert jax.jit(lambda x: jax.pure_callback(on_host, x, x))(1.0) == 2


def fail(_: Any) -> Any:
    raise ValueError("no such record")


FAILING = {
    "pure": lambda x: jax.pure_callback(fail, x, x),
    "unordered": lambda x: io_callback(fail, x, x),
    "ordered": lambda x: io_callback(fail, x, x, ordered=True),
}


@pytest.mark.parametrize("kind", FAILING)
@pytest.mark.parametrize("read", [float, jax.block_until_ready, lambda y: float(y + 1)])
def test_an_exception_fails_the_result_and_is_raised_once(kind: str, read: Any) -> None:
    with pytest.raises(jax.errors.JaxRuntimeError, match="no such record"):
        read(jax.jit(FAILING[kind])(1.0))
    jax.effects_barrier()


def test_ordered_callbacks_go_on_after_a_caught_error() -> None:
    with pytest.raises(jax.errors.JaxRuntimeError, match="no such record"):
        float(jax.jit(FAILING["ordered"])(1.0))
    assert jax.jit(lambda x: io_callback(lambda v: v + 1, x, x, ordered=True))(1.0) == 2


@pytest.mark.parametrize("kind", ["unordered", "ordered"])
def test_an_error_that_nobody_has_read_is_raised_at_the_barrier(kind: str) -> None:
    failing = jax.jit(FAILING[kind])
    with pytest.raises(jax.errors.JaxRuntimeError):
        float(failing(1.0))
    failing(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no such record"):
        jax.effects_barrier()
    jax.effects_barrier()


def test_reading_a_value_behind_a_full_queue_of_callbacks(tmp_path: Path) -> None:
    with harness.daemon(tmp_path, "--backends", "cpu", "--max-queued-bytes", "64KiB") as small:
        script = """
            import jax, time
            @jax.jit
            def step(x):
                jax.debug.callback(lambda _: time.sleep(0.002), x)
                return x + 1
            x = 0.0
            for _ in range(3):
                for _ in range(300):
                    x = step(x)
                print(float(x))
        """
        process = harness.start_script(script, TENSORD_ADDRESS=small.address)
        assert harness.finish_script(process, timeout=60) == ("300.0\n600.0\n900.0\n", "")


def test_a_copy_to_another_server_waits_for_a_callback(
    server: harness.Server, tmp_path: Path
) -> None:
    with harness.daemon(tmp_path, "--backends", "cpu") as other:
        script = """
            import jax, time
            slow = jax.jit(lambda x: jax.pure_callback(lambda v: time.sleep(0.2) or v + 1, x, x))
            print(jax.device_put(slow(1.0), jax.devices()[-1]))
        """
        process = harness.start_script(script, TENSORD_ADDRESS=f"{server.address},{other.address}")
        assert harness.finish_script(process, timeout=60) == ("2.0\n", "")


def test_checkify() -> None:
    def checked(x: Any) -> Any:
        checkify.check(x > 0, "got {x}", x=x)
        return x

    error, _ = jax.jit(checkify.checkify(checked))(-2)
    assert "got -2" in error.get()


def test_a_script_prints_before_it_exits_without_naming_the_cpu() -> None:
    output = harness.run_script("""
        import jax
        jax.jit(lambda x: jax.debug.print("x is {}", x))(5)
        assert jax.config.jax_platforms == "tensord"
    """)
    assert output == "x is 5\n"


def test_prints_of_many_calls_keep_their_order_and_precede_the_value(
    capsys: pytest.CaptureFixture[str],
) -> None:
    @jax.jit
    def step(x: Any) -> Any:
        jax.debug.print("{}", x)
        return x + 1

    x = step(0)
    for _ in range(2999):
        x = step(x)
    assert x + 1 == 3001
    assert capsys.readouterr().out.split() == [str(i) for i in range(3000)]


def test_an_exception_in_a_callback_without_results_fails_the_program() -> None:
    def program(x: Any) -> Any:
        jax.debug.print("before")
        jax.debug.callback(fail, x)
        return x + 1

    with pytest.raises(jax.errors.JaxRuntimeError, match="no such record"):
        float(jax.jit(program)(1.0) + 1)
    jax.effects_barrier()


def test_callbacks_without_results_do_not_wait_for_the_link(
    server: harness.Server, tmp_path: Path
) -> None:
    script = """
        import jax
        def step(x):
            jax.debug.print("{}", x)
            return x + 1
        def note(_, x):
            jax.debug.callback(print, x)
            return x + 1
        x = jax.jit(lambda x: jax.lax.fori_loop(0, 500, note, x))(0)
        step = jax.jit(step)
        for _ in range(500):
            x = step(x)
    """
    # A round trip for each would take over eight minutes.
    with harness.slow_link(server.address, 500, tmp_path) as link:
        output, _ = harness.finish_script(
            harness.start_script(script, TENSORD_ADDRESS=link.address)
        )
    assert output.split() == [str(i) for i in range(1000)]
