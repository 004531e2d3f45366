"""Exact answers about a problem, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np

from qjax import checks
from qjax.exact import linear
from qjax.exact.approximation import approximation_errors
from qjax.exact.model import Model
from qjax.problems import transitions
from qjax.problems.problem import Problem


def optimal_q(problem: Problem | Model, gamma: float) -> np.ndarray:
    """Q*[s, a]. It is -inf for a forbidden action and 0 in a terminal state.

    >>> from qjax.problems import two_state
    >>> optimal_q(two_state(), 0.9).round(6).tolist()
    [[35.2, 38.0], [36.2, 40.0]]
    """
    return Model.of(problem).optimal(checks.scalar("gamma", gamma, checks.discounts)).copy()


def policy_value(problem: Problem | Model, policy: Any, gamma: float) -> np.ndarray:
    """V[s] of a policy, given as an action a state [s] or as probabilities [s, a]."""
    model, gamma = Model.of(problem), checks.scalar("gamma", gamma, checks.discounts)
    S, A = model.shape
    if checks.shaped("policy", checks.numbers("policy", policy), (S,), (S, A)).ndim == 1:
        policy = checks.whole("policy", policy, 0, A - 1)[:, None] == np.arange(A)
    policy = transitions.policy("policy", policy, model.allowed, np.ones(S, bool))
    return linear.discounted_sum(model.moves(policy), np.sum(policy * model.reward, 1), gamma)


def stationary(problem: Problem | Model) -> np.ndarray:
    """μ[s]: the long-run share of time that the behaviour policy spends in each state, with restarts."""
    return Model.of(problem).stationary.copy()


def smallest_eigenvalue(problem: Problem | Model) -> float:
    """λ, the smallest eigenvalue of G = ΦᵀDΦ. It is exactly 0 for dependent features."""
    return float(Model.of(problem).projection.smallest)


def mixing_time(problem: Problem | Model, delta: float) -> float:
    """The least k with max_s TV(P^k(s, ·), μ) ≤ δ under the behaviour policy, or inf if there is none."""
    return Model.of(problem).chain.mixing_time(checks.scalar("delta", delta, checks.positive))


def project(problem: Problem | Model, q: Any) -> np.ndarray:
    """Πq = ΦG⁺ΦᵀDq, as [s, a]. Only the active pairs of `q` are read."""
    model = Model.of(problem)
    q = checks.finite("q", np.where(model.active, checks.shaped("q", checks.numbers("q", q), model.shape), 0))
    basis, dual = model.projection.on_host()
    return (basis @ (dual @ q.ravel())).reshape(model.shape)


def approximation_error(problem: Problem | Model, gamma: float, radius: float | None = None) -> float:
    """E_approx = sup ‖⌈ΠH(Q)⌉ − H(Q)‖ over all ‖Q‖ ≤ r. The default radius is ρ/(1−γ)."""
    model, gamma = Model.of(problem), checks.scalar("gamma", gamma, checks.discounts)
    r = model.reward_scale / (1 - gamma) if radius is None else checks.scalar("radius", radius, checks.radii)
    return float(approximation_errors(model, np.array([gamma]), np.array([r]))[0])
