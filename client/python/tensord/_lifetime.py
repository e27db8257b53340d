"""Ties the work on the server to this process: Ctrl-C and the interpreter's exit stop it."""

import atexit
import ctypes
import os
import signal
import threading

import jax

from tensord import _native


def install() -> None:
    plugin = _native.extension()
    plugin.use_interpreter_lock(_native.InterpreterLock.of_this_python())
    reports, report_to = os.pipe()
    os.set_blocking(report_to, False)
    threading.Thread(
        target=_resolve_interrupts, args=(reports,), name="tensord-interrupts", daemon=True
    ).start()
    plugin.watch_interrupts(report_to)
    atexit.register(_finish_callbacks, os.getpid())
    # This runs after every atexit function, which may still read arrays, and also when Python is
    # about to die of SIGINT. Without it the daemon would keep the session for its whole lease.
    ctypes.pythonapi.Py_AtExit(plugin.close_sessions)


def _resolve_interrupts(reports: int) -> None:
    while os.read(reports, 64):
        # A script with a handler of its own wants to decide when to stop.
        raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        _native.extension().resolve_interrupt(raises)


def _finish_callbacks(owner: int) -> None:
    if os.getpid() != owner:
        return
    try:
        jax.effects_barrier()
    finally:
        _native.extension().stop_callbacks()
