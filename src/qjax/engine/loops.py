"""The nested loops of one seed: T inner loops, each of blocks of steps. All state is in an explicit carry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax import devices
from qjax.engine import conformance, inner, measure, terms
from qjax.engine.contraction import Product, Shares
from qjax.engine.job import BLOCK, Job, Length
from qjax.engine.measure import Snapshot
from qjax.engine.twofloat import Total
from qjax.pytrees import Array
from qjax.sampling.cursor import Cursor
from qjax.sampling.sources import Source


class Carry(NamedTuple):
    cursor: Cursor
    state: Total  # the rule's
    frozen: Any
    latest: Snapshot
    product: Product | None  # ∏(1 − α_k λ) so far, if the terms need it and it has no closed form


def start(job: Job, source: Source) -> Carry:
    """The carry at the beginning of the first inner loop."""
    conformance.require(job)
    # Without the barrier XLA would measure a large constant state while it compiles, and slowly.
    state = Total.exactly(jax.lax.optimization_barrier(job.first_state()))

    def cursor(source: Source) -> Cursor:
        return source.start(job.problem, job.tables)

    return _begin(
        job, (jax.vmap(cursor) if inner.seeds_take_turns(job) else cursor)(source), state, None, None
    )


def run_blocks(job: Job, source: Source, carry: Carry, blocks: inner.Blocks) -> Carry:
    def contract(n: Array, count: Array, size: int, product: Product) -> Product:
        rates = job.rates(n * float(job.block), size)
        return product.times(terms.mode_stepsizes(job), rates, count, at_once=job.backend == "parallel")

    cursor, state = inner.steps(job, blocks, source, carry.frozen, (carry.cursor, carry.state))
    return carry._replace(
        cursor=cursor, state=state, product=carry.product and blocks(contract, carry.product)
    )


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
        length, blocks = K, inner.some_blocks(K, 0, K.stop)
    else:
        length, blocks = Length.of(np.int64(K), BLOCK), inner.all_blocks(K)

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
