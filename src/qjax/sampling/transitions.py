"""A path as users see it, and as the back ends do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp

from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree


@pytree
class Path:
    """Transitions, each field of shape [steps]. After a terminating one, the next state is a restart.

    It unpacks to its first five fields.
    """

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array
    coins: Array = None  # uniform on [0, 1), for rules that randomise. Without them, those of key 0 are used.

    def __iter__(self) -> Iterator[Array]:
        return iter((self.states, self.actions, self.rewards, self.next_states, self.terminated))


class Stretch(NamedTuple):
    """A stretch of a path, each field of shape [step]."""

    pairs: Array  # s·A + a
    rewards: Array
    onward: Array  # the next state, or S where the episode ends
    next_states: Array
    coins: Array = None

    @classmethod
    def of(cls, path: Path, problem: Problem) -> Stretch:
        # A traced path has not been checked, and a state out of range must not pass for an episode's end.
        S, after = problem.n_states, path.next_states.astype(jnp.uint32)
        onward = jnp.where(path.terminated, S, jnp.minimum(after, S - 1)).astype(jnp.int32)
        pairs = path.states * problem.n_actions + path.actions
        return cls(pairs, path.rewards, onward, path.next_states, path.coins)

    def as_path(self, problem: Problem) -> Path:
        states, actions = (
            x.astype(jnp.int32) for x in divmod(self.pairs.astype(jnp.uint32), problem.n_actions)
        )
        return Path(
            states, actions, self.rewards, self.next_states, self.onward == problem.n_states, self.coins
        )
