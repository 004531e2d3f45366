"""Tabular and sparse features: a step moves one row of θ, or a few."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp

from qjax.engine.regression.steps import Steps
from qjax.engine.twofloat import Total
from qjax.indexing import take
from qjax.problems.matrices import Identity, Sparse
from qjax.pytrees import Array


def run(features: Identity | Sparse, state: Total, steps: Steps) -> Total:
    """The increments gather in the remainder, which is near zero, and join the value at the end."""

    def step(k: Array, remainder: Array) -> Array:
        pair, target = take(steps.rows, k), take(steps.rewards, k) + steps.bootstrap(k)
        if isinstance(features, Identity):
            residual = target - take(state.value, pair)
            return _added(remainder, pair, lambda pending: steps.stepsize(k) * (residual - pending))

        def read(i: Array, residual: Array) -> Array:
            row, entry = take((features.index, features.value), pair, i)
            return residual - entry * take(state.value, row) - entry * take(remainder, row)

        def write(i: Array, remainder: Array) -> Array:
            row, entry = take((features.index, features.value), pair, i)
            return _added(remainder, row, lambda _: entry * move)

        move = steps.stepsize(k) * jax.lax.fori_loop(0, features.width, read, target)
        return jax.lax.fori_loop(0, features.width, write, remainder)

    remainder = jax.lax.fori_loop(0, steps.count, step, state.remainder)
    # Flat, because XLA would not vectorise a short row; and in a branch, or it would undo the flattening.
    flat = Total(state.value.ravel(), remainder.ravel())
    flat = jax.lax.cond(steps.count > 0, lambda total: total.plus(0), lambda total: total, flat)
    return Total(*(x.reshape(remainder.shape) for x in flat))


def _added(table: Array, row: Array, increment: Callable[[Array], Array]) -> Array:
    """Read and written as [1, lane] at one index, a row is updated in place. Otherwise XLA copies it."""
    row = row.astype(jnp.uint32)
    old = jax.lax.dynamic_slice_in_dim(table, row, 1)
    return jax.lax.dynamic_update_slice_in_dim(table, old + increment(old), row, 0)
