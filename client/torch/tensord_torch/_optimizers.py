"""The fused optimisers and loss scaling. The daemon fuses each parameter's arithmetic by itself."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from tensord_torch._fallback import composite
from tensord_torch._hlo import Array, apply, maximum, sqrt, where
from tensord_torch._library import native, own_ops
from tensord_torch._planning import current, rule

own_ops.define(
    "adam_(Tensor(a!) self, Tensor gradient, Tensor(b!) mean, Tensor(c!) square, Tensor(d!)? peak, "
    "Tensor step, Tensor rate, Scalar beta1, Scalar beta2, Scalar decay, float eps, "
    "bool is_decoupled, bool maximizes, Tensor? skips) -> Tensor(a!)"
)


def _unless(skips: Array | None, old: Array, new: Array) -> Array:
    return new if skips is None else where(skips.reshape().eq(1), old, new.to(old.dtype))


@rule("tensord::adam_", numbers=["beta1", "beta2", "decay"], meta=lambda parameter, *_: parameter)
def _adam_step(parameter: Array, gradient: Array, *rest: Any) -> Array:
    mean, square, peak, step, rate, beta1, beta2, decay, eps, is_decoupled, maximizes, skips = rest
    x = parameter.widen()
    # They are worked out in f64, once for all elements.
    step, rate = (each.reshape().to(torch.float64) for each in (step, rate))
    size, correction = (rate / (1 - beta1**step)).to(x.dtype), sqrt(1 - beta2**step).to(x.dtype)
    g = -gradient.to(x.dtype) if maximizes else gradient.to(x.dtype)
    if is_decoupled:
        x *= (1 - rate * decay).to(x.dtype)
    else:
        g += decay.to(x.dtype) * x
    first = beta1.to(x.dtype) * mean.to(x.dtype) + (1 - beta1).to(x.dtype) * g
    second = beta2.to(x.dtype) * square.to(x.dtype) + (1 - beta2).to(x.dtype) * g * g
    largest = second if peak is None else maximum(peak.to(x.dtype), second)
    for old, new in ((mean, first), (square, second), (peak, largest)):
        if old is not None:
            current().write(old, _unless(skips, old, new))
    return _unless(skips, parameter, x - size * first / (sqrt(largest) / correction + eps))


def _unscale(gradients: list[Tensor], scale: Tensor | None) -> None:
    if scale is not None:
        torch._foreach_div_(gradients, scale.reshape(()))


def _adam(
    parameters: list[Tensor], gradients: list[Tensor], *rest: Any, is_decoupled: bool
) -> None:
    means, squares, peaks, steps, rate, *numbers, amsgrad, maximizes, scale, skips = rest
    _unscale(gradients, scale)
    rate = (
        rate if isinstance(rate, Tensor) else torch.tensor(rate, dtype=torch.float64, device="cpu")
    )
    peaks = peaks if amsgrad else [None] * len(parameters)
    for each in zip(parameters, gradients, means, squares, peaks, steps, strict=True):
        native.adam_.default(*each, rate, *numbers, is_decoupled, maximizes, skips)


composite("_fused_adam_", "_fused_adam_.tensor_lr")(functools.partial(_adam, is_decoupled=False))
composite("_fused_adamw_", "_fused_adamw_.tensor_lr")(functools.partial(_adam, is_decoupled=True))


def _assign(target: Tensor, new: Tensor, skips: Tensor | None) -> None:
    target.copy_(new if skips is None else torch.where(skips.reshape(()) == 1, target, new))


def _slope(parameter: Tensor, gradient: Tensor, decay: float, maximizes: bool) -> Tensor:
    gradient = -gradient if maximizes else gradient
    return gradient.add(parameter, alpha=decay) if decay else gradient


@composite("_fused_sgd_", "_fused_sgd_.tensor_lr")
def _sgd(
    parameters: list[Tensor], gradients: list[Tensor], buffers: list[Tensor], *rest: Any
) -> None:
    decay, momentum, rate, dampening, nesterov, maximizes, is_first, scale, skips = rest
    _unscale(gradients, scale)
    for index, parameter in enumerate(parameters):
        g = _slope(parameter, gradients[index], decay, maximizes)
        if buffers:
            velocity = g if is_first else buffers[index] * momentum + g * (1 - dampening)
            _assign(buffers[index], velocity, skips)
            g = g + momentum * velocity if nesterov else velocity
        _assign(parameter, parameter - rate * g, skips)


@composite("_fused_adagrad_", "_fused_adagrad_.tensor_lr")
def _adagrad(parameters: list[Tensor], gradients: list[Tensor], *rest: Any) -> None:
    sums, steps, rate, rate_decay, decay, eps, maximizes, scale, skips = rest
    _unscale(gradients, scale)
    for parameter, gradient, total, step in zip(parameters, gradients, sums, steps, strict=True):
        g = _slope(parameter, gradient, decay, maximizes)
        _assign(total, total + g * g, skips)
        _assign(
            parameter,
            parameter - rate / (1 + (step - 1) * rate_decay) * g / (total.sqrt() + eps),
            skips,
        )


@composite("_amp_foreach_non_finite_check_and_unscale_")
def _check_and_unscale(gradients: list[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        found.masked_fill_(~(gradient.abs() < math.inf).all(), 1)
        gradient.mul_(inverse_scale.reshape(()))


@rule("_amp_update_scale_", meta=lambda scale, *_: scale)
def _update_scale(scale: Array, streak: Array, found: Array, *settings: Any) -> Array:
    growth, backoff, interval = settings
    failed, longer = found.reshape().ne(0), streak.reshape() + 1
    grows = longer.eq(interval)
    current().write(streak, where(failed | grows, 0, longer))
    grown = scale * growth
    return where(
        failed, scale * backoff, where(grows & (apply("abs", grown) < math.inf), grown, scale)
    )
