"""A batch of seeds advanced a slice at a time, so that the host can show progress and stop."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.engine import backends, loops, measure, native
from qjax.engine.job import Job, Length
from qjax.engine.loops import Carry
from qjax.problems.matrices import put, take
from qjax.pytrees import Array
from qjax.sampling.draws import key_words
from qjax.sampling.sources import Simulator

MAX_LOOPS = 64  # inner loops in one slice


class Slice(NamedTuple):
    """Blocks `first` to `stop` of each of the next `loops` inner loops. Several loops must be whole."""

    loops: Array
    first: Array
    stop: Array


class Batch(NamedTuple):
    """Slots for seeds, of which the first `count` are in use. Any count runs on one compilation."""

    count: Array
    sources: Simulator
    carries: Carry


@jax.jit
def start(job: Job, seeds: Array, count: Array) -> tuple[Batch, measure.Record]:
    """The batch at t = 0, and its record, which is the same for every seed."""
    sources = Simulator(key_words("seeds", jax.vmap(jax.random.key)(seeds)))
    with jax.default_matmul_precision("highest"):
        carries = jax.vmap(functools.partial(loops.start, job))(sources)
    return Batch(count, sources, carries), measure.record(jax.tree.map(lambda x: x[0], carries.latest))


@functools.partial(jax.jit, donate_argnames="batch", compiler_options=native.COMPILER_OPTIONS)
def advance(job: Job, batch: Batch, K: Length, work: Slice) -> tuple[Batch, measure.Record]:
    """The batch after a slice, and the records [seed, MAX_LOOPS, lane] of the inner loops that it ended."""
    ends = work.stop == K.stop
    constant = loops.constant_shares(job, K)
    empty = _zeros(MAX_LOOPS, measure.record(_take(batch.carries.latest, 0)))

    def one_seed(source: Simulator, carry: Carry) -> tuple[Carry, measure.Record]:
        def outer(t: Array, state: tuple[Carry, measure.Record]) -> tuple[Carry, measure.Record]:
            carry, records = state
            carry = loops.run_blocks(job, source, carry, loops.some_blocks(K, work.first, work.stop))
            carry = jax.lax.cond(
                ends, lambda carry: loops.turn(job, carry, constant), lambda carry: carry, carry
            )
            return carry, _put(records, t, measure.record(carry.latest))

        return jax.lax.fori_loop(0, work.loops, outer, (carry, empty))

    def one_slot(n: Array, results: Any) -> Any:
        return _put(results, n, one_seed(_take(batch.sources, n), _take(results[0], n)))

    with jax.default_matmul_precision("highest"):
        if backends.on_cpu():
            blank = batch.carries, _zeros(len(batch.sources.key), empty)
            carries, records = jax.lax.fori_loop(0, batch.count, one_slot, blank)
        else:
            carries, records = jax.vmap(one_seed)(batch.sources, batch.carries)
    return batch._replace(carries=carries), records


def _zeros(length: int, like: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), like)


def _take(tree: Any, index: Array) -> Any:
    return jax.tree.map(lambda x: take(x, index), tree)


def _put(tree: Any, index: Array, values: Any) -> Any:
    return jax.tree.map(lambda x, value: put(x, index, value), tree, values)
