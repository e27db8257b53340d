"""Turns an op and a signature into a plan, which native/planned_op.cc keeps and replays.

A rule is a function of the op's arguments, with instructions in place of tensors and of numbers
that may change. It gives the op's results. PyTorch's meta kernel checks the arguments and says what
types, sizes and strides the results have, so a rule need not convert or reshape them. A rule that
gives NotImplemented leaves the call to `_fallback`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tensord_torch import _fragments, _hlo, _schemas
from tensord_torch._arrays import reduce
from tensord_torch._hlo import Array, placeholder
from tensord_torch._library import DEVICE, native

Function = Callable[..., Any]

_NOTHING_TO_RUN, _DECLINED, _NEW_TENSOR = -1, -2, -1
_UNDEFINED, _OUTPUT, _ARGUMENT, _INTEGER = range(4)


@dataclass(frozen=True)
class Rule:
    op: _schemas.Op
    function: Function
    meta: Function | None  # In place of the op's own meta kernel.
    accepts: Function | None  # Is asked first, of the meta arguments.


@dataclass
class Call:
    """The call that is being planned."""

    metas: list[Any]  # The arguments, with meta tensors and true numbers.
    results: list[Any]  # Meta tensors.
    seed_and_offset: list[Array]
    draws: int = 0
    writes: list[tuple[Array, Array]] = field(default_factory=list)
    fault: tuple[str, Array] | None = None

    def write(self, argument: Array, value: Array) -> None:
        self.writes.append((argument, value))

    def fail_if(self, condition: Array, message: str) -> None:
        """The script's next read raises an IndexError, if this holds anywhere."""
        anywhere = reduce("or", condition, range(condition.rank)).reshape()
        self.fault = message, anywhere if self.fault is None else anywhere | self.fault[1]


RULES: dict[str, Rule] = {}
_calls: list[Call] = []


def current() -> Call:
    return _calls[-1]


def result_type(index: int = 0) -> torch.dtype:
    return current().results[index].dtype


def result_shape(index: int = 0) -> _hlo.Shape:
    return tuple(current().results[index].shape)


def rule(
    *names: str,
    numbers: Sequence[str] = (),
    on_host: bool = False,
    is_product: bool = False,
    meta: Function | None = None,
    accepts: Function | None = None,
) -> Callable[[Function], Function]:
    """Makes a function the rule of these ops, and of their twins that work in place.

    `numbers` names the arguments whose values may change without a compile. With `on_host`, small
    integers that the client has are computed with there.
    """

    def register(function: Function) -> Function:
        for op in map(_schemas.find_op, names):
            arguments = [each.name for each in op._schema.arguments]
            varying = [index for index, name in enumerate(arguments) if name in numbers]
            is_random = torch.Tag.nondeterministic_seeded in op.tags
            for each in filter(None, [op, _schemas.in_place_twin(op)]):
                RULES[each.name()] = Rule(op, function, meta, accepts)
                name, _, overload = each.name().partition(".")
                native.register_rule(name, overload, varying, is_random, is_product, on_host)
        return function

    return register


