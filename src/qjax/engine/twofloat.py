"""Sums that do not stall. In plain float32, 2²⁷ steps of θ += 1e-7 (10 − θ) end at 7.62, not 9.999985.

A sum is an array [..., 2, lane]: its rounded value, and the remainder that rounding left out.
"""

import jax.numpy as jnp

from qjax.pytrees import Array


def exactly(value: Array) -> Array:
    return jnp.stack([value, jnp.zeros_like(value)], -2)


def value(total: Array) -> Array:
    return total[..., 0, :]


def add(total: Array, increment: Array) -> Array:
    pending = increment + total[..., 1, :]
    rounded = value(total) + pending
    return jnp.stack([rounded, pending - (rounded - value(total))], -2)


def replace(total: Array, new: Array) -> Array:
    """`new` as a sum. Where the value is unchanged the remainder still belongs to it."""
    new = new.astype(total.dtype)
    return jnp.stack([new, jnp.where(new == value(total), total[..., 1, :], jnp.zeros_like(new))], -2)
