"""What an op's schema says about its arguments and its other spellings."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

Op = Any  # A torch._ops.OpOverload.

_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


def find_op(name: str) -> Op:
    """From "add.Tensor", "neg" or "tensord::placed"."""
    namespace, _, name = name.rpartition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), name), overload or "default")


def is_written(argument: Any) -> bool:
    return argument.alias_info is not None and bool(argument.alias_info.is_write)


def check_cast(result: torch.Tensor, place: torch.Tensor) -> None:
    if not torch.can_cast(result.dtype, place.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {place.dtype}"
        )


def _inputs(op: Op) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in op._schema.arguments if not each.is_out]


def _twin(op: Op, name: str, *, is_mutable: bool) -> Op | None:
    packet = getattr(getattr(torch.ops, op.namespace), name, None)
    for overload in packet.overloads() if packet is not None else ():
        other = getattr(packet, overload)
        if other._schema.is_mutable == is_mutable and _inputs(other) == _inputs(op):
            return other
    return None


def in_place_twin(op: Op) -> Op | None:
    return _twin(op, f"{op._opname}_", is_mutable=True)


@functools.cache
def functional_twin(op: Op) -> Op | None:
    """Of an op that works in place, or writes to `out` arguments."""
    has_outs = any(each.is_out for each in op._schema.arguments)
    name = op._opname if has_outs else op._opname.removesuffix("_")
    return _twin(op, name, is_mutable=False) if op._schema.is_mutable else None


@functools.cache
def _dtypes() -> dict[int, torch.dtype]:
    from tensord_torch._hlo import TYPE_NAMES

    return {torch.ops.prim.dtype(torch.empty(0, dtype=t, device="meta")): t for t in TYPE_NAMES}


def from_stack(op: Op, values: Sequence[Any]) -> list[Any]:
    """C++ has numbers in place of types and memory formats."""
    converted = list(values)
    for index, argument in enumerate(op._schema.arguments):
        kind = str(argument.real_type)
        if values[index] is not None and "ScalarType" in kind:
            converted[index] = _dtypes()[values[index]]
        elif values[index] is not None and "MemoryFormat" in kind:
            converted[index] = _MEMORY_FORMATS[values[index]]
    return converted


def in_order(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A value for each of the schema's arguments."""
    rest = op._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]


def call(op: Op, values: Sequence[Any], function: Any = None) -> Any:
    """Calls the op, or a function that takes what it does, on a value for each argument.

    Python is given a number where C++ wrapped one in a tensor, and few ops take that back.
    """
    pairs = list(zip(op._schema.arguments, values, strict=True))
    if not torch._C._should_allow_numbers_as_tensors(op._opname):
        like = next((value for value in values if isinstance(value, torch.Tensor)), None)
        for index, (argument, value) in enumerate(pairs):
            if str(argument.type) == "Tensor" and isinstance(value, int | float | complex):
                dtype = torch.result_type(like, value) if like is not None else None
                device = like.device if like is not None else None
                pairs[index] = argument, torch.full((), value, dtype=dtype, device=device)
    return (function or op)(
        *(value for argument, value in pairs if not argument.kwarg_only),
        **{argument.name: value for argument, value in pairs if argument.kwarg_only},
    )