def _map_tensors(function: Function, values: Sequence[Any]) -> list[Any]:
    def change(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return _map_tensors(function, value)
        is_ours = isinstance(value, torch.Tensor) and value.device.type == DEVICE
        return function(value) if is_ours else value

    return [change(value) for value in values]


def _to_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _with_bits_of(tensor: torch.Tensor, x: Array) -> Array:
    """Applies a lazy conjugation or negation, each of which is its own inverse."""
    x = x.conj() if tensor.is_conj() else x
    return -x if tensor.is_neg() else x


def _number(value: Any, numbers: list[tuple[str, Array]]) -> Array:
    """Adds the parameters that a number arrives in."""
    plain = value.item() if isinstance(value, torch.Tensor) else value
    kinds = "ff" if isinstance(plain, complex) else "f" if isinstance(plain, float) else "i"
    parts = [placeholder(torch.int64 if kind == "i" else torch.float64) for kind in kinds]
    numbers += zip(kinds, parts, strict=True)
    number = _hlo.make_complex(*parts) if len(parts) == 2 else parts[0]
    return number.to(value.dtype) if isinstance(value, torch.Tensor) else number


def _fitted(value: Any, like: torch.Tensor) -> Array:
    x = _hlo.as_array(value, like.dtype)
    return x.reshape(*like.shape) if x.size == like.numel() else x.spread(like.shape)


def _is_dense(tensor: torch.Tensor) -> bool:
    order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
    return bool(tensor.permute(order).is_contiguous())


def _check_fit(result: torch.Tensor, place: torch.Tensor, *, may_overlap: bool) -> None:
    _schemas.check_cast(result, place)
    if result.shape != place.shape:
        raise RuntimeError(
            f"output with shape {list(place.shape)} doesn't match the broadcast shape "
            f"{list(result.shape)}"
        )
    axes = zip(place.shape, place.stride(), strict=True)
    if not may_overlap and any(size > 1 and stride == 0 for size, stride in axes) and place.numel():
        raise RuntimeError(
            "more than one element of the written-to tensor refers to a single memory location"
        )


def _infer_results(op: _schemas.Op, chosen: Rule, metas: list[Any]) -> list[Any]:
    found = _schemas.call(chosen.op, metas) if chosen.meta is None else chosen.meta(*metas)
    results = list(found) if isinstance(found, tuple | list) else [found]
    if op._schema.returns and _schemas.is_written(op._schema.returns[0]):
        _check_fit(results[0], metas[0], may_overlap=op._opname in ("fill_", "zero_"))
    return results


def plan(name: str, arguments: Sequence[Any], number_indices: list[int]) -> tuple[Any, ...]:
    """Gives the fragment; the tensors that it reads; where each of its results goes, and in what
    form; pairs that say what the op returns; and how many random counters it uses."""
    op, chosen = _schemas.find_op(name), RULES[name]
    arguments = _schemas.from_stack(op, arguments)
    with _fragments.LOCK, torch._C.DisableTorchFunction(), _hlo.writing(name) as module:
        metas = [None if isinstance(each, torch.Generator) else each for each in arguments]
        metas = _map_tensors(_to_meta, metas)
        if chosen.accepts is not None and not chosen.accepts(*metas):
            return _DECLINED, [], [], [], [], 0
        results = _infer_results(op, chosen, metas)
        is_random = torch.Tag.nondeterministic_seeded in chosen.op.tags
        _calls.append(
            Call(metas, results, [placeholder(torch.int64) for _ in range(2 * is_random)])
        )
        try:
            return _plan_call(op, chosen, arguments, number_indices, module)
        finally:
            _calls.pop()


def _plan_call(
    op: Any, chosen: Rule, arguments: list[Any], number_indices: list[int], module: _hlo.Module
) -> tuple[Any, ...]:
    call = current()
    tensors: list[torch.Tensor] = []
    parameters: list[Array] = []
    operands: list[Array] = []

    def to_operand(tensor: torch.Tensor) -> Array:
        tensors.append(tensor)
        parameters.append(placeholder(tensor.dtype, tensor.shape))
        operands.append(_with_bits_of(tensor, parameters[-1]))
        return operands[-1]

    given = _map_tensors(to_operand, arguments)
    numbers: list[tuple[str, Array]] = []
    for index in number_indices:
        given[index] = _number(arguments[index], numbers)
    numbers += [("i", each) for each in call.seed_and_offset]

    is_empty = all(isinstance(each, torch.Tensor) and not each.numel() for each in call.results)
    found = [0] * len(call.results) if is_empty else chosen.function(*given)
    if found is NotImplemented:
        return _DECLINED, [], [], [], [], 0
    found = list(found) if isinstance(found, tuple | list) else [found]

    values: list[Array] = []
    destinations, forms, returns = [], [], []
    for value, meta, declared in zip(found, call.results, op._schema.returns, strict=False):
        if _schemas.is_written(declared):
            call.write(given[0], _hlo.as_array(value, meta.dtype))
            returns += [_ARGUMENT, 0]
        elif value is None or meta is None:
            returns += [_UNDEFINED, 0]
        elif isinstance(meta, torch.Tensor):
            returns += [_OUTPUT, len(values)]
            values.append(_fitted(value, meta))
            destinations.append(_NEW_TENSOR)
            forms.append(meta if _is_dense(meta) else meta.contiguous())
        else:
            returns += [_INTEGER, meta]
    for argument, value in call.writes:
        index = operands.index(argument)
        values.append(_with_bits_of(tensors[index], _fitted(value, tensors[index])))
        destinations.append(index)
        forms.append(_fragments.meta_of(values[-1]))
    if is_empty:
        return _NOTHING_TO_RUN, [], destinations, forms, returns, 0
    module.used.update(value.name for value in values)
    used = [index for index, each in enumerate(parameters) if each.name in module.used]
    fragment = _fragments.define(module, [parameters[i] for i in used], numbers, values, call.fault)
    return fragment, used, destinations, forms, returns, call.draws
