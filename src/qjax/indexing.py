"""Look-ups and padded tables, in the forms that XLA compiles best."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.pytrees import Array

FEW_ROWS = 8  # up to this many, a choice among rows is fastest written out


def take(arrays: Any, *index: Array) -> Any:
    """`array[index]` of each leaf, for scalar indices known to be in range."""

    def one(array: Array) -> Array:
        # An unsigned index needs no wrapping and half the clamping.
        starts = [jnp.asarray(i).astype(jnp.uint32) for i in (*index, *[0] * (array.ndim - len(index)))]
        rest = array.shape[len(index) :]
        return jax.lax.dynamic_slice(array, starts, (1,) * len(index) + rest).reshape(rest)

    return jax.tree.map(one, arrays)


def put(arrays: Any, index: Array, values: Any) -> Any:
    """`array.at[index].set(value)`, likewise."""
    index = jnp.asarray(index).astype(jnp.uint32)
    return jax.tree.map(
        lambda x, value: jax.lax.dynamic_update_index_in_dim(x, value, index, 0), arrays, values
    )


def over_actions(table: Array, allowed: Array = None, larger: Callable[..., Array] = jax.lax.max) -> Array:
    """max_a table[s, a, ...], over the `allowed` pairs [s, a] if they are given."""
    if allowed is not None:
        allowed = allowed.reshape(allowed.shape + (1,) * (table.ndim - 2))

    def entries(a: int | slice) -> Array:
        return table[:, a] if allowed is None else jnp.where(allowed[:, a], table[:, a], -jnp.inf)

    if table.shape[1] > 2 * FEW_ROWS:
        return jax.lax.reduce(entries(slice(None)), -np.inf, larger, (1,))
    return functools.reduce(larger, map(entries, range(table.shape[1])))


def padded_width(needed: int) -> int:
    """The next power of two, so that tables of similar problems have one shape and compile once."""
    return 1 << (max(int(needed), 1) - 1).bit_length()


def pad_rows(starts: np.ndarray, width: int, values: np.ndarray) -> np.ndarray:
    """Ragged rows, laid end to end in `values` and delimited by `starts`, as a zero-padded table."""
    table = np.zeros((len(starts) - 1, width), values.dtype)
    table[np.arange(width) < np.diff(starts)[:, None]] = values
    return table
