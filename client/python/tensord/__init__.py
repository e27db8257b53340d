"""Runs JAX on the devices of a remote tensord.

JAX_PLATFORMS=tensord selects the plugin; a program needs to import this package only to keep arrays
on the server between its runs, or to connect afresh.
"""

import importlib.metadata
import pkgutil

from tensord._native import TensordError
from tensord._reconnect import reconnect
from tensord._store import list_published, load_safetensors, lookup, publish, unpublish

__all__ = [
    "TensordError",
    "list_published",
    "load_safetensors",
    "lookup",
    "publish",
    "reconnect",
    "unpublish",
]
__version__ = importlib.metadata.version("tensord")

# Stubs generated from the .proto files are called tensord.v1, wherever on the path they are.
__path__ = pkgutil.extend_path(__path__, __name__)
