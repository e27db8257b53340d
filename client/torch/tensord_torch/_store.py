"""State dicts that stay on the daemon, and models that run with no PyTorch."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tensord_torch import _device, _hlo
from tensord_torch._library import DEVICE, native

_SAFETENSORS_NAMES = {"pred": "BOOL", "f8e4m3fn": "F8_E4M3", "f8e5m2": "F8_E5M2"}


def publish(name: str, tensors: Mapping[str, torch.Tensor]) -> None:
    """Keeps the tensors on the daemon under `name`, for this tenant's later scripts."""
    moved = [
        each.detach() if each.device.type == DEVICE else each.detach().to(DEVICE)
        for each in tensors.values()
    ]
    native.publish(name, list(tensors), [each.resolve_conj().resolve_neg() for each in moved])


def lookup(name: str) -> dict[str, torch.Tensor]:
    """Transfers nothing. Writing to these tensors leaves the published ones as they are."""
    return dict(zip(*native.lookup(name), strict=True))


def unpublish(name: str) -> None:
    native.unpublish(name)


def list_published() -> list[str]:
    return list(native.list_published())


def load_safetensors(name: str | os.PathLike[str], device: Any = None) -> dict[str, torch.Tensor]:
    """From a file or a checkpoint under the daemon's --weights-dir."""
    return dict(zip(*native.load_safetensors(os.fspath(name), _device._index(device)), strict=True))


def _write_safetensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    header, end = {}, 0
    for key, tensor in tensors.items():
        name = _hlo.TYPE_NAMES[tensor.dtype]
        kind = _SAFETENSORS_NAMES.get(name, name.upper().replace("S", "I"))
        header[key] = {
            "dtype": kind,
            "shape": list(tensor.shape),
            "data_offsets": [end, end + tensor.nbytes],
        }
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            file.write(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())


def save_program(
    model: Any, inputs: Sequence[torch.Tensor], folder: str | os.PathLike[str]
) -> None:
    """Writes `program.hlo` and `weights.safetensors`, for inputs of these types and sizes.

    `model` is an ExportedProgram, or a module or function on a tensord device. The program takes
    the inputs, and then the weights in the order of their keys.
    """
    if isinstance(model, torch.export.ExportedProgram):
        from torch.export.passes import move_to_device_pass

        model = move_to_device_pass(model, f"{DEVICE}:{_device.current_device()}").module()
    given = [
        torch.empty(each.shape, dtype=each.dtype, device=DEVICE).copy_(each) for each in inputs
    ]
    outputs: list[torch.Tensor] = []
    native.begin_export(given, _device.current_device())
    try:
        with torch.no_grad():
            outputs = [
                each.resolve_conj()
                for each in tree_leaves(model(*given))
                if isinstance(each, torch.Tensor)
            ]
    finally:
        text, weights = native.end_export(given, outputs, _device.current_device())
    Path(folder).mkdir(parents=True, exist_ok=True)
    _write_safetensors(
        Path(folder, "weights.safetensors"), {f"{i:05}": each for i, each in enumerate(weights)}
    )
    Path(folder, "program.hlo").write_text(text)
