"""How a script starts, fails, is interrupted and ends."""

import json
import signal
import subprocess
import time
from pathlib import Path

import jax
import pytest

from tensord import _native
from tests.python import harness

ENDLESS = """
import jax, jax.numpy as jnp, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
endless = jax.jit(lambda x: jax.lax.while_loop(lambda v: v[0] >= 0, jnp.abs, x))
y = endless(jnp.ones(1 << 22, device=jax.devices()[1]))
print("running")
"""


def errors_of(script: str, **variables: str) -> str:
    process = harness.start_script(script, **variables)
    _, errors = harness.finish_script(process)
    assert process.returncode == 1
    return errors


def start_endless(rest: str, **variables: str) -> subprocess.Popen[str]:
    process = harness.start_script(ENDLESS + rest, **variables)
    assert process.stdout is not None
    assert process.stdout.readline() == "running\n"
    time.sleep(0.5)  # For it to block.
    return process


def test_installing_the_package_changes_nothing() -> None:
    output = harness.run_script(
        """
        import jax, pathlib
        print(jax.default_backend(), "libtensord" in pathlib.Path("/proc/self/maps").read_text())
        """,
        JAX_PLATFORMS="",
    )
    assert output == "cpu False\n"


def test_the_plugin_exports_one_symbol() -> None:
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", str(_native.LIBRARY)]
    assert subprocess.check_output(command, text=True).split() == ["GetPjrtApi"]


def test_it_starts_silently_beside_grpc_and_protobuf() -> None:
    process = harness.start_script("""
        import grpc, os, google.protobuf.descriptor_pb2, jax.numpy as jnp
        channel = grpc.insecure_channel(os.environ["TENSORD_ADDRESS"])
        health = channel.unary_unary("/grpc.health.v1.Health/Check")
        print(health(b"").hex(), jnp.arange(4).sum(), health(b"").hex())
    """)
    assert harness.finish_script(process) == ("0801 6 0801\n", "")


def test_a_broken_hook_costs_only_its_feature() -> None:
    process = harness.start_script("""
        import jax
        from jax._src.interpreters import mlir
        mlir._platforms_with_donation = ("cpu",)
        jax.jit(lambda x: jax.debug.print("{}", x + 1))(1)
    """)
    output, errors = harness.finish_script(process)
    assert output == "2\n"
    assert errors.count("tensord cannot provide") == errors.count("cannot provide donation") == 1


def test_several_servers_and_the_default_device(server: harness.Server, tmp_path: Path) -> None:
    with harness.daemon(tmp_path, "--backends", "cpu") as other:
        output = harness.run_script(
            """
            import jax, jax.numpy as jnp
            x = jnp.arange(3)
            print(*[d.name for d in jax.devices()], x.device.server)
            print(jax.device_put(x, jax.devices()[1]) + 1)
            """,
            TENSORD_ADDRESS=f"{server.address},{other.address}",
            TENSORD_DEVICE="cpu:2",
        )
    assert output == f"cpu:2 cpu:0 cpu:1 {other.address}\n[1 2 3]\n"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TENSORD_ADDRESS": "unix:/nonexistent/socket"}, "nothing listens there"),
        ({"TENSORD_DEVICE": "cuda:7"}, "'cuda:7', but the devices are cpu:0, cpu:1"),
        ({"TENSORD_ADDRESS": "local", "TENSORD_DAEMON": "", "PATH": "/nonexistent"}, "./dev build"),
    ],
)
def test_a_failure_to_start_says_why(variables: dict[str, str], expected: str) -> None:
    assert expected in errors_of("import jax; jax.devices()", **variables)


def test_the_cpu_is_still_there_after_a_failed_start_and_a_restart() -> None:
    output = harness.run_script("""
        import jax, jax.extend.backend, os
        os.environ["TENSORD_DEVICE"] = "cuda:7"
        try:
            jax.devices()
        except RuntimeError:
            del os.environ["TENSORD_DEVICE"]
        for _ in range(2):
            print(jax.devices()[0].name, len(jax.devices("cpu")), jax.config.jax_platforms)
            jax.extend.backend.clear_backends()
    """)
    assert output == 2 * "cpu:0 1 tensord\n"


def test_a_script_that_forgets_the_platform_says_once_that_it_runs_locally() -> None:
    source = (
        "import jax, jax.extend; jax.devices(); jax.extend.backend.clear_backends(); jax.devices()"
    )
    for platforms, count in (("", 1), ("cpu", 0)):
        _, errors = harness.finish_script(harness.start_script(source, JAX_PLATFORMS=platforms))
        assert errors.count("running locally") == count, errors


def test_a_script_can_be_given_one_device() -> None:
    source = "import jax; print([device.name for device in jax.devices()], jax.numpy.ones(2).sum())"
    assert harness.run_script(source, TENSORD_VISIBLE_DEVICES="cpu:1") == "['cpu:1'] 2.0\n"


def test_the_script_can_choose_the_platform() -> None:
    script = (
        "import jax; jax.config.update('jax_platforms', 'tensord'); print(jax.devices()[0].name)"
    )
    assert harness.run_script(script, JAX_PLATFORMS="") == "cpu:0\n"


