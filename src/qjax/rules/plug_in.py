"""The model-based estimate: solve the MDP that the draws so far make up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.pytrees import Array
from qjax.rules.protocol import Cell
from qjax.rules.synchronous_protocol import Draw, Rule, state_values


class PlugIn(Rule):
    """Q* of the empirical MDP, which is minimax optimal. Before the first draw the estimate is Q₀."""

    name = "plug_in"
    usual_rate = None

    def init(self, q0: Array, cell: Cell) -> tuple[Array, Array]:
        return jnp.zeros(cell.problem.probability.shape), q0

    def step(self, state: tuple[Array, Array], x: Draw, cell: Cell) -> tuple[Array, None]:
        return (x.outcome[:, :, None] == jnp.arange(state[0].shape[-1])).astype(float), None

    def estimate(self, state: tuple[Array, Array], cell: Cell) -> Array:
        (counts, q0), problem = state, cell.problem
        draws = counts[0, 0].sum()
        share = counts / jnp.maximum(draws, 1)
        reward, onward = (share * problem.reward).sum(-1), cell.gamma * share * ~problem.terminated

        def backup(values: Array) -> Array:
            return reward + (onward * values.at[problem.next_state].get(mode="promise_in_bounds")).sum(-1)

        values = _fixed_point(
            lambda v: state_values(backup(v), problem), problem.n_states, cell.gamma, problem.episodic
        )
        return jnp.where(draws > 0, backup(values), q0)


def _fixed_point(operator: Callable[[Array], Array], size: int, gamma: Array, episodic: Array) -> Array:
    """Of a Bellman operator, by value iteration. Its derivative comes from the equation, not the loop."""
    eps = jnp.finfo(jnp.result_type(float)).eps
    most = jnp.log(eps) / jnp.log(jnp.maximum(jax.lax.stop_gradient(gamma), eps)) + 1

    def solve(residual: Callable[[Array], Array], values: Array) -> Array:
        # MacQueen's bounds: all that is left to add lies between the least and the greatest change, times
        # γ/(1−γ). An episode's end is a state whose change is 0.
        def sweep(carry: Any) -> Any:
            n, values, *_ = carry
            change = residual(values)
            low, high = change.min(), change.max()
            low = jnp.where(episodic, jnp.minimum(low, 0), low)
            high = jnp.where(episodic, jnp.maximum(high, 0), high)
            return n + 1, values + change, low, high

        def unsettled(carry: Any) -> Array:
            n, values, low, high = carry
            return (n < most) & (high - low > eps * jnp.abs(values).max())

        _, values, low, high = jax.lax.while_loop(unsettled, sweep, (0, values, -jnp.inf, jnp.inf))
        return values + gamma / (1 - gamma) * (low + high) / 2

    def invert(linear: Callable[[Array], Array], b: Array) -> Array:
        def iterate(linear: Callable[[Array], Array], b: Array) -> Array:
            return jax.lax.fori_loop(0, most.astype(int), lambda _, x: x + linear(x) - b, -b)

        return jax.lax.custom_linear_solve(linear, b, iterate, iterate)

    return jax.lax.custom_root(lambda values: operator(values) - values, jnp.zeros(size), solve, invert)
