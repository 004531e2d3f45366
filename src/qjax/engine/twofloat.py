"""Sums that do not stall. In plain float32, 2²⁷ steps of θ += 1e-7 (10 − θ) end at 7.62, not 9.999985."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.pytrees import Array


class Total(NamedTuple):
    """A rounded value, and what rounding left out. Both are arrays, or pytrees of one structure."""

    value: Any
    remainder: Any

    @classmethod
    def exactly(cls, value: Any) -> Total:
        return cls(value, jax.tree.map(jnp.zeros_like, value))

    def plus(self, increment: Array) -> Total:
        pending = increment + self.remainder
        rounded = self.value + pending
        return Total(rounded, pending - (rounded - self.value))

    def replaced(self, new: Any) -> Total:
        """`new` as a total. Where the value is unchanged, the remainder still belongs to it."""
        new = jax.tree.map(lambda old, x: x.astype(old.dtype), self.value, new)
        return Total(
            new,
            jax.tree.map(lambda x, old, rest: jnp.where(x == old, rest, jnp.zeros_like(rest)), new, *self),
        )
