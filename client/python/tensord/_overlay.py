"""Shows JAX one of its own objects with a few attributes changed."""

from typing import Any


class Overlay:
    """Looks like `base`, but for the attributes that are given."""

    def __init__(self, base: Any, **attributes: Any) -> None:
        vars(self).update(attributes, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)
