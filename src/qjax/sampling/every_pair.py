"""Synchronous sampling: each step draws one outcome for every pair, independently."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjax import checks
from qjax.indexing import FEW_ROWS, padded_width
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree
from qjax.sampling.draws import Step, threefry, uniform

_PAIR_BITS = 26  # of a draw's counter. The step has the other 38.
MAX_STEPS = 10**11

Stage = Callable[[Callable[[], Any]], Any]  # runs one stage of the work


@pytree
class RandomPairs:
    """The pairs that need a draw."""

    pairs: Array  # [row]
    row: Array  # [pair]: any row will do for a pair with one outcome

    @classmethod
    def of(cls, problem: Problem) -> RandomPairs | None:
        """None stands for all pairs. Few sizes are in use, so that problems of one shape compile once."""
        if checks.is_traced(problem.beyond):
            return None
        random = np.asarray(problem.beyond)[:, :, 0].ravel() > 0
        pairs = np.flatnonzero(random)
        rows = padded_width(len(pairs))
        if 2 * rows > random.size:
            return None
        row = np.maximum(random.cumsum() - 1, 0)
        return cls(np.pad(pairs, (0, rows - len(pairs))).astype(np.uint32), row.astype(np.uint32))


@pytree
class Draws:
    """The draws of one key [2], or of several side by side [2, seed], from the step `first`."""

    key: Array
    first: Step
    random: RandomPairs | None

    def sampler(self, problem: Problem, stage: Stage = lambda f: f()) -> Callable[[Array], Array]:
        """From k to the outcome [pair] or [pair, seed] that each pair draws at step `first` + k."""
        (S, A, width), random, seeds = problem.beyond.shape, self.random, self.key.shape[1:]
        pairs = jnp.arange(S * A, dtype=jnp.uint32) if random is None else random.pairs
        beyond = jnp.asarray(problem.beyond).reshape(S * A, width)[pairs]
        search = _searcher(beyond.reshape(-1, *[1] * len(seeds), width))

        def outcomes(k: Array) -> Array:
            step = self.first + k
            counters = (step.high << _PAIR_BITS | pairs).reshape(-1, *[1] * len(seeds))
            bits = stage(lambda: threefry(self.key, counters, step.low))
            drawn = stage(lambda: search(bits))
            if random is None:
                return drawn
            certain = (problem.beyond[:, :, 0] == 0).reshape(-1, *[1] * len(seeds))
            return jnp.where(certain, 0, drawn.at[random.row].get(mode="promise_in_bounds"))

        return outcomes

    def coins(self, k: Array) -> Array:
        step = self.first + k
        return uniform(threefry(~self.key, step.high, step.low))


def _searcher(beyond: Array) -> Callable[[Array], Array]:
    """From a row's draw to the number of its entries in `beyond`, which fall to 0, that are above it."""
    width = beyond.shape[-1]
    if width <= FEW_ROWS:
        columns = jnp.unstack(beyond, axis=-1)[:-1]
        return lambda bits: sum((bits < column for column in columns), jnp.zeros(bits.shape, jnp.int32))

    def bisect(bits: Array) -> Array:
        found = jnp.zeros(bits.shape, jnp.int32)
        for power in reversed(range((width - 1).bit_length())):
            found += (bits < _entry(beyond, jnp.minimum(found + (2**power - 1), width - 1))) * 2**power
        return found

    return bisect


def choose(outcome: Array, options: Sequence[Array]) -> Array:
    """`options[outcome]`, entry by entry."""
    chosen = options[0]
    for i in range(1, len(options)):
        chosen = jnp.where(outcome == i, options[i], chosen)
    return chosen


def reader(table: Array) -> Callable[[Array], Array]:
    """From an outcome a pair to its entry in a table [..., outcome]."""
    if table.shape[-1] <= FEW_ROWS:
        return functools.partial(choose, options=jnp.unstack(table, axis=-1))
    return functools.partial(_entry, table)


def _entry(table: Array, index: Array) -> Array:
    """`table[..., index]`, with an index for each row."""
    rows = jnp.arange(0, table.size, table.shape[-1], jnp.int32).reshape(table.shape[:-1])
    return jnp.ravel(table).at[(rows + index).astype(jnp.uint32)].get(mode="promise_in_bounds")
