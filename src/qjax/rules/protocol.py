"""What an update rule is. A rule sees one transition of one run: no keys, lanes or loops."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, dataclass_transform

import jax
import jax.numpy as jnp

from qjax import checks
from qjax.problems.matrices import take
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree


@pytree
class Cell:
    """The settings of one run."""

    problem: Problem
    gamma: Array
    stepsize: Array
    scale: Array  # ρ/(1−γ), the largest value that the rewards allow


@pytree
class Transition:
    problem: Problem
    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array

    @property
    def phi(self) -> Any:
        """φ(s, a): an array, or a sparse vector with the same `@`, `*`, `+` and `-`."""
        return self.problem.features.row(self.state * self.problem.n_actions + self.action)

    def bootstrap(self, values: Array) -> Array:
        """values[s'], or 0 if the episode ended."""
        return jnp.where(self.terminated, 0, take(values, self.next_state))

    def next_value(self, weights: Array) -> Array:
        """max φ(s', a')·θ over allowed actions, or 0 if the episode ended."""
        A, features = self.problem.n_actions, self.problem.features
        allowed = take(self.problem.allowed, self.next_state)

        def best_so_far(a: Array, best: Array) -> Array:
            value = features.row(self.next_state * A + a) @ weights
            return jnp.where(take(allowed, a), jnp.maximum(best, value), best)

        return jnp.where(self.terminated, 0, jax.lax.fori_loop(0, A, best_so_far, -jnp.inf))


def number(check: checks.Check, default: Any = dataclasses.MISSING) -> Any:
    """A rule's numeric field, and the check that a concrete value must pass."""
    return dataclasses.field(default=default, metadata={"check": check})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(number,))
class Rule:
    """An update rule. A subclass is a frozen dataclass and a pytree, and needs only `step`.

    The state is any pytree of float arrays. `step` returns increments, as an optax optimiser does, so
    the engine owns their sum and its precision.
    """

    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        cls.name = cls.__dict__.get("name", cls.__name__)
        pytree(cls)

    def init(self, theta0: Array, cell: Cell) -> Any:
        """The state before the first step."""
        return theta0

    def restart(self, state: Any, values: Array, cell: Cell) -> tuple[Any, Any]:
        """Before every K steps: the state to go on from, and whatever stays frozen during them.

        `values[s]` is the largest Q̂(s, a) of the current estimate.
        """
        return state, None

    def step(self, state: Any, frozen: Any, x: Transition, cell: Cell) -> Any:
        """What one transition adds to the state, with the state's structure."""
        raise NotImplementedError(f"{type(self).__name__} must define step(self, state, frozen, x, cell)")

    def weights(self, state: Any) -> Array:
        """The weights θ̂ [d] that the state stands for."""
        return state

    def estimate(self, q: Array, cell: Cell) -> Array:
        """The estimate Q̂(s, a), from the number φ(s, a)·θ̂."""
        return q
