"""∏(1 − α_k λ) for each eigenvalue λ of G: the share of its way that a noise-free inner loop has left."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qjax.engine.job import Length
from qjax.engine.twofloat import Total
from qjax.indexing import take
from qjax.pytrees import Array

_SERIES_LIMIT, _SERIES_TERMS = 0.25, 12  # the terms left out are under 5e-9 of the sum


class Shares(NamedTuple):
    left: Array  # the product
    reached: Array  # 1 minus it


class Product(NamedTuple):
    """A logarithm and a sign, both [mode, lane], so that neither it nor 1 minus it loses digits."""

    logarithm: Total
    negative: Array

    @classmethod
    def one(cls, like: Array) -> Product:
        return cls(Total.exactly(jnp.zeros_like(like)), jnp.zeros(like.shape, bool))

    @classmethod
    def power(cls, x: Array, K: Length) -> Product:
        """(1 − x)^K."""
        return cls(Total.exactly(K.as_float() * _logarithm(1 - x, x)), (x > 1) & (K.rest % 2 == 1))

    def times(self, x: Array, rates: Array, count: Array, at_once: bool = False) -> Product:
        """This product times ∏(1 − rates[k] · x) over k < count. `at_once` rules out a loop over k."""
        rates = jnp.where(jnp.arange(len(rates))[:, None] < count, rates, 0)
        largest = jnp.maximum(jnp.abs(rates).max(0), 1e-30)

        def by_series() -> tuple[Array, Array]:
            # log(1 − y) = −Σ y^m/m. Summing each power over the steps first keeps the cost off the modes.
            powers = range(_SERIES_TERMS, 0, -1)
            logarithm = -sum((x * largest) ** m * jnp.sum((rates / largest) ** m, 0) / m for m in powers)
            return logarithm, jnp.zeros(x.shape, bool)

        def by_steps() -> tuple[Array, Array]:
            def step(k: Array, shares: tuple[Array, Array]) -> tuple[Array, Array]:
                moved = take(rates, k) * x * shares[0]
                return shares[0] - moved, shares[1] + moved

            left, reached = jax.lax.fori_loop(0, count, step, (jnp.ones_like(x), jnp.zeros_like(x)))
            return _logarithm(left, reached), left < 0

        def by_logarithms() -> tuple[Array, Array]:
            y = rates[:, None] * x
            return _logarithm(1 - y, y).sum(0), (y > 1).sum(0) % 2 == 1

        logarithm, negative = jax.lax.cond(
            jnp.max(x * largest) < _SERIES_LIMIT, by_series, by_logarithms if at_once else by_steps
        )
        return Product(self.logarithm.plus(logarithm), self.negative ^ negative)

    def shares(self) -> Shares:
        # Finite, so that a share of nothing is nothing.
        logarithm = jnp.minimum(self.logarithm.value, math.log(jnp.finfo(self.logarithm.value.dtype).max) - 1)
        size = jnp.exp(logarithm)
        reached = jnp.where(self.negative, 1 + size, -jnp.expm1(logarithm))
        return Shares(jnp.where(self.negative, -size, size), reached)


def _logarithm(left: Array, reached: Array) -> Array:
    """log |left|, from whichever of it and reached = 1 − left has the digits."""
    near_one = jnp.abs(reached) < 0.5
    return jnp.where(
        near_one, jnp.log1p(-jnp.clip(reached, -0.5, 0.5)), jnp.log(jnp.maximum(jnp.abs(left), 1e-37))
    )
