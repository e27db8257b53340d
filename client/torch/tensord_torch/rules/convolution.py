"""Convolutions of any rank, plain and transposed, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensord_torch._arrays import other_axes, total, window
from tensord_torch._hlo import Array, emit
from tensord_torch._planning import result_shape, rule


def per_axis(values: Sequence[int], count: int) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


@dataclass
class _Convolution:
    """Of a plain convolution. A transposed one is the gradient of that."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    @classmethod
    def of(cls, weight: Array, *settings: Any) -> "_Convolution":
        stride, padding, dilation = (per_axis(each, weight.rank - 2) for each in settings[:3])
        return cls(stride, padding, dilation, settings[3])

    def _emit(
        self, x: Array, kernel: Array, labels: str, shape: Any, groups: Any, **parts: Any
    ) -> Array:
        spatial = "".join(map(str, range(x.rank - 2)))
        is_exact = x.dtype.itemsize >= 4 and torch.backends.cudnn.conv.fp32_precision != "tf32"
        return emit(
            "convolution",
            [x, kernel],
            x.dtype,
            shape,
            window=window(size=kernel.shape[2:], **parts),
            dim_labels=labels.replace("*", spatial),
            operand_precision=["highest" if is_exact else "default"] * 2,
            **groups,
        )

    def forward(self, x: Array, weight: Array, shape: Sequence[int]) -> Array:
        pads = []
        for i, low in enumerate(self.padding):
            # A transposed convolution's output may be padded by a whole stride or more.
            most = shape[2 + i] * self.stride[i] + (weight.shape[2 + i] - 1) * self.dilation[i]
            pads.append((low, min(low, most - x.shape[2 + i] - low)))
        return self._emit(
            *(x, weight, "bf*_oi*->bf*", shape, {"feature_group_count": self.groups}),
            stride=self.stride,
            pad=pads,
            rhs_dilate=self.dilation,
        )

    def input_gradient(self, g: Array, weight: Array, shape: Sequence[int]) -> Array:
        outputs, inputs, *sizes = weight.shape
        grouped = weight.reshape(self.groups, outputs // self.groups, inputs, *sizes).move([0], [1])
        kernel = grouped.reshape(outputs // self.groups, self.groups * inputs, *sizes)
        pads = []
        for i, size in enumerate(sizes):
            reach = self.dilation[i] * (size - 1)
            low = reach - self.padding[i]
            pads.append(
                (low, shape[2 + i] + reach - (g.shape[2 + i] - 1) * self.stride[i] - 1 - low)
            )
        return self._emit(
            *(g, kernel.flip(range(2, g.rank)), "bf*_io*->bf*", shape),
            {"feature_group_count": self.groups},
            pad=pads,
            lhs_dilate=self.stride,
            rhs_dilate=self.dilation,
        )

    def weight_gradient(self, x: Array, g: Array, shape: Sequence[int]) -> Array:
        pads = []
        for i, low in enumerate(self.padding):
            needed = (
                (g.shape[2 + i] - 1) * self.stride[i] + (shape[2 + i] - 1) * self.dilation[i] + 1
            )
            pads.append((low, needed - x.shape[2 + i] - low))
        return self._emit(
            *(x, g, "fb*_io*->fb*", shape, {"batch_group_count": self.groups}),
            stride=self.dilation,
            pad=pads,
            rhs_dilate=self.stride,
        )


@rule("convolution", is_product=True)
def _convolution(x: Array, weight: Array, bias: Array | None, *settings: Any) -> Array:
    stride, padding, dilation, is_transposed, _, groups = settings
    for other in filter(lambda each: each is not None and each.dtype != x.dtype, (weight, bias)):
        raise RuntimeError(
            f"Input type ({x.dtype}) and weight type should be the same, got {other}"
        )
    plain = _Convolution.of(weight, stride, padding, dilation, groups)
    y = (plain.input_gradient if is_transposed else plain.forward)(x, weight, result_shape())
    return y if bias is None else y + bias.spread(y.shape, [1])


def _gradients_meta(g: Any, x: Any, weight: Any, *settings: Any) -> list[Any]:
    channels = g.new_empty(g.shape[1])
    results = [torch.empty_like(x), torch.empty_like(weight), channels]
    return [
        each if is_wanted else None for each, is_wanted in zip(results, settings[-1], strict=True)
    ]


@rule("convolution_backward", is_product=True, meta=_gradients_meta)
def _convolution_backward(g: Array, x: Array, weight: Array, *settings: Any) -> list[Any]:
    _, stride, padding, dilation, is_transposed, _, groups, _ = settings
    if g.size == 0 or x.size == 0:
        return [0, 0, total(g, other_axes(g.rank, [1]))]
    plain = _Convolution.of(weight, stride, padding, dilation, groups)
    return [
        (plain.forward if is_transposed else plain.input_gradient)(g, weight, x.shape),
        plain.weight_gradient(*((g, x) if is_transposed else (x, g)), weight.shape),
        total(g.widen(), other_axes(g.rank, [1])),
    ]