def test_a_profile_names_the_server(server: harness.Server, tmp_path: Path) -> None:
    (tmp_path / "tensord").mkdir()
    profile = tmp_path / "tensord/gpubox.json"
    profile.write_text(json.dumps({"version": 1, "address": server.address}))
    profile.chmod(0o600)
    script = "import jax.numpy as jnp; print(jnp.arange(4).sum())"
    variables = {"TENSORD_ADDRESS": "gpubox", "XDG_CONFIG_HOME": str(tmp_path)}
    assert harness.run_script(script, **variables) == "6\n"


@pytest.mark.parametrize("has_tenants", [False, True])
def test_only_a_daemon_without_tenants_offers_reflection(has_tenants: bool, tmp_path: Path) -> None:
    (tmp_path / "tenants").write_text('{"version": 1, "tenants": []}')
    flags = ["--tenants", str(tmp_path / "tenants")] if has_tenants else []
    with harness.daemon(tmp_path, "--backends", "null", *flags) as started:
        output = harness.run_script(f"""
            import grpc
            path = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
            call = grpc.insecure_channel("{started.address}").stream_stream(path)(iter([]))
            print(call.code().name)
        """)
    assert output == ("UNIMPLEMENTED\n" if has_tenants else "OK\n")


def test_the_address_local() -> None:
    script = "import jax.numpy as jnp; print(jnp.arange(4).sum())"
    variables = {"TENSORD_ADDRESS": "local", "TENSORD_DAEMON": str(harness.DAEMON)}
    assert harness.run_script(script, **variables) == "6\n"


def test_a_dead_daemon_is_an_exception(tmp_path: Path) -> None:
    with harness.daemon(tmp_path, "--backends", "cpu", "--cpu-devices", "2") as doomed:
        process = start_endless("y.block_until_ready()", TENSORD_ADDRESS=doomed.address)
    _, errors = harness.finish_script(process, timeout=30)
    assert process.returncode == 1
    assert "UNAVAILABLE" in errors
    assert doomed.address in errors


def test_a_script_with_its_own_handler_keeps_its_work() -> None:
    process = start_endless("""
import threading, time
signal.signal(signal.SIGINT, lambda *_: print("noted"))
threading.Thread(target=y.block_until_ready, daemon=True).start()
time.sleep(2)
print(y.is_ready(), flush=True)
signal.raise_signal(signal.SIGKILL)
""")
    process.send_signal(signal.SIGINT)
    assert harness.finish_script(process, timeout=30)[0] == "noted\nFalse\n"


@pytest.mark.parametrize("ending", ["", "raise KeyboardInterrupt"])
def test_a_script_that_ends_frees_the_device(ending: str) -> None:
    device = jax.devices()[1]
    before = device.memory_stats()["bytes_in_use"]
    process = start_endless("input()\n" + ending)
    assert device.memory_stats()["bytes_in_use"] - before >= 16 << 20
    process.communicate("\n", timeout=30)
    deadline = time.monotonic() + 20  # Well short of the session's lease.
    while device.memory_stats()["bytes_in_use"] - before >= 16 << 20:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_forked_child_gets_an_error_and_the_parent_goes_on() -> None:
    output = harness.run_script("""
        import jax.numpy as jnp, os
        x = jnp.ones(3) + 1
        if os.fork() == 0:
            try:
                x.tolist()
            except RuntimeError as error:
                print("forked" in str(error))
            os._exit(0)
        print(os.wait()[1], x.sum())
    """)
    assert output == "True\n0 6.0\n"


def test_a_compile_asks_the_server_nothing_else(tmp_path: Path) -> None:
    """JAX reads memory statistics in every compile. They must come without the frozen daemon."""
    with harness.daemon(tmp_path, "--backends", "cpu") as frozen:
        script = f"""
            import jax, os, signal
            from jax._src import compiler
            def read_statistics(*args, **kwargs):
                print(jax.devices()[0].memory_stats()["bytes_in_use"])
                raise SystemExit
            compiler.backend_compile_and_load = read_statistics
            lowered = jax.jit(abs).lower(1.0)
            os.kill({frozen.process.pid}, signal.SIGSTOP)
            lowered.compile()
        """
        process = harness.start_script(script, TENSORD_ADDRESS=frozen.address)
        assert harness.finish_script(process, timeout=30) == ("0\n", "")


def test_only_a_compile_waits_for_the_server(tmp_path: Path) -> None:
    """The daemon is frozen while the script uploads, executes, copies and frees."""
    with harness.daemon(tmp_path, "--backends", "cpu", "--cpu-devices", "2") as frozen:
        script = f"""
            import jax, numpy as np, os, signal
            def work():
                x = jax.device_put(np.ones(1 << 20, np.float32))
                for i in range(300):
                    x = x + np.float32(i)
                return jax.device_put(x, jax.devices()[1])
            work().block_until_ready()
            os.kill({frozen.process.pid}, signal.SIGSTOP)
            x = work()
            os.kill({frozen.process.pid}, signal.SIGCONT)
            print(np.asarray(x)[0])
        """
        process = harness.start_script(script, TENSORD_ADDRESS=frozen.address)
        assert harness.finish_script(process, timeout=30) == ("44851.0\n", "")
