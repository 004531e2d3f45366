"""Algorithm 5 of Chen, Clarke and Maguluri: a target network and truncation for any function class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax import checks
from qjax.options import number
from qjax.problems.matrices import as_array
from qjax.problems.problem import Problem
from qjax.pytrees import Array, static
from qjax.rules.frozen_target import truncate
from qjax.rules.protocol import Cell, Rule, Transition, overwrite


class Pair(NamedTuple):
    """The input of a function class."""

    state: Array
    action: Array
    phi: Array  # [d]


class AnyFunction(Rule):
    """Descend ½ (reward + γ max ⌈f_θ̂(s', ·)⌉ − f_θ(s, a))². Each inner loop goes on from the last.

    Args:
        function: `function(theta, pair)` is f_θ(s, a), from `pair.state`, `pair.action` or `pair.phi`.
            θ is any pytree of arrays, and its first value is the run's `theta0`.
        optimizer: an optax optimiser such as `optax.adam`, which is called with the stepsize. One that is
            already built, such as `optax.adam(1.0)`, has its updates multiplied by the stepsize.
            The default is plain gradient descent.
    """

    name = "any_function"
    inner_loop = True
    function: Callable[[Any, Pair], Array] = static()
    optimizer: Any = static(default=None)
    radius: Any = number(default=None, check=checks.radii)

    def prepare(self, problem: Problem, theta0: Any) -> Any:
        if theta0 is None:
            raise ValueError("theta0 is None; the rule any_function needs the function's first parameters")
        return jax.tree_util.tree_map_with_path(
            lambda path, leaf: checks.or_traced(checks.finite)(f"theta0{jax.tree_util.keystr(path)}", leaf),
            theta0,
        )

    def init(self, theta0: Any, cell: Cell) -> tuple[Any, Any]:
        return theta0, self._optimizer(cell).init(theta0)

    def restart(self, state: Any, values: Array, cell: Cell) -> tuple[Any, Array]:
        return state, cell.gamma * values

    def step(self, state: tuple[Any, Any], frozen: Array, x: Transition, cell: Cell) -> tuple[Any, Any]:
        def loss(theta: Any) -> Array:
            return (x.reward + x.bootstrap(frozen) - self._value(theta, x.pair, cell)) ** 2 / 2

        theta, memory = state
        updates, memory = self._optimizer(cell).update(jax.grad(loss)(theta), memory, theta)
        return updates, overwrite(memory)

    def weights(self, state: tuple[Any, Any], cell: Cell) -> Any:
        return state[0]

    def table(self, weights: Any, cell: Cell) -> Array:
        return jax.vmap(lambda pair: self._value(weights, pair, cell))(jnp.arange(cell.problem.allowed.size))

    def estimate(self, q: Array, cell: Cell) -> Array:
        return truncate(q, self.radius, cell)

    def _value(self, theta: Any, pair: Array, cell: Cell) -> Array:
        state, action = divmod(pair, cell.problem.n_actions)
        value = self.function(theta, Pair(state, action, as_array(cell.problem.features.row(pair))))
        if jnp.size(value) != 1:
            raise ValueError(f"function returned shape {jnp.shape(value)}; it must return one number")
        return jnp.reshape(value, ())

    def _optimizer(self, cell: Cell) -> Any:
        import optax  # only this rule needs it, and it is slow to import

        if hasattr(self.optimizer, "update"):
            return optax.chain(self.optimizer, optax.scale(cell.stepsize))
        return (self.optimizer or optax.sgd)(cell.stepsize)
