"""Where transitions come from: the behaviour policy, or a stored path. Both are read a block at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.problems.matrices import put, take
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree
from qjax.sampling.draws import Step, Stream, draw


class Path(NamedTuple):
    """Transitions, each field of shape [steps]. After a terminating one, the next state is a restart."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array


class Cursor(NamedTuple):
    step: Step
    state: Array


@pytree
class Simulator:
    """The one path of a key."""

    key: Array  # two words

    def start(self, problem: Problem) -> Cursor:
        bits = draw(self.key, Stream.START, Step.zero(), 1)[0]
        return Cursor(Step.zero(), problem.restarts.pick(jnp.uint32(0), bits)[1])

    def read(self, problem: Problem, cursor: Cursor, count: Array, size: int) -> tuple[Path, Cursor]:
        """The next `count` transitions, in arrays of length `size`."""
        S, A, width = problem.probability.shape
        reward = problem.reward.ravel()

        def walk(episodic: bool) -> tuple[Path, Array]:
            moves = draw(self.key, Stream.MOVES, cursor.step, size)
            restarts = draw(self.key, Stream.RESTARTS, cursor.step, size)

            def move(k: Array, carry: Any) -> Any:
                outcome, state = problem.moves.pick(carry[0], take(moves, k))
                entries = outcome, state, take(reward, outcome)
                if episodic:
                    state = jnp.where(
                        state == S, problem.restarts.pick(jnp.uint32(0), take(restarts, k))[1], state
                    )
                return state, *(
                    put(column, k, entry) for column, entry in zip(carry[1:], entries, strict=True)
                )

            columns = jnp.zeros(size, jnp.uint32), jnp.zeros(size, jnp.uint32), jnp.zeros(size, reward.dtype)
            state, outcomes, labels, rewards = jax.lax.fori_loop(0, count, move, (cursor.state, *columns))
            states, actions = (index.astype(jnp.int32) for index in divmod(outcomes // width, A))
            next_states = problem.next_state.ravel().at[outcomes].get(mode="clip") if episodic else labels
            return Path(states, actions, rewards, next_states.astype(jnp.int32), labels == S), state

        path, state = jax.lax.cond(problem.episodic, lambda: walk(True), lambda: walk(False))
        return path, Cursor(cursor.step + count, state)


@pytree
class Replay:
    """A stored path."""

    path: Path

    def start(self, problem: Problem) -> Cursor:
        return Cursor(Step.zero(), jnp.uint32(0))

    def read(self, problem: Problem, cursor: Cursor, count: Array, size: int) -> tuple[Path, Cursor]:
        steps = cursor.step.low + jnp.arange(size, dtype=jnp.uint32)
        block = Path(*(column.at[steps].get(mode="clip") for column in self.path))
        # A traced K cannot be checked against the path's length. Reading past the end spoils the run visibly.
        overrun = (steps >= len(self.path.rewards)) & (jnp.arange(size) < count)
        return block._replace(rewards=jnp.where(overrun, jnp.nan, block.rewards)), cursor._replace(
            step=cursor.step + count
        )


Source = Simulator | Replay
