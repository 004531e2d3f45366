"""The sequential path exactly, from chunks of it that are walked side by side.

Walks from different states on the same draws soon meet, and then stay together. So a chunk's end rarely
depends on its start, and a few passes from guessed starts find all the true ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.indexing import take
from qjax.pytrees import Array

# From a state and one step's draws to the next state, and what to keep of the step.
Move = Callable[[Array, Any], tuple[Array, Any]]

LONGEST = 2**20  # steps to walk at once. Where walks never meet, the work grows as the square of this.
_CHUNK = 64
_UNROLLED = 8  # steps in a turn of the loop, whose counter costs a kernel of its own
_FEW_STATES = 256  # a walk from each of these takes about as much memory as the path


def split(column: Array, chunk: int) -> Array:
    """From [step, ...] to [step of a chunk, chunk, ...], padded with zeros."""
    column = jnp.pad(column, [(0, -len(column) % chunk)] + [(0, 0)] * (column.ndim - 1))
    return column.reshape(-1, chunk, *column.shape[1:]).swapaxes(0, 1)


def walk(move: Move, start: Array, draws: tuple[Array, ...], count: Array, states: int) -> tuple[Array, Any]:
    """The state after `count` moves, and what they kept. Later entries mean nothing."""
    size = len(draws[0])
    chunk = min(size, _CHUNK)
    draws = tuple(split(column, chunk) for column in draws)
    firsts = jnp.arange(0, size, chunk)

    def side_by_side(starts: Array) -> tuple[Array, Any]:
        def step(state: Array, bits: Any) -> tuple[Array, Any]:
            state, kept = jax.vmap(move)(state, bits)
            return state, (state, kept)

        return jax.lax.scan(step, starts, draws, unroll=_UNROLLED)

    starts = _starts(lambda starts: side_by_side(starts)[0], start, firsts < count, states)
    reached, kept = jax.tree.map(lambda x: x.T.ravel()[:size], side_by_side(starts)[1])
    return jnp.where(count > 0, take(reached, count - 1), start), kept


def _starts(ends: Callable[[Array], Array], start: Array, needed: Array, states: int) -> Array:
    """The true start of each needed chunk. `ends` takes a start for each chunk to its end."""
    n = len(needed)

    def handed_on(reached: Array) -> Array:
        return jnp.concatenate([start[None], reached[:-1]])

    def improve(carry: Any) -> Any:
        guesses, _, passes = carry
        better = handed_on(ends(guesses))
        return better, jnp.any(needed & (better != guesses)), passes + 1

    # Each pass settles at least one more chunk, so n are always enough. Walks that never meet, as on a
    # cycle, need that many: they go on only until they have cost what a walk from every state would.
    most = min(states, n) if states <= _FEW_STATES else n
    starts, unsettled, _ = jax.lax.while_loop(
        lambda carry: carry[1] & (carry[2] < most), improve, (jnp.full(n, start), True, 0)
    )
    if most == n:
        return starts

    def from_every_state(_: Any) -> Any:
        table = jax.vmap(lambda state: ends(jnp.full(n, state)))(jnp.arange(states, dtype=start.dtype))
        return handed_on(take(_chained(table), start)), False

    # Not a `cond`, which under vmap would run whether or not any path needs it.
    return jax.lax.while_loop(lambda carry: carry[1], from_every_state, (starts, unsettled))[0]


def _chained(table: Array) -> Array:
    """From each chunk's end by its own start, [state, chunk], to its end by the first chunk's start."""
    chunks = jnp.arange(table.shape[1])

    def double(level: Array, table: Array) -> Array:
        earlier = chunks - (1 << level)
        return jnp.where(earlier < 0, table, table[table[:, earlier], chunks])

    return jax.lax.fori_loop(0, (len(chunks) - 1).bit_length(), double, table)
