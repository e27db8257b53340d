"""Scaled dot-product attention, in the form that the daemon fuses so that no scores are stored."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tensord_torch._arrays import dot, reduce, sum_to, total
from tensord_torch._hlo import Array, exp, iota, maximum, where, wide_type
from tensord_torch._library import own_ops
from tensord_torch._planning import current, rule
from tensord_torch.rules.random import uniform

_SHARED_AXES = 2  # The batch, and the heads of the keys.


class _Attention:
    """Its arrays are [batch, keys' heads, queries' heads for each, queries, keys or depth]."""

    def __init__(self, query: Array, key: Array, scale: float | None) -> None:
        self._key_heads, self.dtype = key.shape[1], query.dtype
        self.wide = wide_type(query.dtype)
        self.scale = 1 / math.sqrt(query.shape[3]) if scale is None else scale
        self.query = self.grouped(query)
        self.scores = dot(self.query, key, ([4], [3]), _SHARED_AXES, self.wide) * self.scale
        self.flat_shape = (*query.shape[:3], key.shape[2])
        self._sees_any: Array | None = None

    def grouped(self, x: Array) -> Array:
        batch, heads, *rest = x.shape
        return x.reshape(batch, self._key_heads, heads // self._key_heads, *rest)

    def hide_unless(self, is_seen: Array) -> None:
        self.scores = where(is_seen, self.scores, -math.inf)

    def mask(self, bias: Array | None, is_causal: bool) -> None:
        if bias is not None:
            rows = self.grouped(
                reduce("or", bias.ne(-math.inf), [bias.rank - 1]).spread((*self.flat_shape[:3], 1))
            )
            # A row that is all hidden gives zeros. It must not make NaN on the way.
            finite = maximum(bias.to(self.wide), torch.finfo(self.wide).min)
            self.scores, self._sees_any = (
                self.scores + self.grouped(finite.spread(self.flat_shape)),
                rows,
            )
        if is_causal:
            self.hide_unless(iota(self.scores.shape, 4) <= iota(self.scores.shape, 3))

    def unless_hidden(self, rows: Array) -> Array:
        return rows if self._sees_any is None else where(self._sees_any, rows, 0)

    def weights(self) -> Array:
        powers = exp(self.scores - reduce("maximum", self.scores, [4]))
        return powers / total(powers, [4])

    def dropped(self, x: Array, chance: float, state: Sequence[Array]) -> Array:
        if chance == 0:
            return x
        current().draws = 0  # The same mask each time.
        keeps = uniform(x.shape, torch.float32, state) >= chance
        return where(keeps, x * (1 / (1 - chance) if chance < 1 else 0), 0)

    def attend(self, weights: Array, value: Array) -> Array:
        return self.unless_hidden(dot(weights.to(self.dtype), value, ([4], [2]), _SHARED_AXES))


def _output_meta(query: Any, _: Any, value: Any, *__: Any) -> Any:
    """Laid out as CUDA's is, with the heads inside the positions."""
    batch, heads, length, _ = query.shape
    return query.new_empty(batch, length, heads, value.shape[3]).transpose(1, 2)


def _forward_meta(query: Any, key: Any, value: Any, *_: Any) -> list[Any]:
    number = query.new_empty((), dtype=torch.int64)
    return [_output_meta(query, key, value), None, None, None, 0, 0, number, number, None]


@rule("_scaled_dot_product_fused_attention_overrideable", is_product=True, meta=_forward_meta)
def _forward(query: Array, key: Array, value: Array, bias: Any, *settings: Any) -> list[Any]:
    chance, is_causal, _, scale = settings
    attention, state = _Attention(query, key, scale), current().seed_and_offset
    attention.mask(bias, is_causal)
    output = attention.attend(attention.dropped(attention.weights(), chance, state), value)
    return [output, None, None, None, 0, 0, *state, None]


def _backward_meta(_: Any, *given: Any) -> list[Any]:
    pairs = zip(given[:4], given[4], strict=True)
    return [torch.empty_like(each) if is_wanted else None for each, is_wanted in pairs]


@rule(
    "_scaled_dot_product_fused_attention_overrideable_backward",
    is_product=True,
    meta=_backward_meta,
)
def _backward(g: Array, query: Array, key: Array, value: Array, bias: Any, *rest: Any) -> list[Any]:
    chance, is_causal, *state, scale = rest[-5:]
    attention = _Attention(query, key, scale)
    attention.mask(bias, is_causal)
    weights, g = attention.weights(), attention.unless_hidden(attention.grouped(g))
    of_weights = attention.dropped(
        dot(g, value, ([4], [3]), _SHARED_AXES, attention.wide), chance, state
    )
    of_scores = weights * (of_weights - total(weights * of_weights, [4]))
    of_products = (of_scores * attention.scale).to(attention.dtype)
    over_queries = ([2, 3], [2, 3])
    used_weights = attention.dropped(weights, chance, state).to(attention.dtype)
    return [
        dot(of_products, key, ([4], [2]), _SHARED_AXES),
        dot(of_products, attention.query, over_queries, _SHARED_AXES),
        dot(used_weights, g, over_queries, _SHARED_AXES),
        sum_to(of_scores.reshape(*attention.flat_shape), bias.shape) if rest[0][3] else None,
    ]


own_ops.define(
    "attend_to_first(Tensor q, Tensor k, Tensor v, Tensor? bias, Scalar count, float? scale) "
    "-> Tensor"
)


@rule("tensord::attend_to_first", numbers=["count"], is_product=True, meta=_output_meta)
def _attend_to_first(
    query: Array, key: Array, value: Array, bias: Any, count: Array, scale: Any
) -> Array:
    attention = _Attention(query, key, scale)
    if bias is not None:
        bias = where(iota(bias.shape, -1) < count.to(torch.int32), bias, -math.inf)
    attention.mask(bias, False)
    attention.hide_unless(iota(attention.scores.shape, 4) < count.to(torch.int32))
    return attention.attend(attention.weights(), value)
