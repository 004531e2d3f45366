"""Schedules. A rule's `schedule` field holds one, and step k then uses α_k = stepsize · schedule(k)."""

from __future__ import annotations

from collections.abc import Callable

from qjax import checks
from qjax.options import Options, number
from qjax.pytrees import Array, static


class Schedule(Options):
    def __call__(self, k: Array) -> Array:
        raise NotImplementedError


class Polynomial(Schedule):
    """α_k = stepsize · (offset / (k + offset))^exponent."""

    exponent: float = number(1.0, check=checks.non_negative)
    offset: float = number(1.0, check=checks.positive)

    def __call__(self, k: Array) -> Array:
        return (self.offset / (k + self.offset)) ** self.exponent


class FromFunction(Schedule):
    """Any JAX function of the step, such as an optax schedule."""

    function: Callable[[Array], Array] = static()

    def __call__(self, k: Array) -> Array:
        return self.function(k)
