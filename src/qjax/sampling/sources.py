"""Where transitions come from: a simulator, a stored path or a generative model, read a block at a time."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.indexing import padded_width, put, take
from qjax.problems.alias import AliasTable
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree, static
from qjax.sampling import chunks, walks
from qjax.sampling.draws import Step, Stream, draw, uniform
from qjax.sampling.every_pair import Draws, RandomPairs
from qjax.sampling.transitions import Path, Transitions

_POLICY_BITS = 30
_PIECE, _LONGEST_PIECE = 128, 512


Walked = tuple[Array, Transitions]  # with the state that they end in


class Cursor(NamedTuple):
    step: Step
    state: Array
    policy: Array = None  # [s, a] cumulative integer masses, where behaviour follows the target

    def following(self, policy: Array, allowed: Array) -> Cursor:
        """The cursor under new action probabilities. Those of a diverged run may be NaN."""
        policy = jnp.where(
            jnp.isfinite(policy).all(1, keepdims=True), policy, allowed / allowed.sum(1, keepdims=True)
        )
        masses = (policy * 2**_POLICY_BITS).astype(jnp.int32)
        # The likeliest action absorbs the rounding, so an action of probability 0 is never drawn.
        likeliest = jnp.arange(policy.shape[1]) == policy.argmax(1)[:, None]
        masses += likeliest * (2**_POLICY_BITS - masses.sum(1, keepdims=True, dtype=jnp.int32))
        return self._replace(policy=masses.cumsum(1, dtype=jnp.int32))


@pytree
class Tables:
    """What a sampling scheme needs beyond the problem's own tables."""

    states: AliasTable | None = None  # the law of every step's state, for independent draws
    outcomes: AliasTable | None = None  # a row a pair, for actions that come from the cursor's policy
    random: RandomPairs | None = None  # for synchronous draws
    in_chunks: bool = static(False)  # for an accelerator, where each step in turn would launch kernels


