"""Metrics: functions from one run's estimate to a number, recorded at every t beside the error."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from qjax.exact import Reference
from qjax.problems.matrices import Dense
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree

RESERVED = frozenset(
    """seed stepsize gamma K t feature rule problem samples last_t stepsize_value K_value theta0 weights error
    diverged in_theorem vacuous vacuous_above bound E1 E2 E3 E4 E1_bound E2_bound E3_bound E4_bound
    parameter rule_options""".split()
)
_MAX_DIRECT_STATES = 256


@pytree
class Estimate:
    """What a metric sees. Tables are [s, a], and only their entries at `problem.active` mean anything."""

    problem: Problem
    gamma: Array
    weights: Any  # θ̂_t
    q: Array  # Q̂_t
    optimal: Array  # Q*
    advantage: Array  # Q* − V*
    fixed_point: Array  # only when `fixed_point_distance` is among the metrics
    reference: Reference

    @property
    def law(self) -> Array:
        """The diagonal of D, for the problem's own behaviour policy."""
        return self.reference.law.reshape(self.q.shape)

    @property
    def greedy(self) -> Array:
        """The first greedy action in each state."""
        return jnp.where(self.problem.allowed, self.q, -jnp.inf).argmax(1)

    @property
    def backup(self) -> Array:
        """H(Q̂_t)."""
        values = jnp.where(self.problem.allowed, self.q, -jnp.inf).max(1)
        return (self.reference.reward + self.gamma * (self.reference.transition @ values)).reshape(
            self.q.shape
        )

    def norm(self, table: Array) -> Array:
        """The largest absolute value over active pairs."""
        return jnp.where(self.problem.active, jnp.abs(table), 0).max()


Metric = Callable[[Estimate], Array]


def _root(square: Array) -> Array:
    """A square root whose gradient at 0 is 0, not NaN."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def d_norm_error(e: Estimate) -> Array:
    """‖Q̂ − Q*‖_D."""
    return _root(jnp.sum(e.law * (e.q - e.optimal) ** 2))


def bellman_residual(e: Estimate) -> Array:
    """‖H(Q̂) − Q̂‖."""
    return e.norm(e.backup - e.q)


def weight_norm(e: Estimate) -> Array:
    """‖θ̂‖₂."""
    return _root(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(e.weights)))


def signed_error(e: Estimate) -> Array:
    """The mean of Q̂ − Q* over active pairs. Every sweep records it."""
    active = e.problem.active
    return jnp.tensordot(active / active.sum(), jnp.where(active, e.q - e.optimal, 0))


def fixed_point_distance(e: Estimate) -> Array:
    """‖Q̂ − Q̄‖, where Q̄ is the truncated fixed point that the noise-free iteration reaches from θ̂₀."""
    return e.norm(e.q - e.fixed_point)


def policy_loss(e: Estimate) -> Array:
    """max_s V*(s) − V^π(s) for the greedy policy π. It is exactly 0 for an optimal one."""
    S, A = e.q.shape
    pairs, P = jnp.arange(S) * A + e.greedy, e.reference.transition
    regret = -e.advantage.ravel()[pairs]  # the loss is the discounted sum of these
    if isinstance(P, Dense) and S <= _MAX_DIRECT_STATES:
        loss = jnp.linalg.solve(jnp.eye(S) - e.gamma * P.entries[pairs], regret)
    else:
        moves = jax.tree.map(lambda rows: rows[pairs], P)
        sweeps = jnp.ceil(math.log(1e-7) / jnp.log(jnp.maximum(e.gamma, 1e-7))).astype(int)
        loss = jax.lax.fori_loop(0, sweeps, lambda _, loss: regret + e.gamma * (moves @ loss), regret)
    return e.norm(loss[:, None])


BUILT_IN = {
    f.__name__: f for f in (d_norm_error, bellman_residual, weight_norm, fixed_point_distance, policy_loss)
}


def resolve(metrics: Any) -> tuple[tuple[str, Metric], ...]:
    """Named metrics, from built-in names and functions, or from a dict of labels to either."""
    if isinstance(metrics, str) or callable(metrics):
        metrics = [metrics]
    named = (
        metrics.items() if isinstance(metrics, Mapping) else ((getattr(m, "__name__", m), m) for m in metrics)
    )
    resolved: dict[str, Metric] = {}
    for name, metric in named:
        if not callable(metric) and not (isinstance(metric, str) and metric in BUILT_IN):
            raise ValueError(
                f"metrics holds {metric!r}; each must be a function or one of {', '.join(BUILT_IN)}"
            )
        if not isinstance(name, str) or name in RESERVED or name in resolved:
            raise ValueError(
                f"the metric name {name!r} is taken or not a string; pass a dict of names to metrics"
            )
        resolved[name] = metric if callable(metric) else BUILT_IN[metric]
    return tuple(resolved.items())
