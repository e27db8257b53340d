"""Makes what a script says about `cuda` mean tensord."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensord_torch import _device
from tensord_torch._library import DEVICE

# Of a recent GPU, for scripts that choose bf16 or TF32 by it.
_CAPABILITY = 8, 0


def _renamed(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device(DEVICE, value.index)
    is_name = isinstance(value, str) and (value == "cuda" or value.startswith("cuda:"))
    return DEVICE + value.removeprefix("cuda") if is_name else value


def _renaming(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        return function(
            *map(_renamed, args), **{key: _renamed(each) for key, each in kwargs.items()}
        )

    return renamed


class _RenameDevices(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": _renamed(kwargs["device"])}
        if function is torch.device or function is torch._C._nn._parse_to:
            args = tuple(map(_renamed, args))
        return function(*args, **(kwargs or {}))


def _move(
    tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> Any:
    return tensor.to(
        torch.device(DEVICE, _device._index(_renamed(device))), non_blocking=non_blocking, **options
    )


def _rename_generators() -> None:
    real = torch.Generator

    class StandIn(type):
        def __call__(cls, device: Any = "cpu") -> Any:
            return real(_renamed(device))

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

    torch.Generator = StandIn("Generator", (), {})


def install() -> None:
    for name, value in vars(_device).items():
        if (
            callable(value)
            and getattr(value, "__module__", "") == _device.__name__
            and hasattr(torch.cuda, name)
        ):
            setattr(torch.cuda, name, value)
    # Scripts that count several would go on to NCCL or DataParallel, which are for real GPUs.
    torch.cuda.device_count = lambda: 1
    data_parallel: Any = sys.modules["torch.nn.parallel.data_parallel"]
    data_parallel._get_available_device_type = lambda: None
    torch.cuda.get_device_capability = lambda _=None: _CAPABILITY
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.Tensor.cuda = _move
    torch.Tensor.to = _renaming(torch.Tensor.to)
    for owner, name in (
        (torch.autocast, "__init__"),
        (torch.amp.GradScaler, "__init__"),
        (torch.serialization, "default_restore_location"),
        (torch, "set_default_device"),
    ):
        setattr(owner, name, _renaming(getattr(owner, name)))
    _rename_generators()
    _RenameDevices().__enter__()
