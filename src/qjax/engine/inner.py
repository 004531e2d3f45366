"""The steps of an inner loop: its blocks, each sampled and then handed to a back end, for every seed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.engine import backends, native, seeds
from qjax.engine.job import BLOCK, Block, Job, Length
from qjax.engine.twofloat import Total
from qjax.indexing import put, take
from qjax.pytrees import Array
from qjax.sampling.cursor import Cursor
from qjax.sampling.sources import Source

# Takes `body(n, count, size, carry)` over some blocks of an inner loop, from a first carry to the last.
Blocks = Callable[[Callable[[Array, Array, int, Any], Any], Any], Any]
Moving = tuple[Cursor, Total]  # the part of the carry that steps change
_VECTOR = 8  # lanes


def some_blocks(K: Length, first: Array, stop: Array) -> Blocks:
    """Blocks `first` to `stop`. Their number is a run-time value, so one compilation serves every K."""

    def over(body: Any, carry: Any) -> Any:
        return jax.lax.fori_loop(
            first, stop, lambda n, x: body(n, jnp.where(n < K.blocks, K.block, K.rest), K.block, x), carry
        )

    return over


def all_blocks(K: int) -> Blocks:
    """A whole inner loop, in loops of fixed length, which reverse-mode differentiation needs."""
    whole, rest = divmod(K, BLOCK)

    def over(body: Any, carry: Any) -> Any:
        if whole:
            carry = jax.lax.fori_loop(0, whole, jax.checkpoint(lambda n, x: body(n, BLOCK, BLOCK, x)), carry)
        return body(whole, rest, rest, carry) if rest else carry

    return over


def single_steps(count: Array, most: int) -> Blocks:
    """`count` blocks of one step, in a loop of fixed length, which reverse-mode differentiation needs."""

    def over(body: Any, carry: Any) -> Any:
        def step(k: Array, carry: Any) -> Any:
            return jax.lax.cond(k < count, lambda x: body(0, 1, 1, x), lambda x: x, carry)

        return jax.lax.fori_loop(0, most, step, carry)

    return over


def seeds_take_turns(job: Job) -> bool:
    return job.seeds > 1 and not job.synchronous


def _filled(job: Job, state: Total) -> np.ndarray:
    """The settings, the last repeated to fill a CPU's vector: a few lanes take longer than a whole one."""
    own = job.n_settings
    pays = job.on_cpu and not job.differentiated and own > 2 and backends.of(job).along_lanes(job, state)
    return np.pad(np.arange(own), (0, -own % _VECTOR if pays else 0), "edge")


def steps(job: Job, blocks: Blocks, source: Source, frozen: Any, moving: Moving) -> Moving:
    """`_learn` for each seed, as one native function."""
    (start, state), settings = moving, _filled(job, moving[1])
    if seeds_take_turns(job):
        state, frozen = seeds.apart(job.seeds, (state, frozen))
    if len(settings) > job.n_settings:
        state, frozen = jax.tree.map(lambda x: x[..., settings], (state, frozen))
    alone = job if job.synchronous else job.select(settings * job.seeds)  # a synchronous job is never filled

    def one_seed(n: Array, moving: Moving) -> Moving:
        return put(moving, n, _learn(alone, blocks, *take((source, frozen, moving), n)))

    def all_seeds(state: Total) -> Moving:
        if seeds_take_turns(job) and not job.walk_together:
            return jax.lax.fori_loop(0, job.seeds, one_seed, (start, state))
        return _learn(alone, blocks, source, frozen, (start, state))

    cursor, after = native.call(all_seeds, job.native_limit, state)
    if len(settings) > job.n_settings:
        after = jax.tree.map(lambda x: x[..., : job.n_settings], after)
    return cursor, seeds.together(after) if seeds_take_turns(job) else after


def _learn(job: Job, blocks: Blocks, source: Source, frozen: Any, moving: Moving) -> Moving:
    """For one seed, or for several on a first axis, which sample a block together and follow it in turn."""

    def block(n: Array, count: Array, size: int, moving: Moving) -> Moving:
        def follow(path: Any, cursor: Cursor, frozen: Any, state: Total) -> Total:
            before = cursor.step.as_float()
            rates = job.rates(n * float(job.block) if job.rule.inner_loop else before, size)
            return backends.of(job).run_block(job, state, frozen, Block(path, count, before, rates))

        cursor, state = moving
        path, onward = source.read(job.problem, job.tables, cursor, count, size)
        if not cursor.step.low.ndim:
            return onward, follow(path, cursor, frozen, state)
        given = jax.tree.map(jnp.transpose, path), cursor, frozen

        def one_seed(i: Array, states: Total) -> Total:
            return put(states, i, follow(*take((*given, states), i)))

        return onward, jax.lax.fori_loop(0, len(cursor.state), one_seed, state)

    return blocks(block, moving)
