"""The four bounds of Theorem 3.1."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from qjax import checks
from qjax.exact import Model
from qjax.exact.approximation import approximation_errors
from qjax.problems import Problem
from qjax.theory.conditions import conditions
from qjax.theory.setting import Setting


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Each bound is evaluated wherever its formula is defined, and is +inf elsewhere."""

    E1: Any
    E2: Any
    E3: Any
    E4: Any
    total: Any
    radius: Any
    in_theorem: Any
    vacuous: Any  # the total is above 2r, which truncation alone guarantees
    failed: tuple[str, ...]  # the conditions that fail for at least one of the settings


def bounds(
    problem: Problem | Model,
    *,
    gamma: Any,
    stepsize: Any,
    K: Any,
    T: Any,
    theta0: Any = None,
    radius: Any = None,
) -> Bounds:
    """The bounds on E‖Q̂_T − Q*‖, in the problem's own units. Array settings broadcast against each other.

    >>> from qjax.problems import two_state
    >>> b = bounds(two_state(), gamma=0.9, stepsize=6.25e-7, K=10**7, T=50)
    >>> f"{b.total:.1f}", bool(b.in_theorem), bool(b.vacuous)
    ('556.5', True, True)
    """
    T = checks.whole("T", T, 0, checks.MAX_T)
    s = Setting(problem, gamma, stepsize, K, radius)
    model, gamma = s.model, s.gamma
    gammas, radii = np.broadcast_arrays(gamma, s.radius)
    start = _start_errors(model, gammas.ravel(), radii.ravel(), theta0).reshape(gammas.shape)
    approximation = approximation_errors(model, gammas.ravel(), radii.ravel()).reshape(gammas.shape)

    eigenvalue, contraction = s.scaled_eigenvalue, s.scaled_eigenvalue * s.scaled_stepsize
    scale = model.reward_scale / (1 - gamma) ** 2
    with np.errstate(all="ignore"):
        E2 = scale * 2 * np.exp(np.log1p(-contraction) * (s.K - s.tau - 1) / 2) / np.sqrt(eigenvalue)
        E3 = scale * 24 * np.sqrt(s.scaled_stepsize * (s.tau + 1)) / eigenvalue
        E1, E2, E4 = gamma**T * start, np.where(np.isnan(E2), np.inf, E2)[()], approximation / (1 - gamma)
        total = E1 + E2 + E3 + E4
    holds = conditions(s)
    return Bounds(
        *(E1, E2, E3, E4, total),
        radius=s.radius[()],
        in_theorem=functools.reduce(np.logical_and, holds.values()),
        vacuous=np.isinf(total) | (total > 2 * s.radius),
        failed=tuple(reason for reason, where in holds.items() if not np.all(where)),
    )


def _start_errors(model: Model, gammas: np.ndarray, radii: np.ndarray, theta0: Any) -> np.ndarray:
    start = model.problem.features.to_host() @ model.problem.as_weights("theta0", theta0)
    start = start.reshape(model.shape)[model.active]
    optimal = (model.optimal(gamma)[model.active] for gamma in gammas)
    return np.array([np.abs(start.clip(-r, r) - q).max() for q, r in zip(optimal, radii, strict=True)])
