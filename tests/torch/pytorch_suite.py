"""Runs the samples of PyTorch's own op_db, module_db and optim_db on tensord and on the CPU.

    python -m tests.torch.pytorch_suite {ops,modules,optimizers} [--samples N] [NAME...]

It compares outputs and gradients in f32, on the daemon at TENSORD_ADDRESS, and prints each entry
that does not pass with nothing run on the client.
"""

import argparse
import collections
import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tensord_torch._fallback import WARNED_OF

DEVICE = "tensord"
PASSES, ON_CLIENT, WRONG, RAISES = "passes", "passes on the client", "wrong", "raises"

_UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty"}
_UNINITIALISED |= {"new_empty_strided"}
# Their vectors are right with either sign.
_UP_TO_SIGN = {"linalg.eig", "linalg.eigh", "linalg.svd", "svd"}


class WrongResultError(Exception):
    pass


class _NoticeRandomness(TorchDispatchMode):  # type: ignore[misc]
    has_drawn = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_seeded = torch.Tag.nondeterministic_seeded in op.tags
        before = torch.get_rng_state() if is_seeded else None
        result = op(*args, **(kwargs or {}))
        self.has_drawn |= before is not None and not torch.equal(before, torch.get_rng_state())
        return result


def _moved(value: Any, device: str) -> Any:
    """A tensor keeps its strides, and all of its storage."""
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to(device)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return value._replace(data=_moved(value.data, device))
    if not isinstance(value, torch.Tensor):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    if value.layout != torch.strided:
        return value.to(device)
    plain = value.detach().resolve_conj().resolve_neg()
    whole = plain.as_strided([plain.untyped_storage().nbytes() // plain.itemsize], [1], 0)
    view = whole.to(device, copy=True).as_strided(
        plain.shape, plain.stride(), plain.storage_offset()
    )
    return view.requires_grad_(value.requires_grad)


def _move_all(values: Any, device: str) -> Any:
    is_packed = lambda each: isinstance(each, torch.nn.utils.rnn.PackedSequence | torch.Size)  # noqa: E731
    return tree_map(lambda each: _moved(each, device), values, is_leaf=is_packed)


def _with_gradients(outputs: Any, inputs: Any) -> list[Any]:
    results = [
        each.to_dense() if getattr(each, "is_sparse", False) else each
        for each in tree_leaves(outputs)
    ]
    ends = [each for each in results if getattr(each, "requires_grad", False)]
    starts = [each for each in tree_leaves(inputs) if getattr(each, "requires_grad", False)]
    if not ends or not starts:
        return results
    generator = torch.Generator().manual_seed(0)
    slopes = [
        torch.randn(each.shape, dtype=each.dtype, generator=generator).to(each.device)
        for each in ends
    ]
    return [*results, *torch.autograd.grad(ends, starts, slopes, allow_unused=True)]


def _comparable(value: Any) -> Any:
    is_float8 = (
        isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize == 1
    )
    return value.cpu().bfloat16() if is_float8 else value


def _compare(found: Sequence[Any], expected: Sequence[Any], *, checks_values: bool = True) -> None:
    found, expected = ([_comparable(each) for each in results] for results in (found, expected))
    if len(found) != len(expected):
        raise WrongResultError(f"{len(found)} results in place of {len(expected)}")
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        is_tensor = isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)
        ours = ours.detach().cpu() if is_tensor else ours
        scale = 1.0
        if is_tensor and theirs.numel() and (theirs.is_floating_point() or theirs.is_complex()):
            scale = max(
                scale,
                float(
                    theirs.detach().to_dense().to(torch.complex128).abs().nan_to_num(0, 0, 0).max()
                ),
            )
        is_exact = is_tensor and not (theirs.is_floating_point() or theirs.is_complex())
        is_narrow = is_tensor and theirs.itemsize < 4
        share = 0 if is_exact else 1e-2 if is_narrow else 1e-4
        pair = (
            (ours, theirs)
            if checks_values or not is_tensor
            else (ours.to("meta"), theirs.to("meta"))
        )
        try:
            torch.testing.assert_close(*pair, rtol=10 * share, atol=share * scale, equal_nan=True)
        except (AssertionError, TypeError) as error:
            raise WrongResultError(f"result {index}: {' '.join(str(error).split())}") from None


def _spread(samples: Any, count: int) -> list[Any]:
    samples = list(samples)
    steps = min(count, len(samples))
    return [samples[i * (len(samples) - 1) // max(steps - 1, 1)] for i in range(steps)]


def _check_op(entry: Any, count: int) -> None:
    has_f32 = entry.supports_dtype(torch.float32, "cpu")
    dtype = (
        torch.float32
        if has_f32
        else min(entry.supported_dtypes("cpu"), key=lambda t: (-t.itemsize, str(t)))
    )
    has_gradient = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    for sample in _spread(entry.sample_inputs("cpu", dtype, requires_grad=has_gradient), count):

        def run(device: str, sample: Any = sample) -> list[Any]:
            args, kwargs = _move_all(([sample.input, *sample.args], sample.kwargs), device)
            if entry.name == "tensor_split":  # Its indices must be on the CPU.
                args[1:2] = sample.args[:1]
            outputs = entry(*args, **kwargs)
            if entry.name in _UP_TO_SIGN:
                count = min(args[0].shape[-2:])  # Further singular vectors are any basis.
                outputs = [
                    each[..., :count].abs() if entry.name == "svd" else each.abs()
                    for each in outputs
                ]
                if entry.name == "linalg.svd":
                    outputs = [outputs[0][..., :count], outputs[1], outputs[2][..., :count, :]]
            return _with_gradients(outputs, (args, kwargs))

        with _NoticeRandomness() as randomness:
            run("cpu")
        is_fixed = not randomness.has_drawn and entry.name not in _UNINITIALISED
        _compare(run(DEVICE), run("cpu"), checks_values=is_fixed)


def _check_module(entry: Any, count: int) -> None:
    for is_training in (True, False) if entry.train_and_eval_differ else (True,):
        samples = entry.module_inputs_func(
            entry, "cpu", torch.float32, requires_grad=True, training=is_training
        )
        for sample in _spread(samples, count):
            made = entry.module_cls(
                *sample.constructor_input.args, **sample.constructor_input.kwargs
            )
            given = sample.forward_input.args, sample.forward_input.kwargs
            made.float().train(is_training)(*given[0], **given[1])  # Gives a lazy module its sizes.

            def run(device: str, made: Any = made, given: Any = given) -> list[Any]:
                module, (args, kwargs) = _moved(made, device), _move_all(given, device)
                results = _with_gradients(
                    module(*args, **kwargs), (args, kwargs, list(module.parameters()))
                )
                return [*results, *module.buffers()]

            with _NoticeRandomness() as randomness:
                run("cpu")
            _compare(run(DEVICE), run("cpu"), checks_values=not randomness.has_drawn)


def _check_optimizer(entry: Any, count: int) -> None:
    ways = [{}, *({way: True} for way in entry.supported_impls if way != "differentiable")]
    samples = _spread(entry.optim_inputs_func(device="cpu"), count)
    for options in ({**sample.kwargs, **way} for sample in samples for way in ways):

        def run(device: str, options: Any = options) -> list[Any]:
            generator = torch.Generator().manual_seed(0)
            weights = [
                torch.randn(3, n, generator=generator).to(device).requires_grad_() for n in (2, 5)
            ]
            optimizer = entry.optim_cls(weights, **copy.deepcopy(options))

            def closure() -> Any:
                optimizer.zero_grad()
                sign = -1 if options.get("maximize") else 1
                loss = sign * (torch.cat(weights, 1) - 1).square().sum()
                loss.backward()
                for each in weights if entry.only_supports_sparse_grads else ():
                    each.grad = each.grad.to_sparse()
                return loss

            for _ in range(4):
                optimizer.step(closure)
            return weights

        try:
            expected = run("cpu")
        except (RuntimeError, ValueError):
            continue  # These options do not go together.
        _compare(run(DEVICE), expected)


def entries(kind: str) -> Iterator[tuple[str, Any, Callable[[Any, int], None]]]:
    """Each entry's name, the entry, and what checks it."""
    if kind == "ops":
        from torch.testing._internal.common_methods_invocations import op_db

        yield from (
            (each.full_name, each, _check_op) for each in op_db if each.supported_dtypes("cpu")
        )
    elif kind == "modules":
        from torch.testing._internal.common_modules import module_db

        yield from ((each.name, each, _check_module) for each in module_db)
    else:
        from torch.testing._internal.common_optimizers import optim_db

        yield from ((each.name, each, _check_optimizer) for each in optim_db)


def outcome(entry: Any, check: Callable[[Any, int], None], count: int) -> tuple[str, str]:
    torch.manual_seed(0)
    WARNED_OF.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            check(entry, count)
        except Exception as error:
            with contextlib.suppress(IndexError, RuntimeError):
                torch.accelerator.synchronize()
            kind = WRONG if isinstance(error, WrongResultError) else RAISES
            return kind, " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return ON_CLIENT if WARNED_OF else PASSES, " ".join(sorted(WARNED_OF))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["ops", "modules", "optimizers"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=8, help="of each entry, evenly spread")
    parser.add_argument("--part", default="0/1", help="as 1/4, for the second of four processes")
    options = parser.parse_intermixed_args()
    part, parts = map(int, options.part.split("/"))
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    counts: collections.Counter[str] = collections.Counter()
    for name, entry, check in list(entries(options.kind))[part::parts]:
        if not options.names or name in options.names:
            kind, details = outcome(entry, check, options.samples)
            counts[kind] += 1
            if kind != PASSES:
                print(f"{name}: {kind}: {details}", flush=True)
    print(f"Of {counts.total()}:", ", ".join(f"{count} {kind}" for kind, count in counts.items()))


if __name__ == "__main__":
    main()
