"""Paths of the behaviour policy."""

from qjax.sampling.paths import sample
from qjax.sampling.transitions import Path

__all__ = ["Path", "sample"]
