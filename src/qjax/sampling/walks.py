"""Walks on a CPU. They take and return what `chunks.walk` does."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from qjax.indexing import put, take
from qjax.pytrees import Array
from qjax.sampling.chunks import Move

_STRANDS = 8
_SHORTEST = 2**13  # only a large table comes in such blocks, and pushes the walk out of the cache


def in_turn(move: Move, start: Array, draws: tuple[Array, ...], count: Array, states: int) -> Any:
    def step(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        state, outcome = move(carry[0], take(draws, k))
        return state, put(carry[1], k, outcome)

    return jax.lax.fori_loop(0, count, step, (start, jnp.zeros_like(draws[0])))


def worth_overlapping(size: int, states: int) -> bool:
    """Walks from two states on the same draws meet after about as many steps as there are states."""
    return size >= max(_SHORTEST, 4 * _STRANDS * states)


def overlapped(move: Move, start: Array, draws: tuple[Array, ...], count: Array, states: int) -> Any:
    """A whole block. One walk would wait for the cache at every step, so a few strands of it wait together.

    Each strand starts from a guess. The true walk then follows it until they meet, and skips to its end.
    """
    length = len(draws[0]) // _STRANDS
    by_strand = [column.reshape(_STRANDS, length).T for column in draws]

    def step(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        states, outcomes = jax.vmap(move)(carry[0], take(by_strand, k))
        return states, put(carry[1], k, outcomes)

    blank = jnp.full(_STRANDS, start), jnp.zeros_like(by_strand[0])
    ends, guessed = jax.lax.fori_loop(0, length, step, blank)

    def mend(strand: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        def follow(carry: Any) -> Any:
            k, _, state, outcomes = carry
            state, outcome = move(state, take(by_strand, k, strand))
            return (
                k + 1,
                outcome == take(guessed, k, strand),
                state,
                put(outcomes, strand * length + k, outcome),
            )

        _, met, state, outcomes = jax.lax.while_loop(
            lambda carry: (carry[0] < length) & ~carry[1], follow, (0, False, *carry)
        )
        return jnp.where(met, take(ends, strand), state), outcomes

    return jax.lax.fori_loop(0, _STRANDS, mend, (start, guessed.T.ravel()))
