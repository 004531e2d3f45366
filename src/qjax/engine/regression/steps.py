"""A block of regression steps: θ ← θ + α φ (reward + target − φ·θ)."""

from __future__ import annotations

from typing import NamedTuple

from qjax.indexing import take
from qjax.pytrees import Array


class Steps(NamedTuple):
    rows: Array  # [step], of the features
    rewards: Array  # [step]
    target: Array  # [state + 1, lane]: the last row is zeros, for an episode's end
    target_rows: Array  # [step]
    stepsizes: Array  # [lane]
    rates: Array | None  # [step, lane or 1]
    count: Array

    def stepsize(self, k: Array) -> Array:
        return self.stepsizes if self.rates is None else self.stepsizes * take(self.rates, k)

    def bootstrap(self, k: Array) -> Array:
        return take(self.target, take(self.target_rows, k))
