"""Times spilling and restoring on cuda:0, beside the driver's own copies of pinned memory.

python -m bench.spilling
"""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from tests.python import harness

BYTES = 2 << 30
ROUNDS = 7


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def pinned_round_trip() -> Callable[[], None]:
    """Gives a function that copies BYTES to the host and back."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if error := driver[name](*arguments):
            raise RuntimeError(f"{name} failed with error {error}")

    context, host, device = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    size = ctypes.c_size_t(BYTES)
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemHostAlloc", ctypes.byref(host), size, 0)
    call("cuMemAlloc_v2", ctypes.byref(device), size)

    def copy() -> None:
        call("cuMemcpyDtoH_v2", host, device, size)
        call("cuMemcpyHtoD_v2", device, host, size)

    return copy


def compare() -> None:
    import jax
    import jax.numpy as jnp

    # Only one fits on the device, so each use spills the other.
    tensors = [jnp.full(BYTES // 4, value, jnp.int32) for value in (0, 1)]
    last = jax.jit(lambda x: x[-1])

    def use_both() -> None:
        if [int(last(x)) for x in tensors] != [0, 1]:
            raise RuntimeError("a tensor came back changed")

    copy = pinned_round_trip()
    use_both()  # Compiles, and pins the host's memory.
    pairs = [(seconds(use_both) / 2, seconds(copy)) for _ in range(ROUNDS)]
    ours, pinned = (2 * BYTES / median(times) / 1e9 for times in zip(*pairs, strict=True))
    print(f"Spilling and restoring: {ours:.1f} GB/s; pinned copies: {pinned:.1f} GB/s")
    print(f"Ratio: {median(b / a for a, b in pairs):.2f}")


def main() -> None:
    flags = ("--backends", "cuda", "--device-memory", str(BYTES * 3 // 2))
    with tempfile.TemporaryDirectory() as folder, harness.daemon(Path(folder), *flags) as server:
        os.environ.update(JAX_PLATFORMS="tensord", TENSORD_ADDRESS=server.address)
        compare()


if __name__ == "__main__":
    main()
