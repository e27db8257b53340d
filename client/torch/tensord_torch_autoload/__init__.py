"""Decides, as PyTorch is imported, whether it gets tensord's device unasked."""

import importlib
import os

import torch


def autoload() -> None:
    """PyTorch has one accelerator, and tensord would take the place of a local GPU."""
    if os.environ.get("TENSORD_ADDRESS") or torch._C._accelerator_getAccelerator() is None:
        importlib.import_module("tensord_torch")
