"""Paths of the behaviour policy."""

from qjax.sampling.paths import sample
from qjax.sampling.sources import Path

__all__ = ["Path", "sample"]
