"""Ops that are made of other ops, where PyTorch has no decomposition that serves."""

import math
from typing import Any

import torch
from torch import Tensor

from tensord_torch._fallback import composite, run_on_client
from tensord_torch._library import native

aten = torch.ops.aten

_MOST_HOST_ELEMENTS = 16_384  # As in native/access.h.


@composite("arange.start_out")
def _arange(start: Any, stop: Any, step: Any, out: Tensor) -> Any:
    if step == 0 or not (stop - start) * step >= 0 or math.isinf(stop - start):
        raise RuntimeError(f"arange cannot go from {start} to {stop} in steps of {step}")
    is_whole = all(isinstance(each, int) for each in (start, stop, step))
    count = len(range(start, stop, step)) if is_whole else math.ceil((stop - start) / step)
    if not out.is_floating_point() and count <= _MOST_HOST_ELEMENTS:
        values = torch.arange(start, stop, step, dtype=out.dtype, device="cpu")
        return out.resize_(values.shape).copy_(values)
    return native.arange_(out.resize_(count), start, step)


@composite("linspace.out")
def _linspace(start: Any, stop: Any, steps: int, out: Tensor) -> Tensor:
    wide = torch.complex128 if out.is_complex() else torch.float64
    position = torch.arange(steps, dtype=torch.float64, device=out.device).to(wide)
    step = (stop - start) / max(steps - 1, 1)
    from_end = stop - (steps - 1 - position) * step
    return out.resize_(steps).copy_(
        torch.where(position.real < steps / 2, start + position * step, from_end)
    )


@composite("logspace.out")
def _logspace(start: Any, stop: Any, steps: int, base: float, out: Tensor) -> Tensor:
    wide = out.new_empty(0, dtype=torch.complex128 if out.is_complex() else torch.float64)
    return out.resize_(steps).copy_(base ** _linspace(start, stop, steps, wide))


@composite("eye.m_out")
def _eye(rows: int, columns: int, out: Tensor) -> Tensor:
    out.resize_(rows, columns).zero_().diagonal().fill_(1)
    return out


composite("eye.out")(lambda size, out: _eye(size, size, out))
composite("equal")(lambda a, b: a.shape == b.shape and bool((a == b).all()))
composite("_assert_async", "_assert_async.msg")(lambda x, *rest: aten._assert_async(x.cpu(), *rest))
composite("_efficientzerotensor")(
    lambda sizes, dtype, _, device, __: torch.zeros(sizes, dtype=dtype, device=device)
)

# What is looked at here is small, or is the very thing that decides the result's size.
for _name in ("_linalg_check_errors", "repeat_interleave.Tensor", "tril_indices", "triu_indices"):
    composite(_name)(lambda *values, name=_name: _on_client(name, values))


def _on_client(name: str, values: Any) -> Any:
    from tensord_torch._schemas import find_op

    return run_on_client(find_op(name), values)


