"""Runs PyTorch on the devices of a remote tensord, as `torch.device("tensord")`."""

import importlib
import os
import sys
from typing import Any

__all__ = [
    "ClientFallbackWarning",
    "compile_count",
    "list_published",
    "load_safetensors",
    "lookup",
    "publish",
    "save_program",
    "unpublish",
]


def _add_device() -> None:
    importlib.import_module("tensord_torch._install")


def autoload() -> None:
    """PyTorch calls this as it is imported.

    It has one accelerator, and tensord would take the place of a local GPU. So a PyTorch that is
    built for one gets the device only if TENSORD_ADDRESS is set, or by `import tensord_torch`.
    """
    if (
        os.environ.get("TENSORD_ADDRESS")
        or sys.modules["torch"]._C._accelerator_getAccelerator() is None
    ):
        _add_device()


def compile_count() -> int:
    """How many programs this process has compiled."""
    return int(sys.modules["torch"].ops.tensord.compile_count())


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tensord_torch' has no attribute '{name}'")
    _add_device()
    module = "_fallback" if name == "ClientFallbackWarning" else "_store"
    return getattr(importlib.import_module(f"tensord_torch.{module}"), name)


# While PyTorch is importing this package for `autoload`, it has yet to finish importing itself.
if not getattr(importlib.import_module("torch").__spec__, "_initializing", False):
    _add_device()
