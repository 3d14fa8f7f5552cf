"""The default device. It is here, in the lowest layer, because every layer asks."""

from typing import Any

import jax


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


def current_device() -> Any:
    """The device that arrays go to, unless they are committed to another."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def runs_in_lockstep() -> bool:
    """Whether the device gains from advancing all members of a batch together."""
    return is_accelerator(current_device())