@pytree
class Simulator:
    """The one path of a key."""

    key: Array  # two words

    def start(self, problem: Problem, tables: Tables) -> Cursor:
        bits = draw(self.key, Stream.START, Step.zero(), 1)[0]
        return Cursor(Step.zero(), (tables.states or problem.restarts).pick(jnp.uint32(0), bits)[1])

    def read(
        self, problem: Problem, tables: Tables, cursor: Cursor, count: Array, size: int
    ) -> tuple[Transitions, Cursor]:
        """The next `count` transitions, in arrays of length `size`."""
        S, A, width = problem.probability.shape
        # Flattened outside the loops, or JAX 0.10 would work out three indices for each look-up.
        by_outcome = [table.ravel() for table in (problem.reward, problem.next_state, problem.terminated)]

        def move(restarting: bool, state: Array, bits: Sequence[Array]) -> tuple[Array, Array]:
            moving, restart, choosing = bits
            if tables.outcomes is None:
                outcome, label = problem.moves.pick(state, moving)
            else:
                choice = (choosing >> 32 - _POLICY_BITS).astype(jnp.int32)
                action = jnp.sum(take(cursor.policy, state) <= choice, dtype=jnp.uint32)
                outcome, label = tables.outcomes.pick(state * A + action, moving)
            if not restarting:
                return label, outcome
            _, fresh = (tables.states or problem.restarts).pick(jnp.uint32(0), restart)
            return fresh if tables.states else jnp.where(label == S, fresh, label), outcome

        def walked(walk: Any, restarting: bool, state: Array, first: Array, size: int) -> Walked:
            streams = Stream.MOVES, Stream.RESTARTS, Stream.ACTIONS
            draws = tuple(draw(self.key, stream, cursor.step + first, size) for stream in streams)
            left = count if isinstance(count, int) else jnp.minimum(count - first, size)
            state, outcomes = walk(functools.partial(move, restarting), state, draws, left, S)
            rewards, next_states, terminated = (
                x.at[outcomes].get(mode="promise_in_bounds") for x in by_outcome
            )
            if restarting:
                onward = jnp.where(terminated, S, next_states)
            else:  # cheaper than looking them up
                following = jnp.roll(outcomes // (A * width), -1)
                onward = next_states = put(following, jnp.maximum(left - 1, 0), state).astype(jnp.int32)
            return state, Transitions((outcomes // width).astype(jnp.int32), rewards, onward, next_states)

        def piece(*where: Any) -> Walked:
            either = functools.partial(walked, chunks.walk if tables.in_chunks else walks.in_turn)
            if tables.states or tables.in_chunks:  # on an accelerator, a branch costs more than the draws
                return either(True, *where)
            # Most problems never restart, and need not pay for those draws.
            return jax.lax.cond(problem.episodic, lambda: either(True, *where), lambda: either(False, *where))

        in_pieces = functools.partial(_in_pieces, piece, cursor.state, count, size, S * A)
        if tables.in_chunks or isinstance(count, int) or size <= _PIECE:
            state, block = piece(cursor.state, 0, size)
        elif walks.worth_overlapping(size, S) and not tables.states:
            whole = functools.partial(walked, walks.overlapped, False, cursor.state, 0, size)
            state, block = jax.lax.cond((count == size) & ~problem.episodic, whole, in_pieces)
        else:
            state, block = in_pieces()
        block = block._replace(coins=_coins(self.key, cursor, size))
        return block, cursor._replace(step=cursor.step + count, state=state)


@pytree
class Replay:
    """A stored path."""

    path: Path

    def start(self, problem: Problem, tables: Tables) -> Cursor:
        return Cursor(Step.zero(), jnp.uint32(0))

    def read(
        self, problem: Problem, tables: Tables, cursor: Cursor, count: Array, size: int
    ) -> tuple[Transitions, Cursor]:
        steps = cursor.step.low + jnp.arange(size, dtype=jnp.uint32)
        block = jax.tree.map(lambda column: column.at[steps].get(mode="clip"), self.path)
        # A traced K cannot be checked against the path's length. Reading past the end spoils the run visibly.
        overrun = (steps >= len(self.path.rewards)) & (jnp.arange(size) < count)
        block = dataclasses.replace(block, rewards=jnp.where(overrun, jnp.nan, block.rewards))
        if block.coins is None:
            block = dataclasses.replace(block, coins=_coins(jnp.zeros(2, jnp.uint32), cursor, size))
        return Transitions.of(block, problem), cursor._replace(step=cursor.step + count)


@pytree
class Generator:
    """The synchronous draws of a key, or of several side by side."""

    key: Array  # [2] or [seed, 2]

    def start(self, problem: Problem, tables: Tables) -> Cursor:
        return Cursor(Step.zero(), None)

    def read(
        self, problem: Problem, tables: Tables, cursor: Cursor, count: Array, size: int
    ) -> tuple[Draws, Cursor]:
        """Nothing is drawn ahead: a block of draws for every pair would not fit the cache."""
        return Draws(self.key.T, cursor.step, tables.random), cursor._replace(step=cursor.step + count)


Source = Simulator | Replay | Generator


def _in_pieces(piece: Callable[..., Walked], start: Array, count: Array, size: int, pairs: int) -> Walked:
    """So that a short inner loop does not pay for a whole block's draws."""
    # A larger problem spends longer between loops, and XLA may dispatch each operation of a piece.
    length = min(max(_PIECE, padded_width(pairs // 2)), _LONGEST_PIECE)

    def extend(n: Array, carry: Walked) -> Walked:
        state, new = piece(carry[0], n * length, length)
        return state, put(carry[1], n, new)

    floats, whole = (jnp.zeros((-(-size // length), length), dtype) for dtype in (float, jnp.int32))
    blank = Transitions(whole, floats, whole, whole)
    state, block = jax.lax.fori_loop(0, -(-count // length), extend, (start, blank))
    return state, jax.tree.map(lambda column: column.ravel()[:size], block)


def _coins(key: Array, cursor: Cursor, size: int) -> Array:
    return uniform(draw(key, Stream.COINS, cursor.step, size))
