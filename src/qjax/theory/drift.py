"""The negative-drift condition (19), which earlier analyses of semi-gradient Q-learning assume.

It holds when 2γ²κ < 1, where κ is the largest E_μ[(max_a φ·θ)²] over the θ with E_D[(φ·θ)²] = 1.
In the projection's basis those θ are the unit vectors.
"""

from __future__ import annotations

import dataclasses
import heapq

import numpy as np

from qjax.exact import Model
from qjax.problems import Problem

_WORK = 2 * 10**9  # multiplications that each end of the bracket may spend
_MAX_EIGENPROBLEMS = 4096
_STARTS, _MAX_STEPS = 32, 200


@dataclasses.dataclass(frozen=True)
class Drift:
    low: float  # the condition holds for every γ under this
    high: float  # and fails for every γ from this on


def negative_drift(problem: Problem | Model) -> Drift:
    """A bracket on the supremum of the γ with 2γ² E_μ[(max_a φ·θ)²] < E_D[(φ·θ)²] for all θ ≠ 0.

    The work is capped, so a problem with many policies gets a wider bracket, never a wrong one.

    >>> from qjax.problems import baird
    >>> negative_drift(baird())
    Drift(low=0.5, high=0.5)
    """
    model = Model.of(problem)
    if model.projection.smallest == 0:  # some θ ≠ 0 makes the right side 0
        return Drift(0.0, 0.0)
    visited = model.stationary > 0
    allowed = model.allowed[visited]
    # No action is rarer than this, so κ is at most its inverse. A complete basis attains that (Lemma E.1).
    floor = float(np.sqrt(model.problem.behavior[visited][allowed].min() / 2))
    if model.projection.complete:
        return Drift(floor, floor)

    basis = model.projection.basis.to_host().reshape(*model.shape, -1)[visited]
    rows = basis * np.sqrt(model.stationary[visited])[:, None, None] * allowed[:, :, None]
    at_most, direction = _over_policies(rows, allowed)
    high = float((2 * _over_directions(rows, allowed, direction)) ** -0.5)
    return Drift(min(high, max(floor, float((2 * at_most) ** -0.5))), high)


def _over_policies(rows: np.ndarray, allowed: np.ndarray) -> tuple[float, np.ndarray]:
    """An upper bound on κ, the largest top eigenvalue of any policy, and the direction that has it.

    A state whose action is still open counts all its actions, which can only raise the eigenvalue.
    So the highest open branch bounds every policy, whenever the branching stops.
    """
    S, A, d = rows.shape
    heaviest = (rows**2).sum(2).max(1)
    order = np.argsort(-heaviest)
    rows, allowed = rows[order], allowed[order]

    def gram(chosen: tuple[int, ...]) -> np.ndarray:
        n = len(chosen)
        kept = np.vstack([rows[np.arange(n), np.array(chosen, int)], rows[n:].reshape(-1, d)])
        return kept.T @ kept

    branches: list[tuple[float, tuple[int, ...]]] = [(-np.linalg.eigvalsh(gram(()))[-1], ())]
    for _ in range(min(_MAX_EIGENPROBLEMS, _WORK // (S * A * (d + 8) ** 2)) // A):
        if len(branches[0][1]) == S:
            break
        chosen = heapq.heappop(branches)[1]
        for action in np.flatnonzero(allowed[len(chosen)]).tolist():
            heapq.heappush(branches, (-np.linalg.eigvalsh(gram((*chosen, action)))[-1], (*chosen, action)))
    eigenvalue, chosen = branches[0]
    # No eigenvalue passes the trace, which is the closer bound with very few features.
    return min(-eigenvalue, heaviest.sum()), np.linalg.eigh(gram(chosen))[1][:, -1]


def _over_directions(rows: np.ndarray, allowed: np.ndarray, hint: np.ndarray) -> float:
    """A lower bound on κ: the best value met by power iteration on the greedy policy's rows."""
    S, A, d = rows.shape
    flat = rows.reshape(S * A, d)
    starts = np.vstack([hint, np.random.default_rng(0).normal(size=(_STARTS - 1, d))])
    directions, best = np.vstack([starts, -starts]).T, 0.0
    for _ in range(np.clip(_WORK // (4 * _STARTS * S * A * (d + 8)), 2, _MAX_STEPS)):
        directions = directions / np.maximum(np.linalg.norm(directions, axis=0), 1e-100)
        table = np.where(allowed[:, :, None], (flat @ directions).reshape(S, A, -1), -np.inf)
        values, greedy = table.max(1), table.argmax(1)[:, None] == np.arange(A)[:, None]
        best = max(best, (values**2).sum(0).max())
        directions = flat.T @ (greedy * values[:, None]).reshape(S * A, -1)
    return best
