"""The nested loops of one seed: T inner loops, each of blocks of steps. All state is in an explicit carry."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.engine import backends, measure, native, twofloat
from qjax.engine.job import BLOCK, Job, Length
from qjax.engine.measure import Snapshot
from qjax.pytrees import Array
from qjax.sampling.sources import Cursor, Source


class Carry(NamedTuple):
    cursor: Cursor
    state: Any  # the rule's, as two-float sums
    frozen: Any
    latest: Snapshot


def start(job: Job, source: Source) -> Carry:
    """The carry at the beginning of the first inner loop."""
    state = job.per_lane(lambda rule, cell: rule.init(job.theta0, cell))
    state = jax.tree.map(lambda leaf: twofloat.exactly(leaf.astype(float)), state)
    return turn(job, Carry(source.start(job.problem), state, None, None), None)  # type: ignore[arg-type]


def run_blocks(job: Job, source: Source, carry: Carry, K: Length, first: Array, stop: Array) -> Carry:
    """Blocks `first` to `stop` of an inner loop."""

    def block(n: Array, moving: tuple[Cursor, Any]) -> tuple[Cursor, Any]:
        return _run_block(job, source, *moving, carry.frozen, jnp.where(n < K.blocks, BLOCK, K.rest), BLOCK)

    cursor, state = native.call(lambda: jax.lax.fori_loop(first, stop, block, carry[:2]), job.native)
    return carry._replace(cursor=cursor, state=state)


def turn(job: Job, carry: Carry, K: Length | None) -> Carry:
    """Measure the inner loop that has just ended, and begin the next."""
    state = jax.tree.map(twofloat.value, carry.state)
    latest = measure.observe(job, state, carry.latest, K)
    state, frozen = job.per_lane(lambda rule, cell, *args: rule.restart(*args, cell), state, latest.values)
    return Carry(carry.cursor, jax.tree.map(twofloat.replace, carry.state, state), frozen, latest)


def run(
    job: Job, source: Source, K: Length | int, T: int, keep: Callable[[Snapshot], Any]
) -> tuple[Snapshot, Any]:
    """The last snapshot, and what `keep` takes from each of the T + 1.

    With K a Length, one compilation serves every K. With K an integer, every loop has a fixed length,
    which reverse-mode differentiation needs.
    """

    def outer(carry: Carry, _: None) -> tuple[Carry, Any]:
        if isinstance(K, Length):
            carry = turn(job, run_blocks(job, source, carry, K, 0, K.blocks + (K.rest > 0)), K)
        else:
            carry = turn(job, _run_fixed(job, source, carry, K), Length.of(np.int64(K)))
        return carry, keep(carry.latest)

    with jax.default_matmul_precision("highest"):  # a GPU would otherwise multiply in TF32
        first = start(job, source)
        last, kept = jax.lax.scan(outer if isinstance(K, Length) else jax.checkpoint(outer), first, length=T)
    return last.latest, jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), keep(first.latest), kept)


def _run_fixed(job: Job, source: Source, carry: Carry, K: int) -> Carry:
    job = dataclasses.replace(job, backend="scan", native=False)

    def block(moving: tuple[Cursor, Any], size: int) -> tuple[Cursor, Any]:
        return _run_block(job, source, *moving, carry.frozen, size, size)

    moving = carry.cursor, carry.state
    if K >= BLOCK:
        moving = jax.lax.fori_loop(
            0, K // BLOCK, jax.checkpoint(lambda _, moving: block(moving, BLOCK)), moving
        )
    cursor, state = block(moving, K % BLOCK) if K % BLOCK else moving
    return carry._replace(cursor=cursor, state=state)


def _run_block(
    job: Job, source: Source, cursor: Cursor, state: Any, frozen: Any, count: Array, size: int
) -> tuple[Cursor, Any]:
    path, cursor = source.read(job.problem, cursor, count, size)
    return cursor, backends.RUN_BLOCK[job.backend](job, state, frozen, path, count)
