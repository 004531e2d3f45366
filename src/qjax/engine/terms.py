"""The four terms of the error, measured on a run. Tables are [pair, lane]."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine.contraction import Shares
from qjax.engine.job import Job
from qjax.exact.projection import Projection
from qjax.pytrees import Array
from qjax.rules.catalogue import without_terms


def measured(job: Job) -> bool:
    return job.reference is not None and job.reference.projection is not None and not without_terms(job.rule)


def mode_stepsizes(job: Job) -> Array:
    """αλ as [mode, lane]."""
    return _projection(job).eigenvalues[:, None] * job.lanes.stepsize


@functools.partial(jax.jit, static_argnames="T")
def value_iteration_error(job: Job, T: int) -> Array:
    """E1 as [t, lane]. Iterating on Q − Q* keeps its relative accuracy however small it gets."""
    reference = job.reference
    assert reference is not None
    start = jnp.broadcast_to((job.problem.features @ job.theta0)[:, None], reference.optimal.shape)

    def iterate(gap: Array, _: None) -> tuple[Array, Array]:
        values = job.state_values(gap + reference.advantage)
        return job.lanes.gamma * (reference.transition @ values), job.norm(gap)

    return jax.lax.scan(iterate, job.estimate(start) - reference.optimal, length=T + 1)[1]


def increments(job: Job, weights: Array, values: Array, after: Array, shares: Shares) -> Array:
    """What one inner loop adds to E2, E3 and E4.

    Its target had `weights` and the state values `values`, and it ended at the table `after`.
    """
    assert job.reference is not None
    projection, rule = _projection(job), job.rule
    backup = job.reference.reward[:, None] + job.lanes.gamma * (job.reference.transition @ values)  # H(Q̂)
    left, reached = shares

    def modes(table: Array) -> Array:
        return jnp.where(projection.eigenvalues[:, None] > 0, projection.dual @ table, 0)

    def table(share: Any, modes: Array) -> Array:
        return projection.basis @ (share * modes)

    solution = modes(backup)  # θ*
    if getattr(rule, "warm_start", False):
        before = job.problem.features @ weights
        start = modes(before)
        unreachable = jnp.where(
            projection.smallest > 0, 0, before - table(1, start)
        )  # no sample moves this part
        early, noise = (
            unreachable - table(left, solution - start),
            after - before - table(reached, solution - start),
        )
    else:
        early, noise = table(left, solution), after - table(reached, solution)
    projected = jnp.where(projection.complete, backup, table(1, solution))
    return jnp.stack([job.norm(gap) for gap in (early, noise, job.estimate(projected) - backup)])


def _projection(job: Job) -> Projection:
    assert job.reference is not None
    assert job.reference.projection is not None
    return job.reference.projection
