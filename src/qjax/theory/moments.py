"""The exact mean and covariance of one inner loop's weights.

With x = (θ − centre, 1), an outcome moves x to x − α f gᵀx, where f = (φ, 0) and g = (φ, φ·centre − target).
So E[xxᵀ·1{state = s}] follows a linear recursion, which is kept here on the upper triangle of xxᵀ.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from qjax import checks
from qjax.exact import Model, TooCostly
from qjax.problems import Problem
from qjax.theory.backups import FittedBackup, pair_weights, start_weights, state_law

MAX_UNKNOWNS = 2048  # states × (d+1)(d+2)/2: the side of the matrix that is squared
MAX_WORK = 10**12  # outcomes × ((d+1)(d+2)/2)², to build it
_CHUNK = 1024


@dataclasses.dataclass(frozen=True)
class Moments:
    """Where the second moment overflows, the covariance and the error are +inf and the mean is NaN."""

    mean: np.ndarray  # [d]
    covariance: np.ndarray  # [d, d]
    solution: np.ndarray  # [d]: θ*
    mean_square_error: float  # E‖θ_K − θ*‖₂²


class _Outcomes(NamedTuple):
    """Parallel vectors with an entry an outcome. A node is a state that some policy acts in."""

    node: np.ndarray
    next_node: np.ndarray  # one past the last node for a restart
    probability: np.ndarray  # given the node, the action's included
    pair: np.ndarray
    target: np.ndarray


def inner_loop_moments(
    problem: Problem | Model,
    *,
    gamma: float,
    stepsize: float,
    K: int,
    theta0: Any = None,
    radius: float | None = None,
    values: Any = None,
    start: Any = None,
    iid: bool = False,
) -> Moments:
    """The moments of θ after K steps of an inner loop from θ = 0, in O(log K) matrix products.

    Args:
        theta0, radius: the target is ⌈Φ theta0⌉.
        values: state values [s] to bootstrap from instead, as they are.
        start: the law [s] of the first state. The default is the problem's initial law.
        iid: draw each transition afresh from the stationary law, not along a path.

    >>> from qjax.problems import two_state
    >>> m = inner_loop_moments(two_state(), gamma=0.9, stepsize=1e-9, K=10**12, values=[24.6, 40])
    >>> f"{m.covariance[0, 0]:.3e}"
    '5.872e-08'
    """
    model = Model.of(problem)
    stepsize = checks.scalar("stepsize", stepsize, checks.positive)
    K, iid = int(checks.scalar("K", K, checks.inner_lengths)), bool(checks.scalar("iid", iid, checks.flags))
    if values is not None and (theta0 is not None or radius is not None):
        raise ValueError("values replaces the target ⌈Φ theta0⌉, so pass neither theta0 nor radius with it")
    if iid and start is not None:
        raise ValueError("start has no effect with iid=True, which draws every state from the stationary law")
    first = model.problem.initial if start is None else state_law("start", start, model)
    features = model.problem.features.to_host()
    used = abs(features[model.active.ravel()]).sum(0) > 0  # the other weights stay at 0
    _require_small(model, int(used.sum()), iid)

    step = FittedBackup.projected(model, gamma, radius)
    if values is None:
        values = step.q(start_weights(model, theta0)).max(1)
    values = checks.shaped("values", checks.finite("values", values), model.shape[:1])
    solution = step.fit @ step.backup(values)
    outcomes = _list_outcomes(model, step.gamma * values, iid)
    features = features[:, used]
    classes = [np.zeros(1, int)] if iid else [c[c < model.chain.n] for c in model.chain.closed_classes]
    first, restart = (np.ones(1) if iid else law[model.acting] for law in (first, model.problem.initial))

    with np.errstate(all="ignore"):
        centre = _noise_free_end(model, features, solution[used], stepsize, K)
        chain, update = _recursion(outcomes, restart, features, centre, stepsize)
        second = _second_moment(chain, update, classes, first, np.append(-centre, 1), K)
        shift = second[-1, :-1]
        mean, covariance = np.zeros(len(used)), np.zeros((len(used), len(used)))
        mean[used], covariance[np.ix_(used, used)] = centre + shift, second[:-1, :-1] - np.outer(shift, shift)
        error = float(np.sum((mean - solution) ** 2) + np.trace(covariance))
    if not np.isfinite(error):
        return Moments(np.full_like(mean, np.nan), np.full_like(covariance, np.inf), solution, np.inf)
    return Moments(mean, covariance, solution, max(error, 0.0))


def _require_small(model: Model, d: int, iid: bool) -> None:
    states, entries = 1 if iid else int(model.acting.sum()), (d + 1) * (d + 2) // 2
    if states * entries > MAX_UNKNOWNS:
        raise TooCostly(
            f"the exact moments of {d:,} features{'' if iid else f' on {states:,} states'} have "
            f"{states * entries:,} unknowns, over the limit of {MAX_UNKNOWNS:,}: (d+1)(d+2)/2 a state, "
            "or once with iid=True"
        )
    if (outcomes := np.count_nonzero(model.problem.probability[model.active])) * entries**2 > MAX_WORK:
        raise TooCostly(
            f"the exact moments sum {entries:,}² entries over {outcomes:,} outcomes, "
            f"which is over the limit of {MAX_WORK:,}"
        )
    checks.fits_in_memory("the covariance", 8 * model.problem.n_features**2, "drop the unused features")


def _list_outcomes(model: Model, bootstrap: np.ndarray, iid: bool) -> _Outcomes:
    problem = model.problem
    chance = pair_weights(model, model.stationary if iid else 1.0 * model.acting).reshape(model.shape)
    probability = chance[:, :, None] * problem.probability
    where = state, action, _ = probability.nonzero()
    ends, next_state = problem.terminated[where], problem.next_state[where]
    node = np.zeros(len(bootstrap), int) if iid else model.acting.cumsum() - 1
    return _Outcomes(
        node=node[state],
        next_node=np.where(ends, node.max() + 1, node[next_state]),
        probability=probability[where],
        pair=state * model.shape[1] + action,
        target=problem.reward[where] + np.where(ends, 0, bootstrap[next_state]),
    )


def _noise_free_end(model: Model, features: Any, solution: np.ndarray, stepsize: float, K: int) -> np.ndarray:
    """θ* − (I − αG)^K θ*, which tends to θ*. Rounding swamps a variance centred far from the mean."""
    gram = features.T @ (sp.diags_array(pair_weights(model, model.stationary)) @ features)
    return solution - _after(-stepsize * _dense(gram), solution, K)


def _recursion(
    outcomes: _Outcomes, restart: np.ndarray, features: Any, centre: np.ndarray, stepsize: float
) -> tuple[np.ndarray, np.ndarray]:
    """The chain [to, from], and what an update adds to the moments it carries [to, from, entry, entry]."""
    n, m = len(restart), len(centre) + 1
    i, j = np.triu_indices(m)
    twice = np.where(i == j, 1, 2)  # an entry off the diagonal stands for its mirror image too
    arrivals = np.vstack([np.eye(n), restart])
    chain, drift, update = np.zeros((n, n)), np.zeros((n, n, m, m)), np.zeros((n, n, len(i), len(i)))
    for node in range(n):
        own = np.flatnonzero(outcomes.node == node)
        for chunk in np.split(own, range(_CHUNK, len(own), _CHUNK)):
            phi = _dense(features[outcomes.pair[chunk]])
            f = stepsize * np.column_stack([phi, np.zeros(len(phi))])
            g = np.column_stack([phi, phi @ centre - outcomes.target[chunk]])
            chance = (arrivals[outcomes.next_node[chunk]].T * outcomes.probability[chunk])[:, None]
            chain[:, node] += chance.sum((1, 2))
            drift[:, node] -= chance * f.T @ g
            update[:, node] += chance * (f[:, i] * f[:, j]).T @ (twice * g[:, i] * g[:, j])
    # The terms of first order: X ↦ BX + XBᵀ, with B the drift.
    for a, b in (i, j), (j, i):
        for p, q in (i, j), (j, i):
            update += drift[:, :, a[:, None], p] * ((b[:, None] == q) * twice / 2)
    return chain, update


def _second_moment(
    chain: np.ndarray, update: np.ndarray, classes: list[np.ndarray], first: np.ndarray, x: np.ndarray, K: int
) -> np.ndarray:
    """E[xxᵀ] after K steps."""
    n, entries = update.shape[1:3]
    # One node of each closed class holds the class's total instead. The chain's share of its change is then
    # exactly 0, where a rounding error would be multiplied by K and would drown a small stepsize.
    totals = np.eye(n)
    for nodes in classes:
        totals[nodes[0], nodes] = 1
    parts, flow = 2 * np.eye(n) - totals, totals @ (chain - np.eye(n))
    for nodes in classes:
        flow[nodes[0], nodes] = 0
    change = np.einsum("at,tsij,sb->aibj", totals, update, parts, optimize=True).reshape(n * entries, -1)
    change = change + np.kron(flow @ parts, np.eye(entries))

    i, j = np.triu_indices(len(x))
    final = _after(change, np.kron(totals @ first, x[i] * x[j]), K).reshape(n, entries)
    second = np.zeros((len(x), len(x)))
    second[i, j] = second[j, i] = parts.sum(0) @ final
    return second


def _after(change: np.ndarray, x: np.ndarray, K: int) -> np.ndarray:
    """(I + change)^K x. Squaring the change alone keeps the digits that adding I would lose."""
    while max(1, len(x) // 16) < K:  # from there, single steps cost less than another square
        K, odd = divmod(K, 2)
        if odd:
            x = x + change @ x
        change = 2 * change + change @ change
    for _ in range(K):
        x = x + change @ x
    return x


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sp.issparse(matrix) else matrix
