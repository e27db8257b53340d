"""Runs PyTorch on the devices of a remote tensord, as `torch.device("tensord")`."""

# This must come first. PyTorch may import this package in turn.
import torch  # isort: skip

from tensord_torch import _install  # noqa: F401
from tensord_torch._fallback import ClientFallbackWarning
from tensord_torch._store import (
    list_published,
    load_safetensors,
    lookup,
    publish,
    save_program,
    unpublish,
)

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


def compile_count() -> int:
    """How many programs this process has compiled."""
    return int(torch.ops.tensord.compile_count())
