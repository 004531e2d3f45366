"""What is measured between inner loops: divergence, the error and its four terms."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.engine.job import Job, Length
from qjax.pytrees import Array
from qjax.rules.catalogue import has_terms

DIVERGENCE = 1e6  # times the larger of ρ/(1−γ) and the start


class Snapshot(NamedTuple):
    """The runs after t inner loops, lanes last."""

    weights: Array  # [d, lane]
    values: Array  # [s, lane]: max_a Q̂
    limit: Array  # past this size a run has diverged
    diverged: Array
    error: Array | None
    terms: Array | None  # [3, lane]: E2, E3 and E4


class Record(NamedTuple):
    """What a grid keeps of each snapshot."""

    diverged: Array
    error: Array
    E2: Array | None
    E3: Array | None
    E4: Array | None


def measures_terms(job: Job) -> bool:
    return job.reference is not None and job.reference.projection is not None and has_terms(job.lanes.rule)


def observe(job: Job, state: Any, before: Snapshot | None, K: Length | None) -> Snapshot:
    """The first snapshot, or the one that an inner loop of length `K` leads to from `before`."""
    weights = job.per_lane(lambda rule, cell, state: rule.weights(state), state)
    raw = job.problem.features @ weights
    size, q = _norm(job, raw), estimate(job, raw)
    error = None if job.reference is None else _norm(job, q - job.reference.optimal)
    if before is None or K is None:
        limit = jnp.minimum(DIVERGENCE * jnp.maximum(job.lanes.scale, size), jnp.finfo(size.dtype).max)
        diverged, terms = size > limit, jnp.zeros((3, job.n_lanes)) if measures_terms(job) else None
    else:
        limit, diverged, terms = before.limit, before.diverged | (size > before.limit), before.terms
        if terms is not None:
            terms = job.lanes.gamma * terms + _new_terms(job, before.values, raw, K)
    return Snapshot(weights, _state_values(job, q), limit, diverged, error, terms)


def record(snapshot: Snapshot) -> Record:
    measured = [snapshot.error, *([None] * 3 if snapshot.terms is None else snapshot.terms)]
    # +inf, not NaN, which means over seeds would skip. A clipped value could even look converged.
    measured = jax.tree.map(lambda x: jnp.where(snapshot.diverged | jnp.isnan(x), jnp.inf, x), measured)
    return Record(snapshot.diverged, *measured)


def estimate(job: Job, raw: Array) -> Array:
    """Q̂ from Φθ̂, both [pair, lane]."""
    return jax.vmap(functools.partial(job.per_lane, lambda rule, cell, q: rule.estimate(q, cell)))(raw)


@functools.partial(jax.jit, static_argnames="T")
def value_iteration_error(job: Job, T: int) -> Array:
    """E1 as [t, lane]. Iterating on Q − Q* keeps its relative accuracy however small it gets."""
    reference = job.reference
    assert reference is not None
    start = estimate(
        job, jnp.broadcast_to((job.problem.features @ job.theta0)[:, None], reference.optimal.shape)
    )

    def iterate(gap: Array, _: None) -> tuple[Array, Array]:
        values = _state_values(job, gap + reference.advantage)
        return job.lanes.gamma * (reference.transition @ values), _norm(job, gap)

    return jax.lax.scan(iterate, start - reference.optimal, length=T + 1)[1]


def _new_terms(job: Job, values: Array, raw: Array, K: Length) -> Array:
    """What an inner loop from the state values `values` to the table `raw` adds to E2, E3 and E4."""
    assert job.reference is not None
    projection = job.reference.projection
    assert projection is not None
    backup = job.reference.reward[:, None] + job.lanes.gamma * (job.reference.transition @ values)  # H(Q̂)
    eigenvalues = projection.eigenvalues[:, None]
    solution = jnp.where(eigenvalues > 0, projection.dual @ backup, 0)  # θ*, by mode
    left, reached = _contraction(eigenvalues * job.lanes.stepsize, K)

    def table(share: Array) -> Array:
        return projection.basis @ jnp.where(solution == 0, 0, share * solution)

    projected = jnp.where(projection.complete, backup, table(1))
    gaps = table(left), raw - table(reached), estimate(job, projected) - backup
    return jnp.stack([_norm(job, gap) for gap in gaps])


def _contraction(x: Array, K: Length) -> tuple[Array, Array]:
    """(1 − x)^K and its complement to 1, each to full relative accuracy."""
    small = x < 0.5
    logarithm = jnp.where(small, jnp.log1p(-jnp.minimum(x, 0.5)), jnp.log(jnp.maximum(jnp.abs(1 - x), 1e-37)))
    negative = (x > 1) & (K.rest % 2 == 1)
    power = jnp.exp(K.as_float() * logarithm)
    return jnp.where(negative, -power, power), jnp.where(
        negative, 1 + power, -jnp.expm1(K.as_float() * logarithm)
    )


def _state_values(job: Job, q: Array) -> Array:
    allowed = job.problem.allowed
    return jnp.where(allowed[:, :, None], q.reshape(*allowed.shape, -1), -jnp.inf).max(1)


def _norm(job: Job, table: Array) -> Array:
    """The largest absolute value over active pairs, with NaN as +inf."""
    size = jnp.where(jnp.isnan(table), jnp.inf, jnp.abs(table))
    return jnp.where(job.problem.active.reshape(-1, 1), size, 0).max(0)
