"""The equations that the algorithms' limits solve: projected, truncated, regularised and coupled."""

from __future__ import annotations

import dataclasses

import numpy as np
import scipy.sparse as sp

from qjax import checks
from qjax.exact import Model, project
from qjax.problems import Problem, features
from qjax.problems.matrices import Identity
from qjax.theory.backups import FittedBackup, least_squares, pair_weights
from qjax.theory.search import contracts, is_stable, search

_STARTS = 64


@dataclasses.dataclass(frozen=True)
class FixedPoint:
    weights: np.ndarray  # [d]
    q: np.ndarray  # [s, a]: Q̄ = ⌈Φθ⌉, and -inf for a forbidden action
    stable: bool  # whether the noise-free iteration returns to it after a small push
    approximation_error: float  # ‖⌈ΠH(Q̄)⌉ − H(Q̄)‖


@dataclasses.dataclass(frozen=True)
class CoupledPoint:
    u: np.ndarray  # [d]
    v: np.ndarray  # [d]: the output


def fixed_points(
    problem: Problem | Model,
    gamma: float,
    *,
    radius: float | None = None,
    starts: int = _STARTS,
    seed: int = 0,
) -> list[FixedPoint]:
    """The solutions of Q = ⌈ΠH(Q)⌉ (eq. 17) that a search finds, the least approximation error first.

    `radius=math.inf` gives eq. (5), which may have none. A search can miss a point: more `starts` miss fewer.

    >>> from qjax.problems import two_state
    >>> [(point.weights.round(4).tolist(), point.stable) for point in fixed_points(two_state(), 0.9)]
    [([12.2959], True)]
    >>> fixed_points(two_state(), 0.9, radius=np.inf)
    []
    """
    model = Model.of(problem)
    starts, seed = checks.count("starts", starts, 1, 10**6), checks.count("seed", seed, 0, checks.MAX_SEED)
    step = FittedBackup.projected(model, gamma, radius)
    checks.fits_in_memory("the search", 48 * starts * max(step.fit.shape), "lower starts")
    unique, points = contracts(step) or bool(model.projection.complete), []
    for weights in search(step, starts, seed):
        q = step.q(weights)
        residual = q[model.active] - model.backup(q.max(1), step.gamma)[model.active]
        points.append(FixedPoint(weights, q, unique or is_stable(step, weights), float(abs(residual).max())))
        if unique:
            break
    return sorted(points, key=lambda point: point.approximation_error)


def regularized_fixed_point(problem: Problem | Model, gamma: float, eta: float) -> np.ndarray:
    """The weights [d] that solve (G + ηI)θ = ΦᵀD H(Φθ), which is eq. (20) when tabular.

    A small η can leave several solutions or none. Of several, a stable one is preferred.

    >>> from qjax.problems import two_state
    >>> regularized_fixed_point(two_state(), 0.9, eta=1).round(9).tolist()
    [12.5]
    """
    model, gamma = Model.of(problem), checks.scalar("gamma", gamma, checks.discounts)
    eta = checks.scalar("eta", eta, checks.positive)
    step = FittedBackup(model, gamma, np.inf, least_squares(model, ridge=eta))
    unstable = []
    for weights in search(step, _STARTS, 0):
        if is_stable(step, weights):
            return weights
        unstable.append(weights)
    if not unstable:
        raise ValueError(f"eta is {eta:.12g}, and the search finds no solution there; a larger eta has one")
    return unstable[0]


def coupled_fixed_point(problem: Problem | Model, gamma: float) -> CoupledPoint:
    """The limit of coupled Q-learning: u = ΦᵀD H(Φu) and v = G⁺u (eqs. 22 and 23).

    It needs ‖φ‖₂ ≤ 1, which makes the first equation a contraction.
    """
    model, gamma = Model.of(problem), checks.scalar("gamma", gamma, checks.discounts)
    features.require_short(model.problem)
    fit = model.problem.features.to_host().T @ sp.diags_array(pair_weights(model, model.stationary))
    if not isinstance(model.problem.features, Identity):  # the search takes a sparse fit for a tabular one
        fit = fit.toarray() if sp.issparse(fit) else fit
    step = FittedBackup(model, gamma, np.inf, fit)
    for u in search(step, _STARTS, 0):
        return CoupledPoint(u, least_squares(model) @ step.backup(step.q(u).max(1)))
    raise ValueError(f"gamma is {gamma:.12g}, too close to 1 for the search to solve eq. (22)")


def coupled_bound(problem: Problem | Model, gamma: float) -> float:
    """Theorem E.1: ‖Φv − Q*‖ ≤ ‖Q* − ΠQ*‖/(1−γ) + γ(1−σ)/(σ(1−γ)²) at the coupled rule's limit.

    A problem outside its conditions, ‖φ‖₂ ≤ 1, G = σI and ρ = 1, is refused.
    """
    model, gamma = Model.of(problem), checks.scalar("gamma", gamma, checks.discounts)
    features.require_short(model.problem)
    if model.reward_scale > 1:
        raise ValueError(
            f"problem has ρ = {model.reward_scale:.12g}; Theorem E.1 needs ρ = 1, so divide the rewards by it"
        )
    sigma, largest = float(model.projection.smallest), model.projection.eigenvalues.max()
    if sigma == 0 or largest > sigma * (1 + features.ROUNDING):
        raise ValueError(
            f"problem has G with eigenvalues from {sigma:.6g} to {largest:.6g}; Theorem E.1 needs G = σI"
        )
    optimal = model.optimal(gamma)
    gap = np.abs(optimal - project(model, optimal))[model.active].max()
    return float(gap / (1 - gamma) + gamma * max(0, 1 - sigma) / (sigma * (1 - gamma) ** 2))
