"""Theorem 3.1 of Chen, Clarke and Maguluri: its conditions and its bounds, in float64 on the host."""

from qjax.theory.conditions import Check, check
from qjax.theory.finite_sample import Bounds, bounds

__all__ = ["Bounds", "Check", "bounds", "check"]
