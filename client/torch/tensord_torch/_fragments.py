"""Hands finished HLO to the C++ half."""

import threading
from collections.abc import Sequence

import torch

from tensord_torch import _hlo
from tensord_torch._hlo import Array
from tensord_torch._library import native

# Held while a fragment is written. Autograd plans on threads of its own.
LOCK = threading.RLock()

_ids: dict[tuple[str, str], int] = {}


def meta_of(array: Array) -> torch.Tensor:
    return torch.empty(array.shape, dtype=array.dtype, device="meta")


def define(
    module: _hlo.Module,
    operands: Sequence[Array],
    numbers: Sequence[tuple[str, Array]],
    results: Sequence[Array],
    fault: tuple[str, Array] | None = None,
) -> int:
    """Gives the fragment's id. Each number has its kind's letter, as in native/fragment.h."""
    parameters = [*operands, *(number for _, number in numbers)]
    _hlo.finish("@", parameters, [*results, *fault[1:]] if fault else results)
    text, kinds = "".join(module.finished), "".join(kind for kind, _ in numbers)
    if (text, kinds) not in _ids:
        metas = [meta_of(result) for result in results]
        _ids[text, kinds] = native.define_fragment(
            module.op_name, text, len(operands), kinds, metas, fault[0] if fault else ""
        )
    return _ids[text, kinds]
