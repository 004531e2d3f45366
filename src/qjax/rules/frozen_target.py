"""Linear regression on a frozen target: Algorithms 1 and 2 of Chen, Clarke and Maguluri (2022)."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from qjax import checks
from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Rule, Transition, number


class FrozenTarget(Rule):
    """The family θ ← θ + α φ (reward + target[s'] − φ·θ), with the table `target` fixed for K steps.

    A member that leaves `step` alone runs on the engine's fast path.
    """

    def restart(self, state: Array, values: Array, cell: Cell) -> tuple[Array, Array]:
        return jnp.zeros_like(state), cell.gamma * values

    def step(self, state: Array, frozen: Array, x: Transition, cell: Cell) -> Any:
        return cell.stepsize * (x.reward + x.bootstrap(frozen) - x.phi @ state) * x.phi


class TruncatedTarget(FrozenTarget):
    """Algorithm 1. Each inner loop restarts θ at 0 and regresses on reward + γ max ⌈φ(s', ·)·θ̂⌉.

    ⌈·⌉ clips to [−radius, radius]. The default radius is ρ/(1−γ).
    """

    name = "truncated_target"
    radius: Any = number(checks.radii, None)

    def estimate(self, q: Array, cell: Cell) -> Array:
        radius = cell.scale if self.radius is None else self.radius
        return jnp.clip(q, -radius, radius)


class Target(FrozenTarget):
    """Algorithm 2: Algorithm 1 with no clipping."""

    name = "target"
    radius = float("inf")
