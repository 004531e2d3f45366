"""What an update rule is. A rule sees one transition of one run: no keys, lanes or loops."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from qjax.indexing import FEW_ROWS, take
from qjax.options import Options
from qjax.problems.matrices import Matrix, SparseVector, as_array
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree
from qjax.sampling.schemes import Markov

LANES = "qjax_lanes"  # the name of the engine's vmapped axis over the cells of one seed


@pytree
class Cell:
    """The settings of one run."""

    problem: Problem
    gamma: Array
    stepsize: Array  # within `step`, the schedule is already applied
    scale: Array  # ρ/(1−γ), the largest value that the rewards allow

    def common(self, value: Array) -> Array:
        """`value`, which depends on the path alone. Work on the result is done once for a seed's cells."""
        return jax.lax.pmax(jax.lax.stop_gradient(value), LANES)


@pytree
class Transition:
    problem: Problem
    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    coin: Array  # uniform on [0, 1)
    n: Array  # the steps before this one in the whole run, as a float
    fetched: Any = None  # what `fetch` returns, if the engine has called it

    def fetch(self) -> tuple[Any, Matrix]:
        """φ(s, a), and the features of the next state's actions alone."""
        features, A = self.problem.features, self.problem.n_actions
        rows = jax.tree.map(lambda x: take(x.reshape(-1, A, x.shape[-1]), self.next_state), features)
        return self.phi, rows

    @property
    def pair(self) -> Array:
        return self.state * self.problem.n_actions + self.action

    @property
    def phi(self) -> Any:
        """φ(s, a): an array, or a sparse vector with the same `@`, `*`, `+` and `-`."""
        return self.fetched[0] if self.fetched else self.problem.features.row(self.pair)

    def bootstrap(self, values: Array) -> Array:
        """values[s'], or 0 if the episode ended."""
        return jnp.where(self.terminated, 0, take(values, self.next_state))

    def next_value(self, weights: Array) -> Array:
        """max φ(s', a')·θ over allowed actions, or 0 if the episode ended."""
        return jnp.where(self.terminated, 0, self._greedy(weights)[0])

    def next_phi(self, weights: Array) -> Any:
        """φ(s', a') for the first greedy action under `weights`, or 0 if the episode ended."""
        (features, first), action = self._next_rows, jnp.where(self.terminated, -1, self._greedy(weights)[1])
        return features.pick(first, self.problem.n_actions, action)

    @property
    def _next_rows(self) -> tuple[Matrix, Array]:
        """Features, and the row at which the next state's begin."""
        if self.fetched:
            return self.fetched[1], 0
        return self.problem.features, self.next_state * self.problem.n_actions

    def _greedy(self, weights: Array) -> tuple[Array, Array]:
        A, (features, first) = self.problem.n_actions, self._next_rows

        def value(a: Array) -> Array:
            q = features.row(first + a) @ weights
            return jnp.where(take(self.problem.allowed, self.next_state, a), q, -jnp.inf)

        if A > FEW_ROWS:
            values = jax.vmap(value)(jnp.arange(A, dtype=jnp.int32))
            return values.max(), values.argmax()
        best, action = value(0), jnp.int32(0)
        for a in range(1, A):
            candidate = value(a)
            best, action = jnp.maximum(candidate, best), jnp.where(candidate > best, a, action)
        return best, action


@pytree
class Overwrite:
    """In place of an increment: the new value of that part of the state."""

    value: Array


def overwrite(tree: Any) -> Any:
    """Mark a part of the state, such as an optimiser's, as replaced by a step and not added to."""
    return jax.tree.map(lambda x: Overwrite(as_array(x)), tree, is_leaf=lambda x: isinstance(x, SparseVector))


class Rule(Options):
    """An update rule. A subclass is a frozen dataclass and a pytree, and needs only `step`.

    The state is any pytree of arrays. `step` returns increments, as an optax optimiser does, so the
    engine owns their sum and its precision.

    Args:
        schedule: multiplies the stepsize. A `Schedule`, or a function of the step as in optax.
        sampling: `Markov()`, `IID()`, `EpsilonGreedy(...)` or `Boltzmann(...)`.
    """

    name: ClassVar[str]
    inner_loop: ClassVar[bool] = False  # whether the schedule starts again every K steps

    schedule: Any = dataclasses.field(default=None, kw_only=True)
    sampling: Any = dataclasses.field(default=Markov(), kw_only=True)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__dict__.get("name", cls.__name__)

    def prepare(self, problem: Problem, theta0: Any) -> Any:
        """On the host, before anything is compiled: refuse what the rule cannot run, and return θ₀."""
        return problem.as_weights("theta0", theta0).astype(float)

    def init(self, theta0: Any, cell: Cell) -> Any:
        """The state before the first step."""
        return theta0

    def restart(self, state: Any, values: Array, cell: Cell) -> tuple[Any, Any]:
        """Before every K steps: the state to go on from, and whatever stays frozen during them.

        `values[s]` is the largest Q̂(s, a) of the current estimate.
        """
        return state, None

    def step(self, state: Any, frozen: Any, x: Transition, cell: Cell) -> Any:
        """What one transition adds to the state, with the state's structure."""
        raise TypeError(f"the rule {self.name} must define step(self, state, frozen, x, cell)")

    def weights(self, state: Any, cell: Cell) -> Any:
        """The weights θ̂ that the state stands for."""
        return state

    def table(self, weights: Any, cell: Cell) -> Array:
        """Φθ̂, with entry s·A + a for the pair (s, a)."""
        return cell.problem.features @ weights

    def estimate(self, q: Array, cell: Cell) -> Array:
        """The estimate Q̂(s, a), from that one entry of the table."""
        return q
