"""The entry point that JAX calls before it starts its back ends."""

import os
import sys
import sysconfig
from pathlib import Path

import jax

from tensord import _jax_hooks, _lifetime


class _CpuBeside:
    """Keeps the CPU in JAX's list of platforms for as long as it takes JAX to read the list.

    JAX hands a callback its arguments on the CPU, and many libraries ask for that device.
    """

    def __init__(self) -> None:
        self._chosen: str | None = None

    def add(self) -> None:
        chosen = jax.config.jax_platforms or ""
        if _jax_hooks.PLATFORM in chosen.split(",") and "cpu" not in chosen.split(","):
            self._chosen = chosen
            jax.config.update("jax_platforms", f"{chosen},cpu")

    def remove(self) -> None:
        if jax.config.jax_platforms == f"{self._chosen},cpu":
            jax.config.update("jax_platforms", self._chosen)
        self._chosen = None


def _note_running_locally() -> None:
    # Whoever names other platforms means it.
    if os.environ.get("TENSORD_ADDRESS") and not jax.config.jax_platforms and sys.stderr:
        sys.stderr.write(
            "tensord: JAX is running locally, though TENSORD_ADDRESS is set. "
            "Set JAX_PLATFORMS=tensord to use the daemon, or JAX_PLATFORMS=cpu to stay here.\n"
        )


def _offer_installed_daemon() -> None:
    """Lets the address `local` find tensord-server in an environment that is not activated."""
    daemon = Path(sysconfig.get_path("scripts"), "tensord")
    if os.access(daemon, os.X_OK):
        os.environ.setdefault("TENSORD_DAEMON", str(daemon))


def initialize() -> None:
    """Registers the plugin, but only if JAX_PLATFORMS names it."""
    if _jax_hooks.PLATFORM not in (jax.config.jax_platforms or "").split(","):
        _note_running_locally()
        return
    _offer_installed_daemon()
    cpu = _CpuBeside()
    _jax_hooks.install(before_restarting=cpu.add, before_connecting=cpu.remove)
    _lifetime.install()
    cpu.add()
