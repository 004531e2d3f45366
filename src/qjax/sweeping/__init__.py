"""Sweeps from the host: axes, parts, workers and labels."""

from qjax.sweeping.grid import sweep

__all__ = ["sweep"]
