"""The nested loops of one seed: T inner loops, each of blocks of steps. All state is in an explicit carry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax import devices
from qjax.engine import backends, conformance, measure, native, seeds, terms
from qjax.engine.contraction import Product, Shares
from qjax.engine.job import BLOCK, Block, Job, Length
from qjax.engine.measure import Snapshot
from qjax.engine.twofloat import Total
from qjax.indexing import put, take
from qjax.pytrees import Array
from qjax.sampling.cursor import Cursor
from qjax.sampling.sources import Source

# Takes `body(n, count, size, carry)` over some blocks of an inner loop, from a first carry to the last.
Blocks = Callable[[Callable[[Array, Array, int, Any], Any], Any], Any]
Moving = tuple[Cursor, Total]  # the part of the carry that steps change
_VECTOR = 8  # lanes


class Carry(NamedTuple):
    cursor: Cursor
    state: Total  # the rule's
    frozen: Any
    latest: Snapshot
    product: Product | None  # ∏(1 − α_k λ) so far, if the terms need it and it has no closed form


def start(job: Job, source: Source) -> Carry:
    """The carry at the beginning of the first inner loop."""
    conformance.require(job)
    state = Total.exactly(job.first_state())

    def cursor(source: Source) -> Cursor:
        return source.start(job.problem, job.tables)

    return _begin(job, (jax.vmap(cursor) if _seeds_take_turns(job) else cursor)(source), state, None, None)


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


def run_blocks(job: Job, source: Source, carry: Carry, blocks: Blocks) -> Carry:
    def contract(n: Array, count: Array, size: int, product: Product) -> Product:
        rates = job.rates(n * float(job.block), size)
        return product.times(terms.mode_stepsizes(job), rates, count, at_once=job.backend == "parallel")

    cursor, state = _steps(job, blocks, source, carry)
    return carry._replace(
        cursor=cursor, state=state, product=carry.product and blocks(contract, carry.product)
    )


def _seeds_take_turns(job: Job) -> bool:
    return job.seeds > 1 and not job.synchronous


def _filled(job: Job, state: Total) -> np.ndarray:
    """The settings, the last repeated to fill a CPU's vector: a few lanes take longer than a whole one."""
    own = job.n_settings
    pays = job.on_cpu and not job.differentiated and own > 2 and backends.of(job).along_lanes(job, state)
    return np.pad(np.arange(own), (0, -own % _VECTOR if pays else 0), "edge")


def _steps(job: Job, blocks: Blocks, source: Source, carry: Carry) -> Moving:
    """`_learn` for each seed, as one native function."""
    state, frozen, settings = carry.state, carry.frozen, _filled(job, carry.state)
    if _seeds_take_turns(job):
        state, frozen = seeds.apart(job.seeds, (state, frozen))
    if len(settings) > job.n_settings:
        state, frozen = jax.tree.map(lambda x: x[..., settings], (state, frozen))
    alone = job if job.synchronous else job.select(settings * job.seeds)  # a synchronous job is never filled

    def one_seed(n: Array, moving: Moving) -> Moving:
        return put(moving, n, _learn(alone, blocks, *take((source, frozen, moving), n)))

    def all_seeds(state: Total) -> Moving:
        if _seeds_take_turns(job):
            return jax.lax.fori_loop(0, job.seeds, one_seed, (carry.cursor, state))
        return _learn(alone, blocks, source, frozen, (carry.cursor, state))

    cursor, after = native.call(all_seeds, job.native_limit, state)
    if len(settings) > job.n_settings:
        after = jax.tree.map(lambda x: x[..., : job.n_settings], after)
    return cursor, seeds.together(after) if _seeds_take_turns(job) else after


def _learn(job: Job, blocks: Blocks, source: Source, frozen: Any, moving: Moving) -> Moving:
    def block(n: Array, count: Array, size: int, moving: Moving) -> Moving:
        cursor, state = moving
        before = cursor.step.as_float()
        rates = job.rates(n * float(job.block) if job.rule.inner_loop else before, size)
        path, cursor = source.read(job.problem, job.tables, cursor, count, size)
        return cursor, backends.of(job).run_block(job, state, frozen, Block(path, count, before, rates))

    return blocks(block, moving)


def constant_shares(job: Job, K: Length) -> Shares | None:
    """What `turn` needs at a constant stepsize. It is the same for every seed and t."""
    return Product.power(terms.mode_stepsizes(job), K).shares() if terms.measured(job) else None


def turn(job: Job, carry: Carry, constant: Shares | None) -> Carry:
    """Measure the inner loop that has just ended, and begin the next."""
    shares = carry.product.shares() if carry.product else constant
    return _begin(job, carry.cursor, carry.state, carry.latest, shares)


def run(
    job: Job, source: Source, K: Length | int, T: int, keep: Callable[[Snapshot], Any]
) -> tuple[Snapshot, Any]:
    """The last snapshot, and what `keep` takes from each. An integer K is for differentiating a scan."""
    if isinstance(K, Length):
        length, blocks = K, some_blocks(K, 0, K.stop)
    else:
        length, blocks = Length.of(np.int64(K), BLOCK), all_blocks(K)

    constant = constant_shares(job, length)

    def outer(carry: Carry, _: None) -> tuple[Carry, Any]:
        carry = turn(job, run_blocks(job, source, carry, blocks), constant)
        return carry, keep(carry.latest)

    with jax.default_matmul_precision(devices.matmul_precision()):
        first = start(job, source)
        last, kept = jax.lax.scan(outer if isinstance(K, Length) else jax.checkpoint(outer), first, length=T)
    return last.latest, jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), keep(first.latest), kept)


def _begin(job: Job, cursor: Cursor, sums: Total, before: Snapshot | None, shares: Shares | None) -> Carry:
    latest, q = measure.observe(job, sums.value, before, shares)
    state, frozen = job.per_lane(
        lambda rule, cell, *args: rule.restart(*args, cell), sums.value, latest.values
    )
    if not job.shares_paths:
        allowed = job.problem.allowed
        q = jnp.where(allowed[:, :, None], q.reshape(*allowed.shape, 1), -jnp.inf)
        cursor = cursor.following(
            job.per_lane(lambda rule, cell, q: rule.sampling.policy(q, allowed), q)[..., 0], allowed
        )
    scheduled = job.rule.schedule is not None and terms.measured(job)
    product = Product.one(terms.mode_stepsizes(job)) if scheduled else None
    return Carry(cursor, sums.replaced(state), frozen, latest, product)
