"""Rules with a second vector that moves at its own stepsize β. A schedule scales α only."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from qjax import checks
from qjax.options import number
from qjax.problems import Problem, features
from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Rule, Transition
from qjax.rules.semi_gradient import temporal_difference

State = tuple[Array, Array]


class TwoTimescale(Rule):
    """The state is the output vector and its companion, which starts equal to it."""

    beta: Any = number(None, check=checks.positive)

    def init(self, theta0: Array, cell: Cell) -> State:
        return theta0, theta0

    def weights(self, state: State, cell: Cell) -> Array:
        return state[0]


class Zhang(TwoTimescale):
    """A slowly moving target with a ridge, after Zhang, Yao and Whiteson. The output is w.

    w ← w + α ((reward + γ max φ'·θ − φ·w) φ − η w) and θ ← B₁(θ + β (B₂(w) − θ)), where B₁ and B₂ project
    on Euclidean balls of `outer_radius` and `inner_radius`. By default β = α/10 and there are no balls.
    """

    name = "zhang"
    eta: Any = number(0.1, check=checks.non_negative)
    outer_radius: Any = number(None, check=checks.radii)
    inner_radius: Any = number(None, check=checks.radii)

    def step(self, state: State, frozen: None, x: Transition, cell: Cell) -> State:
        w, theta = state
        beta = cell.stepsize / 10 if self.beta is None else self.beta
        pull = beta * (w - theta + _into_ball(w, self.inner_radius))
        return (
            cell.stepsize * (temporal_difference(w, theta, x, cell) * x.phi - self.eta * w),
            pull + _into_ball(theta + pull, self.outer_radius),
        )


class Coupled(TwoTimescale):
    """Coupled Q-learning. It needs ‖φ‖₂ ≤ 1, and its output is v.

    u ← u + α (φ (φ·v) − u) and v ← v + β (reward + γ max φ'·u − φ·v) φ. By default β = min(10α, 1).
    """

    name = "coupled"

    def prepare(self, problem: Problem, theta0: Any) -> Array:
        if not checks.is_traced(problem):
            features.require_short(problem)
        return super().prepare(problem, theta0)

    def step(self, state: State, frozen: None, x: Transition, cell: Cell) -> State:
        v, u = state
        beta = jnp.minimum(10 * cell.stepsize, 1) if self.beta is None else self.beta
        return beta * temporal_difference(v, u, x, cell) * x.phi, cell.stepsize * ((x.phi @ v) * x.phi - u)


class GreedyGQ(TwoTimescale):
    """θ ← θ + α (δ φ − γ (w·φ) φ') and w ← w + β (δ − w·φ) φ, from w = 0. By default β = min(5α, 1)."""

    name = "greedy_gq"

    def init(self, theta0: Array, cell: Cell) -> State:
        return theta0, jnp.zeros_like(theta0)

    def step(self, state: State, frozen: None, x: Transition, cell: Cell) -> State:
        theta, w = state
        beta = jnp.minimum(5 * cell.stepsize, 1) if self.beta is None else self.beta
        following, expected = x.next_phi(theta), x.phi @ w
        delta = x.reward + cell.gamma * (following @ theta) - x.phi @ theta
        correction = cell.stepsize * cell.gamma * expected * following
        return cell.stepsize * delta * x.phi - correction, beta * (delta - expected) * x.phi


def _into_ball(vector: Array, radius: Array | None) -> Array:
    """What projecting on the ball adds to `vector`: exactly 0 inside it."""
    if radius is None:
        return 0
    norm = jnp.sqrt(jnp.maximum(jnp.sum(vector * vector), 1e-30))
    return (jnp.minimum(radius, norm) / norm - 1) * vector
