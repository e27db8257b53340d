"""The module `torch.tensord`, which has what `torch.cuda` has for a GPU."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from tensord_torch._library import DEVICE, native

_MOST_DEVICES = 128  # PyTorch has seven bits for an index.

# Unless this is true, checkpointing does not replay the device's random numbers.
_initialized = True


def _index(device: Any = None) -> int:
    if device is not None and not isinstance(device, int):
        device = torch.device(device).index
    return current_device() if device is None or device < 0 else int(device)


def is_available() -> bool:
    """Does not connect. A daemon that is out of reach is an error at the first tensor."""
    return True


def _lazy_init() -> None:
    """Without this function, PyTorch 2.11 takes the device to be unused, and never synchronises."""


def is_initialized() -> bool:
    return bool(native.is_connected())


def device_count() -> int:
    return int(native.device_count())


def current_device() -> int:
    return int(torch.accelerator.current_device_index())


def set_device(device: Any) -> None:
    torch.accelerator.set_device_index(_index(device))


class device:
    """Makes a device the current one within a `with`."""

    def __init__(self, device: Any) -> None:
        self.idx = _index(device)

    def __enter__(self) -> None:
        self._earlier = current_device()
        set_device(self.idx)

    def __exit__(self, *_: Any) -> None:
        set_device(self._earlier)


def synchronize(device: Any = None) -> None:
    if is_initialized():
        torch.accelerator.synchronize(_index(device))


@dataclass(frozen=True)
class DeviceProperties:
    name: str  # As the hardware reports it.
    remote_name: str  # The daemon's, such as "cuda:0".
    backend: str
    server: str
    total_memory: int
    multi_processor_count: int
    # Of a recent GPU whatever the device is, for scripts that choose bf16 or TF32 by them.
    major: int = 8
    minor: int = 0


def get_device_properties(device: Any = None) -> DeviceProperties:
    (remote_name, backend, model, server), numbers = native.describe_device(_index(device))
    return DeviceProperties(model, remote_name, backend, server, *numbers)


def get_device_name(device: Any = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    return DeviceProperties.major, DeviceProperties.minor


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(*_: Any, **__: Any) -> bool:
    return True


def _is_in_bad_fork() -> bool:
    """Seeding needs no connection, so a forked child may do it."""
    return False


def manual_seed(seed: int) -> None:
    native.default_generator(current_device()).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for index in range(_MOST_DEVICES):
        native.default_generator(index).manual_seed(seed)


def seed_all() -> None:
    manual_seed_all(native.default_generator(0).seed())


def initial_seed() -> int:
    return int(native.default_generator(current_device()).initial_seed())


def get_rng_state(device: Any = None) -> torch.Tensor:
    return native.default_generator(_index(device)).get_state()


def set_rng_state(state: torch.Tensor, device: Any = None) -> None:
    native.default_generator(_index(device)).set_state(state.cpu())


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(states: list[torch.Tensor]) -> None:
    for index, state in enumerate(states):
        set_rng_state(state, index)


def memory_stats(device: Any = None) -> dict[str, Any]:
    return dict(torch.accelerator.memory_stats(_index(device)))


def memory_allocated(device: Any = None) -> int:
    """The size of the tensors that exist, whether or not the daemon has had to store them."""
    return int(memory_stats(device)["allocated_bytes.all.current"])


def max_memory_allocated(device: Any = None) -> int:
    return int(memory_stats(device)["allocated_bytes.all.peak"])


memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def reset_peak_memory_stats(device: Any = None) -> None:
    torch.accelerator.reset_peak_memory_stats(_index(device))


reset_max_memory_allocated = reset_peak_memory_stats


def memory_summary(device: Any = None, *_: Any, **__: Any) -> str:
    return f"{memory_allocated(device)} bytes in tensors, at most {max_memory_allocated(device)}"


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes of the whole device."""
    free, total = torch.accelerator.get_memory_info(_index(device))
    return free, total


def empty_cache() -> None:
    """The daemon gives its pooled memory back by itself."""


class Event:
    def __new__(cls, enable_timing: bool = False, *_: Any, **__: Any) -> Any:
        return torch.Event(DEVICE, enable_timing=enable_timing)


class Stream:
    """A device has only one."""

    def __new__(cls, device: Any = None, *_: Any, **__: Any) -> Any:
        return current_stream(device)


def current_stream(device: Any = None) -> Any:
    return torch.accelerator.current_stream(_index(device))


default_stream = current_stream


def stream(_: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
