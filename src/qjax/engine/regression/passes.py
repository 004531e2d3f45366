"""Dense features: a few steps in one pass over θ.

Each residual is taken against the θ at the start of the pass, then corrected for the steps before it by the
inner products of their features.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import native
from qjax.engine.job import BLOCK, Job
from qjax.engine.regression.steps import Steps
from qjax.indexing import take
from qjax.pytrees import Array

_MOST_PAIRS = 1024
_CHUNK = 8  # terms of a long sum in one turn of its loop
UNROLLED = 48  # a sum up to this long needs no loop


def inner_products(features: Array) -> Array | None:
    """ΦΦᵀ, if it is small enough to be quicker than the products."""
    return features @ features.T if len(features) <= _MOST_PAIRS else None


def tabulate(features: Array, theta: Array) -> Array:
    return _sums(len(theta), lambda i: [take(features.T, i)[:, None] * take(theta, i)])[0]


def offset(job: Job, features: Array, start: Array, steps: Steps) -> Array:
    """The sum of the block's increments, as [d, lane]. `start` is Φθ before them."""
    gram, rows, zero = job.gram, steps.rows, jnp.zeros((features.shape[1], job.n_lanes))
    together = 4 if gram is not None and job.n_lanes < 16 else 3
    count = jnp.asarray(steps.count, jnp.uint32)
    apart = native.shuns(job, [features, start, zero, steps])
    nested = functools.partial(native.call, limit=job.native_limit if apart else 0)

    def products(some_rows: list[Array], weight: Callable[[Array], Array]) -> list[Array]:
        return _sums(len(zero), lambda i: [take(features, row, i) * weight(i) for row in some_rows])

    def places(n: Array) -> list[Array]:
        return [(n * together + i) & (BLOCK - 1) for i in range(together)]  # cheaper than the clamp it saves

    def overlaps(n: Array) -> list[list[Array]]:
        """For each step of pass n, φ·φ with each step before it."""
        own = [take(rows, k) for k in places(n)]
        if gram is not None:
            return [[take(gram, own[i], row) for row in own[:i]] for i in range(together)]
        return [products(own[:i], functools.partial(take, features, own[i])) for i in range(together)]

    def residuals(n: Array, offset: Array) -> list[Array]:
        """For each step of pass n, target − φ·θ before the pass."""
        own = [take(rows, k) for k in places(n)]
        fitted = products(own, functools.partial(take, offset))
        return [
            take(steps.rewards, k) + steps.bootstrap(k) - take(start, row) - fit
            for k, row, fit in zip(places(n), own, fitted, strict=True)
        ]

    def look(n: Array, offset: Array) -> list[Any]:
        """What `apply` needs, but for overlaps that it can look up."""
        pieces = lambda: residuals(n, offset), lambda: overlaps(n) if gram is None else []
        return nested(lambda: list(map(nested, pieces)))

    def apply(n: Array, seen: list[Any], offset: Array) -> Array:
        moves: list[Array] = []
        earlier = seen[1] or overlaps(n)
        for i, (k, residual) in enumerate(zip(places(n), seen[0], strict=True)):
            for overlap, move in zip(earlier[i], moves, strict=True):
                residual -= overlap * move
            moves.append(jnp.where(n * together + i < count, steps.stepsize(k), 0) * residual)
            offset += take(features, take(rows, k))[:, None] * moves[i]
        return offset

    # A pass is applied one turn of the loop after it is worked out. Within one turn, XLA would
    # recompute its residuals for every row of θ.
    def turn(n: Array, carry: Any) -> Any:
        offset = apply(n - 1, *carry)
        return look(n, offset), offset

    first = jnp.uint32(0)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(look, first, zero))
    turns = (count + 2 * together - 1) // together
    return jax.lax.fori_loop(first, turns, turn, (nothing, zero))[1]


def _sums(n: int, terms: Callable[[Array], list[Array]]) -> list[Array]:
    """Sums of `terms(i)` over i < n, written out: XLA's own dots and reductions are slow at these sizes."""

    def chunk(first: Array, size: int) -> list[Array]:
        return [_sum(column) for column in zip(*(terms(first + i) for i in range(size)), strict=True)]

    if n <= UNROLLED:
        return chunk(0, n)
    head = n % _CHUNK or _CHUNK

    def add_chunk(k: Array, totals: list[Array]) -> list[Array]:
        return list(map(operator.add, totals, chunk(head + k * _CHUNK, _CHUNK)))

    return jax.lax.fori_loop(0, (n - head) // _CHUNK, add_chunk, chunk(0, head))


def _sum(terms: Sequence[Array]) -> Array:
    """A sum in short chains, which the processor overlaps."""
    if len(terms) <= _CHUNK:
        return functools.reduce(operator.add, terms)
    return _sum(terms[: len(terms) // 2]) + _sum(terms[len(terms) // 2 :])
