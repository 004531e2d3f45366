"""A batch of seeds advanced a slice at a time, so that the host can show progress and stop."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax import devices
from qjax.engine import inner, loops, measure, native, regression, seeds
from qjax.engine.job import Job, Length
from qjax.engine.loops import Carry
from qjax.indexing import put, take
from qjax.pytrees import Array
from qjax.sampling.draws import key_words
from qjax.sampling.simulator import Simulator
from qjax.sampling.sources import Generator, Source


def most_loops(T: int) -> int:
    """In one slice. Each value is a compilation, and every slice pays for its records, used or not."""
    return 64 if T <= 1024 else 1024


class Slice(NamedTuple):
    """Blocks `first` to `stop` of each of the next `loops` inner loops. Several loops must be whole."""

    lengths: Length  # of the next `most_loops` inner loops
    loops: Array
    first: Array
    stop: Array


class Batch(NamedTuple):
    """Slots for seeds, of which the first `count` are in use. Any count runs on one compilation.

    Where the seeds run side by side, the carry has no axis of slots, but a lane for each setting and slot.
    """

    count: Array
    sources: Simulator | Generator
    carries: Carry


@jax.jit
def start(job: Job, numbers: Array, count: Array) -> tuple[Batch, measure.Record]:
    """The batch of these seeds at t = 0, and its record, which is the same for every seed."""
    keys = key_words("seeds", jax.vmap(jax.random.key)(numbers))
    sources = Generator(keys) if job.synchronous else Simulator(keys)
    with jax.default_matmul_precision(devices.matmul_precision()):
        if job.seeds > 1:
            batch = Batch(count, sources, loops.start(job, sources))
        else:
            batch = Batch(count, sources, jax.vmap(functools.partial(loops.start, job))(sources))
    return batch, measure.record(take(_by_slot(job, batch.carries.latest), 0))


def advance(job: Job) -> Any:
    """`_advance`, compiled as suits this job."""
    return native.jit(_advance, job, donate_argnames="batch")


def _advance(job: Job, batch: Batch, work: Slice) -> tuple[Batch, measure.Record]:
    """The batch after a slice, and the records [seed, loop, lane] of the inner loops that it ended."""
    slots = len(batch.sources.key)
    job = regression.prepared(job)
    constant = loops.constant_shares(job, take(work.lengths, 0))
    latest = batch.carries.latest
    empty = _zeros(len(work.lengths.rest), measure.record(latest if job.seeds > 1 else take(latest, 0)))

    def run(source: Source, carry: Carry) -> tuple[Carry, measure.Record]:
        def outer(t: Array, state: tuple[Carry, measure.Record]) -> tuple[Carry, measure.Record]:
            (carry, records), K = state, take(work.lengths, t)
            blocks = inner.some_blocks(K, work.first, jnp.minimum(work.stop, K.stop))
            carry = loops.run_blocks(job, source, carry, blocks)
            carry = jax.lax.cond(
                work.stop >= K.stop,
                lambda carry: loops.turn(job, carry, constant),
                lambda carry: carry,
                carry,
            )
            return carry, put(records, t, measure.record(carry.latest))

        return jax.lax.fori_loop(0, work.loops, outer, (carry, empty))

    def one_slot(n: Array, results: Any) -> Any:
        return put(results, n, run(take(batch.sources, n), take(results[0], n)))

    with jax.default_matmul_precision(devices.matmul_precision()):
        if job.seeds > 1:
            carries, records = run(batch.sources, batch.carries)
        elif job.on_cpu:
            carries, records = jax.lax.fori_loop(
                0, batch.count, one_slot, (batch.carries, _zeros(slots, empty))
            )
        else:
            carries, records = jax.vmap(run)(batch.sources, batch.carries)
    return batch._replace(carries=carries), _by_slot(job, records)


def one_run(job: Job) -> tuple[Batch, measure.Record]:
    """The shapes of one seed in one lane. It traces the rule, and refuses one that breaks the protocol."""
    return start.eval_shape(job.select(np.zeros(1, int)), np.zeros(1, np.uint32), np.int32(0))


def weights(job: Job, batch: Batch) -> np.ndarray:
    """The latest weights, as [seed, d, lane]."""
    return measure.flat_weights(_by_slot(job, jax.device_get(batch.carries.latest.weights)), leading=1)


def _by_slot(job: Job, tree: Any) -> Any:
    """Arrays of a batch's runs, with the slots first."""
    return seeds.apart(job.seeds, tree) if job.seeds > 1 else tree


def _zeros(length: int, like: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), like)
