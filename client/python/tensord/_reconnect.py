"""A fresh start for a script or a notebook whose session is lost."""

import jax
import jax.extend.backend


def reconnect() -> None:
    """Opens a new session, as after a crash of the daemon. Raises if no daemon can be reached.

    Jitted functions go on working. Arrays and devices from before cannot be used with new ones.
    """
    from jax._src.dispatch import runtime_tokens

    runtime_tokens.clear()  # They would hand the old session's error to the next effect.
    jax.extend.backend.clear_backends()
    jax.devices()
