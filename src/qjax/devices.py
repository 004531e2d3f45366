"""The devices that will run what is being set up."""

from typing import Any

import jax


def in_use() -> list[Any]:
    """The one that the user chose on this thread, or else every local one. JAX uses the first."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if chosen is None or isinstance(chosen, str) else [chosen]


def on_cpu() -> bool:
    return in_use()[0].platform == "cpu"


def matmul_precision() -> str:
    """Full float32. A GPU's default is TF32, and "highest" slows a CPU's products tenfold on JAX 0.12."""
    return "default" if on_cpu() else "highest"