@composite("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    """One round trip, which brings a byte for each element."""
    return (x if x.dtype == torch.bool else x != 0).cpu().nonzero().to(x.device)


def _without_masks(x: Tensor, indices: list[Any]) -> list[Any]:
    expanded: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            expanded.append(index)
        elif index.shape == x.shape[len(expanded) :][: index.dim()]:
            expanded += _nonzero(index).unbind(1)
        else:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)} at index {len(expanded)}"
            )
    return expanded


composite("index.Tensor")(lambda x, indices: aten.index.Tensor(x, _without_masks(x, indices)))
composite("_index_put_impl_")(
    lambda x, indices, *rest: aten._index_put_impl_.default(x, _without_masks(x, indices), *rest)
)


@composite("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@composite("masked_scatter_")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.expand(x.shape)
    if source.numel() == 0 and not mask.any():
        return x
    positions = torch.where(mask, mask.flatten().cumsum(0).view(x.shape) - 1, 0)
    return x.copy_(torch.where(mask, source.reshape(-1)[positions], x))


composite("take")(lambda x, index: x.reshape(-1)[index.reshape(-1)].view(index.shape))


@composite("put_")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulates: bool) -> Tensor:
    flat = x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulates)
    return x.copy_(flat.view(x.shape))


@composite("roll")
def _roll(x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    if not dims and len(shifts) == 1:
        return _roll(x.reshape(-1), shifts, [0]).view(x.shape)
    if len(shifts) != len(dims) or not shifts:
        raise RuntimeError(f"roll has {len(shifts)} shifts for {len(dims)} dimensions")
    for shift, dim in zip(shifts, dims, strict=True):
        x = torch.cat(x.tensor_split([-shift % max(x.shape[dim], 1)], dim)[::-1], dim)
    return x


@composite("addbmm")
def _add_products(addend: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    return torch.addmm(
        addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha
    )


@composite("grid_sampler_2d")
def _sample_grid(x: Tensor, grid: Tensor, *settings: Any) -> Any:
    """PyTorch's decomposition would compute the positions in the narrow type."""
    if grid.itemsize >= 4:
        return NotImplemented
    return aten.grid_sampler_2d(x.float(), grid.float(), *settings).to(x.dtype)


@composite("histc")
def _histogram(x: Tensor, bins: int, low: Any, high: Any) -> Any:
    if not (bins > 0 and -math.inf < low < high < math.inf):
        return NotImplemented
    wide = x.flatten().to(x.dtype if x.dtype == torch.float32 else torch.float64)
    is_inside = (wide >= low) & (wide <= high)
    positions = torch.where(is_inside, (wide - low) * bins / (high - low), 0).long()
    counts = x.new_zeros(bins, dtype=torch.int64)
    return counts.index_add(0, positions.clamp(max=bins - 1), is_inside.long()).to(x.dtype)


@composite("multilabel_margin_loss_forward")
def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> Any:
    """PyTorch's decomposition would give one sample's loss an axis."""
    if x.dim() > 1:
        return NotImplemented
    loss, is_target = aten.multilabel_margin_loss_forward(
        x.view(1, -1), target.view(1, -1), reduction
    )
    return loss.view(()), is_target.view(target.shape)


@composite("bucketize.Tensor")
def _bucketize(x: Tensor, boundaries: Tensor, is_narrow: bool, right: bool) -> Tensor:
    return torch.searchsorted(boundaries, x, out_int32=is_narrow, right=right)


@composite("searchsorted.Scalar")
def _search_for_number(
    rows: Tensor, number: Any, is_narrow: bool, right: bool, side: Any, sorter: Any
) -> Tensor:
    x = rows.new_full((), number, dtype=torch.result_type(rows, number))
    return torch.searchsorted(rows, x, out_int32=is_narrow, right=right, side=side, sorter=sorter)


@composite("kthvalue")
def _kth_value(x: Tensor, k: int, dim: int, keeps: bool) -> Any:
    if not 1 <= k <= (x.shape[dim] if x.dim() else 1):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    return _at_rank(x, x.new_tensor(k - 1, dtype=torch.int64), dim, keeps)


def _at_rank(x: Tensor, rank: Tensor, dim: int, keeps: bool) -> tuple[Tensor, ...]:
    values, order = x.sort(dim=dim, stable=True)
    rank = rank.expand(values.narrow(dim, 0, 1).shape if x.dim() else ())
    found = values.gather(dim, rank), order.gather(dim, rank)
    return found if keeps else tuple(each.squeeze(dim) for each in found)


def _median(x: Tensor, dim: int, keeps: bool, *, skips_nan: bool) -> tuple[Tensor, ...]:
    length = x.shape[dim] if x.dim() else 1
    numbers = length - x.isnan().sum(dim, keepdim=True)
    middle = (numbers - 1).clamp(min=0) // 2
    return _at_rank(
        x, middle if skips_nan else torch.where(numbers < length, numbers, middle), dim, keeps
    )


for _name, _skips in (("median", False), ("nanmedian", True)):
    composite(f"{_name}.dim")(lambda *given, s=_skips: _median(*given, skips_nan=s))
    composite(_name)(
        lambda x, s=_skips: (
            _median(x.flatten(), 0, False, skips_nan=s)[0]
            if x.numel()
            else x.new_full((), math.nan)
        )
    )


@composite("std_mean.correction")
def _std_mean(x: Tensor, dims: Any, correction: Any, keeps: bool) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, dims, correction=correction, keepdim=keeps)
    return variance.sqrt(), mean


@composite("randperm.generator_out")
def _random_permutation(count: int, generator: Any, out: Tensor) -> Tensor:
    keys = out.new_empty(count, dtype=torch.int64).random_(generator=generator)
    return out.resize_(count).copy_(keys.argsort())


@composite("multinomial")
def _multinomial(weights: Tensor, count: int, replaces: bool, generator: Any) -> Tensor:
    wide = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if not replaces or count == 1:
        return (wide / torch.empty_like(wide).exponential_(generator=generator)).topk(count).indices
    sums = wide.cumsum(-1)
    drawn = wide.new_empty(*wide.shape[:-1], count).uniform_(generator=generator) * sums[..., -1:]
    return torch.searchsorted(sums, drawn, right=True).clamp(max=wide.shape[-1] - 1)


def _normal(mean: Any, deviation: Any, generator: Any) -> Tensor:
    tensors = [each for each in (mean, deviation) if isinstance(each, Tensor)]
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    return tensors[0].new_empty(shape).normal_(generator=generator).mul_(deviation).add_(mean)


composite("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")(_normal)


@composite("bernoulli.out")
def _bernoulli(chance: Tensor, generator: Any, out: Tensor) -> Tensor:
    return out.resize_(chance.shape).bernoulli_(chance, generator=generator)
