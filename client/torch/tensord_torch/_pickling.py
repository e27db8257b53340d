"""Lets `pickle`, and PyTorch's older file format, write and read storages on the device."""

from typing import Any

import torch

from tensord_torch._library import DEVICE


def install() -> None:
    """PyTorch would go by their addresses, which are made up. So they pass through the CPU."""
    write, read = torch.UntypedStorage._write_file, torch.UntypedStorage._set_from_file

    def write_file(storage: Any, *args: Any) -> Any:
        return write(storage.cpu() if storage.device.type == DEVICE else storage, *args)

    def set_from_file(storage: Any, *args: Any) -> Any:
        if storage.device.type != DEVICE:
            return read(storage, *args)
        return storage.copy_(read(torch.UntypedStorage(storage.nbytes()), *args))

    torch.UntypedStorage._write_file = write_file
    torch.UntypedStorage._set_from_file = set_from_file
