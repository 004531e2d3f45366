"""The four terms of the error, measured on a run. Tables are [pair, lane]."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp

from qjax.engine.contraction import Shares
from qjax.engine.job import Job
from qjax.exact import Reference
from qjax.exact.projection import Projection
from qjax.exact.shortcuts import Shortcuts
from qjax.problems.matrices import Identity
from qjax.pytrees import Array
from qjax.rules.catalogue import without_terms


def measured(job: Job) -> bool:
    return job.reference is not None and job.reference.projection is not None and not without_terms(job.rule)


def mode_stepsizes(job: Job) -> Array:
    """αλ as [mode, lane]."""
    return _tables(job)[1].eigenvalues[:, None] * job.lanes.stepsize


@functools.partial(jax.jit, static_argnames="T")
def value_iteration_error(job: Job, T: int) -> Array:
    """E1 as [t, lane]. Iterating on Q − Q* keeps its relative accuracy however small it gets."""
    reference, _, shortcuts = _tables(job)
    start = jnp.broadcast_to((job.problem.features @ job.theta0)[:, None], reference.optimal.shape)

    def iterate(gap: Array) -> tuple[Array, Array]:
        targets = job.lanes.gamma * job.state_values(gap + reference.advantage)
        return shortcuts.expected(reference.transition, targets), job.norm(gap)

    def unless_converged(gap: Array, _: None) -> tuple[Array, Array]:
        return jax.lax.cond(jnp.any(gap != 0), iterate, lambda gap: (gap, jnp.zeros(job.n_lanes)), gap)

    return jax.lax.scan(unless_converged, job.estimate(start) - reference.optimal, length=T + 1)[1]


def increments(job: Job, weights: Array, values: Array, after: Array, shares: Shares) -> Array:
    """What one inner loop adds to E2, E3 and E4.

    Its target had `weights` and the state values `values`, and it ended at the table `after`.
    """
    (reference, projection, shortcuts), targets = _tables(job), job.lanes.gamma * values
    backup = reference.reward[:, None] + shortcuts.expected(reference.transition, targets)  # H(Q̂)
    if isinstance(projection.basis, Identity):
        way = projection.modes(backup)  # from the loop's start to θ*
    else:
        assert shortcuts.transition is not None
        way = shortcuts.reward[:, None] + shortcuts.transition @ targets
    start: Array = 0
    unreachable: Array = 0
    moved = after
    if getattr(job.rule, "warm_start", False):
        before = job.problem.features @ weights
        modes = projection.modes(before)
        way, start, moved = way - modes, projection.basis @ modes, after - before
        unreachable = jnp.where(projection.smallest > 0, 0, before - start)  # no sample moves this part
    whole, ahead, behind = _split(projection, way, shares)
    projected = jnp.where(projection.complete, backup, start + whole)
    gaps = unreachable - ahead, moved - behind, job.estimate(projected) - backup
    return jnp.stack([job.norm(gap) for gap in gaps])


def _split(projection: Projection, way: Array, shares: Shares) -> tuple[Array, Array, Array]:
    """As tables: the modes `way`, the part that a noise-free loop has left, and the part it has reached."""
    if isinstance(projection.basis, Identity):
        return way, shares.left * way, shares.reached * way
    # The parts add up to the whole, which saves a product. A difference would lose the digits of a share
    # that is small in every mode, so the product is spent on that one.
    barely = jnp.abs(shares.reached).max(0) < 0.5
    part = jnp.where(barely, shares.reached, shares.left) * way
    if way.shape[1] == 1:  # a product with a vector needs no setting up
        whole, part = projection.basis @ way, projection.basis @ part
    else:
        whole, part = jnp.split(projection.basis @ jnp.concatenate([way, part], 1), 2, 1)
    return whole, jnp.where(barely, whole - part, part), jnp.where(barely, part, whole - part)


def _tables(job: Job) -> tuple[Reference, Projection, Shortcuts]:
    assert job.reference is not None
    assert job.reference.projection is not None
    assert job.reference.shortcuts is not None
    return job.reference, job.reference.projection, job.reference.shortcuts
