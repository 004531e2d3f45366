"""Tabular features: a step moves one row of the table."""

from __future__ import annotations

import jax

from qjax.engine.regression.steps import Steps
from qjax.engine.twofloat import Total
from qjax.indexing import take
from qjax.pytrees import Array


def run(state: Total, steps: Steps) -> Total:
    """The increments gather in the remainder, which is near zero, and join the value at the end."""

    def step(k: Array, remainder: Array) -> Array:
        # Read and written as [1, lane] at one index, the row is updated in place. Otherwise XLA copies it.
        row = take(steps.rows, k).astype("uint32")
        pending = jax.lax.dynamic_slice_in_dim(remainder, row, 1)
        residual = take(steps.rewards, k) + steps.bootstrap(k) - take(state.value, row) - pending
        return jax.lax.dynamic_update_slice_in_dim(remainder, pending + steps.stepsize(k) * residual, row, 0)

    remainder = jax.lax.fori_loop(0, steps.count, step, state.remainder)
    # Flat, because XLA would not vectorise a short row; and in a branch, or it would undo the flattening.
    flat = Total(state.value.ravel(), remainder.ravel())
    flat = jax.lax.cond(steps.count > 0, lambda total: total.plus(0), lambda total: total, flat)
    return Total(*(x.reshape(remainder.shape) for x in flat))
