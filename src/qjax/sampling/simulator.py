"""The path of a key, sampled a block at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from qjax.indexing import padded_width, put, take
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree
from qjax.sampling import chunks, walks
from qjax.sampling.cursor import POLICY_BITS, Cursor, Tables
from qjax.sampling.draws import Step, Stream, draw
from qjax.sampling.transitions import Stretch

_PIECE, _LONGEST_PIECE = 128, 512

Walked = tuple[Array, Stretch]  # with the state that it ends in


@pytree
class Simulator:
    key: Array  # [2] or [seed, 2]

    def start(self, problem: Problem, tables: Tables) -> Cursor:
        bits = draw(self.key, Stream.START, Step.zero(), 1)[0]
        return Cursor(Step.zero(), (tables.states or problem.restarts).pick(jnp.uint32(0), bits)[1])

    def read(
        self, problem: Problem, tables: Tables, cursor: Cursor, count: Array, size: int
    ) -> tuple[Stretch, Cursor]:
        """The next `count` transitions, in arrays of length `size`.

        On a CPU several keys may walk together, each from its own cursor. The arrays are then [step, seed].
        """
        S, A, width = problem.probability.shape
        together = self.key.ndim > 1

        def each(function: Callable[..., Any]) -> Callable[..., Any]:
            return jax.vmap(function, out_axes=-1) if together else function

        # Flattened outside the loops, or JAX 0.10 would work out three indices for each look-up.
        by_outcome = [table.ravel() for table in (problem.reward, problem.next_state, problem.terminated)]

        def move(restarting: bool, state: Array, bits: Sequence[Array]) -> tuple[Array, Array]:
            moving, restart, choosing = bits
            if tables.outcomes is None:
                outcome, label = problem.moves.pick(state, moving)
            else:
                choice = (choosing >> 32 - POLICY_BITS).astype(jnp.int32)
                action = jnp.sum(take(cursor.policy, state) <= choice, dtype=jnp.uint32)
                outcome, label = tables.outcomes.pick(state * A + action, moving)
            if not restarting:
                return label, outcome
            _, fresh = (tables.states or problem.restarts).pick(jnp.uint32(0), restart)
            return fresh if tables.states else jnp.where(label == S, fresh, label), outcome

        def walked(walk: Any, restarting: bool, state: Array, first: Array, size: int) -> Walked:
            streams = Stream.MOVES, Stream.RESTARTS, Stream.ACTIONS
            draws = each(lambda key, step: tuple(draw(key, stream, step, size) for stream in streams))(
                self.key, cursor.step + first
            )
            left = count if isinstance(count, int) else jnp.minimum(count - first, size)
            state, outcomes = walk(each(functools.partial(move, restarting)), state, draws, left, S)
            rewards, next_states, terminated = (
                x.at[outcomes].get(mode="promise_in_bounds") for x in by_outcome
            )
            if restarting:
                onward = jnp.where(terminated, S, next_states)
            else:  # cheaper than looking them up
                following = jnp.roll(outcomes // (A * width), -1, 0)
                onward = next_states = put(following, jnp.maximum(left - 1, 0), state).astype(jnp.int32)
            return state, Stretch((outcomes // width).astype(jnp.int32), rewards, onward, next_states)

        def piece(*where: Any) -> Walked:
            either = functools.partial(walked, chunks.walk if tables.in_chunks else walks.in_turn)
            if tables.states or tables.in_chunks:  # on an accelerator, a branch costs more than the draws
                return either(True, *where)
            # Most problems never restart, and need not pay for those draws.
            return jax.lax.cond(problem.episodic, lambda: either(True, *where), lambda: either(False, *where))

        in_pieces = functools.partial(_in_pieces, piece, cursor.state, count, size, S * A)
        if tables.in_chunks or isinstance(count, int) or size <= _PIECE:
            state, block = piece(cursor.state, 0, size)
        elif walks.worth_overlapping(size, S) and not (tables.states or together):
            whole = functools.partial(walked, walks.overlapped, False, cursor.state, 0, size)
            state, block = jax.lax.cond((count == size) & ~problem.episodic, whole, in_pieces)
        else:
            state, block = in_pieces()
        block = block._replace(coins=each(lambda key, cursor: cursor.coins(key, size))(self.key, cursor))
        return block, cursor._replace(step=cursor.step + count, state=state)


def _in_pieces(piece: Callable[..., Walked], start: Array, count: Array, size: int, pairs: int) -> Walked:
    """So that a short inner loop does not pay for a whole block's draws."""
    # A larger problem spends longer between loops, and XLA may dispatch each operation of a piece.
    length = min(max(_PIECE, padded_width(pairs // 2)), _LONGEST_PIECE)

    def extend(n: Array, carry: Walked) -> Walked:
        state, new = piece(carry[0], n * length, length)
        return state, put(carry[1], n, new)

    shape = -(-size // length), length, *start.shape
    floats, whole = jnp.zeros(shape), jnp.zeros(shape, jnp.int32)
    blank = Stretch(whole, floats, whole, whole)
    state, block = jax.lax.fori_loop(0, -(-count // length), extend, (start, blank))
    return state, jax.tree.map(lambda column: column.reshape(-1, *start.shape)[:size], block)
