"""Rules that regress on a frozen target. The numbering is that of Chen, Clarke and Maguluri (2022)."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from qjax import checks
from qjax.options import number
from qjax.pytrees import Array, static
from qjax.rules.protocol import Cell, Rule, Transition


def truncate(value: Array, radius: Array | None, cell: Cell) -> Array:
    """⌈value⌉. The default radius is ρ/(1−γ)."""
    radius = cell.scale if radius is None else radius
    return jnp.clip(value, -radius, radius)


def _residual(state: Array, frozen: Array, x: Transition) -> Array:
    return x.reward + x.bootstrap(frozen) - x.phi @ state


class FrozenTarget(Rule):
    """The family θ ← θ + α φ (reward + target[s'] − φ·θ), with the table `target` fixed for K steps.

    θ restarts at 0, or with `warm_start` at the target's weights. A member that leaves `step` alone runs on
    the engine's fast path.
    """

    inner_loop = True
    warm_start: bool = static(default=False, kw_only=True)

    def restart(self, state: Array, values: Array, cell: Cell) -> tuple[Array, Array]:
        return state if self.warm_start else jnp.zeros_like(state), cell.gamma * values

    def step(self, state: Array, frozen: Array, x: Transition, cell: Cell) -> Any:
        return cell.stepsize * _residual(state, frozen, x) * x.phi


class TruncatedTarget(FrozenTarget):
    """Algorithm 1, which is also Algorithm 3: the target is γ max ⌈φ(s', ·)·θ̂⌉.

    ⌈·⌉ clips to [−radius, radius]. The default radius is ρ/(1−γ).
    """

    name = "truncated_target"
    radius: Any = number(None, check=checks.radii)

    def estimate(self, q: Array, cell: Cell) -> Array:
        return truncate(q, self.radius, cell)


class Target(FrozenTarget):
    """Algorithm 2: Algorithm 1 with no clipping."""

    name = "target"
    radius = float("inf")


class ClippedError(FrozenTarget):
    """Algorithm 2 with the whole temporal difference clipped to [−radius, radius], as in DQN.

    The default radius is ρ/(1−γ).
    """

    name = "clipped_error"
    radius: Any = number(None, check=checks.radii)

    def step(self, state: Array, frozen: Array, x: Transition, cell: Cell) -> Any:
        return cell.stepsize * truncate(_residual(state, frozen, x), self.radius, cell) * x.phi
