"""Loads the C++ half, whose functions are the ops under `torch.ops.tensord`."""

from pathlib import Path

import torch

DEVICE = "tensord"
KEY = "PrivateUse1"  # PyTorch's name for a device that is not its own.


def _load() -> None:
    version = ".".join(torch.__version__.split(".")[:2])
    path = Path(__file__).with_name(f"libtensord_torch-{version}.so")
    if not path.exists():
        raise ImportError(
            f"tensord_torch was not built for PyTorch {version}. Install it again, with pip's "
            "--force-reinstall --no-deps --no-cache-dir"
        )
    torch.ops.load_library(str(path))


_load()
native = torch.ops.tensord
own_ops = torch.library.Library(DEVICE, "FRAGMENT")
