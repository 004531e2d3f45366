"""What is measured between inner loops: divergence, the error, its terms and the metrics."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.engine import lanes_last, terms
from qjax.engine.contraction import Shares
from qjax.engine.job import Job
from qjax.metrics import Estimate
from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Rule
from qjax.theory.backups import DIVERGENCE

Record = dict[str, Array]


class Snapshot(NamedTuple):
    """The runs after t inner loops, lanes last."""

    weights: Any
    values: Array  # [s, lane]: max_a Q̂
    limit: Array  # past this size a run has diverged
    diverged: Array
    terms: Array | None  # [3, lane]: E2, E3 and E4
    metrics: Record  # the error among them


def observe(job: Job, state: Any, before: Snapshot | None, shares: Shares | None) -> tuple[Snapshot, Array]:
    """The first snapshot, or the one that an inner loop leads to from `before`; and the estimate Q̂."""
    weights = job.per_lane(lambda rule, cell, state: rule.weights(state, cell), state)
    table = tabulate(job, weights)
    size, q = job.norm(table), job.estimate(table)
    if before is None:
        limit = jnp.minimum(DIVERGENCE * jnp.maximum(job.lanes.scale, size), jnp.finfo(size.dtype).max)
        diverged, sums = size > limit, jnp.zeros((3, job.n_lanes)) if terms.measured(job) else None
    else:
        limit, diverged, sums = before.limit, before.diverged | (size > before.limit), before.terms
        if shares is not None:
            sums = job.lanes.gamma * sums + terms.increments(
                job, before.weights, before.values, table, shares
            )
    return Snapshot(weights, job.state_values(q), limit, diverged, sums, _metrics(job, weights, q)), q


def tabulate(job: Job, weights: Any) -> Array:
    return job.per_lane(lambda rule, cell, weights: rule.table(weights, cell), weights)


def record(snapshot: Snapshot) -> Record:
    """What a grid keeps of a snapshot."""
    kept = dict(snapshot.metrics)
    if snapshot.terms is not None:
        kept |= zip(
            ("E2", "E3", "E4"), jnp.where(jnp.isnan(snapshot.terms), jnp.inf, snapshot.terms), strict=True
        )
    # +inf, not NaN, which means over seeds would skip. A clipped value could even look converged.
    return {"diverged": snapshot.diverged} | {
        k: jnp.where(snapshot.diverged, jnp.inf, x) for k, x in kept.items()
    }


def flat_weights(weights: Any, leading: int = 0) -> Array:
    """[..., weight, lane] after `leading` axes, in the order of `jax.flatten_util.ravel_pytree`."""
    leaves = [x.reshape(*x.shape[:leading], -1, x.shape[-1]) for x in jax.tree.leaves(weights)]
    return leaves[0].__array_namespace__().concat(leaves, axis=-2)


def _metrics(job: Job, weights: Any, q: Array) -> Record:
    reference = job.reference
    if reference is None:
        return {}

    def evaluate(rule: Rule, cell: Cell, weights: Any, tables: Any) -> Record:
        estimate = Estimate(job.problem, cell.gamma, weights, reference=reference, **tables)
        values = {name: jnp.asarray(metric(estimate), float) for name, metric in job.metrics}
        for name, value in values.items():
            if value.shape:
                raise ValueError(f"the metric {name} returned shape {value.shape}; it must return one number")
        return values

    tables = {
        "q": q,
        "optimal": reference.optimal,
        "advantage": reference.advantage,
        "fixed_point": job.lanes.fixed_point,
    }
    tables = jax.tree.map(lambda x: x.reshape(*job.problem.allowed.shape, -1), tables)
    values = lanes_last.vmap(job.in_lane(evaluate), job.lanes, weights, tables)
    return {
        "error": job.norm(q - reference.optimal),
        **{k: x.spread((job.n_lanes,)) for k, x in values.items()},
    }
