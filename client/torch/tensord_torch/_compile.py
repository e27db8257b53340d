"""Lets `torch.compile` take tensord's tensors with no arguments."""

import functools
from typing import Any

import torch

from tensord_torch._library import DEVICE


def _uses_device(graph: Any) -> bool:
    values = (node.meta.get("example_value") for node in graph.graph.nodes)
    return any(isinstance(each, torch.Tensor) and each.device.type == DEVICE for each in values)


def install() -> None:
    """Inductor writes code for local devices. Such a graph is only run: the daemon compiles it."""
    wrapper = torch._TorchCompileInductorWrapper
    with_inductor = wrapper.__call__

    @functools.wraps(with_inductor)
    def compile_graph(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        return graph.forward if _uses_device(graph) else with_inductor(self, graph, *args, **kwargs)

    wrapper.__call__ = compile_graph
