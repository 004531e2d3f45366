"""The four bounds of Theorem 3.1, and the bound on one inner loop that they come from."""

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
    start, E4 = start_errors(s, theta0), approximation_bound(s)
    with np.errstate(all="ignore"):
        E1, E2, E3 = s.gamma**T * start, early_stop_bound(s), noise_bound(s)
        total = E1 + E2 + E3 + E4
    holds = conditions(s)
    return Bounds(
        *(E1, E2, E3, E4, total),
        radius=s.radius[()],
        in_theorem=functools.reduce(np.logical_and, holds.values()),
        vacuous=np.isinf(total) | (total > 2 * s.radius),
        failed=tuple(reason for reason, where in holds.items() if not np.all(where)),
    )


def inner_loop_bound(problem: Problem | Model, *, gamma: Any, stepsize: Any, K: Any) -> Any:
    """Eq. (16): a bound on E‖θ_K − θ*‖₂² after one inner loop from 0, for any target in the default radius.

    It is in the problem's own units, and +inf where it is not defined. `check` says whether it applies.
    """
    s = Setting(problem, gamma, stepsize, K, None)
    eigenvalue = s.scaled_eigenvalue
    # The paper's weights are c/ρ times the problem's.
    scale = s.model.reward_scale**2 / s.c_squared / (1 - s.gamma) ** 2
    with np.errstate(all="ignore"):
        decay = np.exp(s.log_contraction * (s.K - s.tau - 1))
        noise = s.scaled_stepsize * (s.tau + 1) / eigenvalue
        return _or_infinite(scale * (4 * decay + 520 * noise) / eigenvalue)


def start_errors(s: Setting, theta0: Any) -> np.ndarray:
    """‖Q̂₀ − Q*‖, which E1_bound shrinks by γ an outer loop."""
    model, (gammas, radii) = s.model, np.broadcast_arrays(s.gamma, s.radius)
    start = model.problem.features.to_host() @ model.problem.as_weights("theta0", theta0)
    start = start.reshape(model.shape)[model.active]
    optimal = (model.optimal(gamma)[model.active] for gamma in gammas.flat)
    errors = [np.abs(start.clip(-r, r) - q).max() for q, r in zip(optimal, radii.flat, strict=True)]
    return np.reshape(errors, gammas.shape)


def early_stop_bound(s: Setting) -> Any:
    """E2_bound."""
    return _or_infinite(_early_stop_scale(s) * np.exp(s.log_contraction * (s.K - s.tau - 1) / 2))


def early_stop_length(s: Setting, allowance: Any) -> Any:
    """The least K, not yet rounded up, that is inside the theorem with E2_bound at most `allowance`."""
    return s.tau + 1 + np.maximum(0, 2 * np.log(allowance / _early_stop_scale(s)) / s.log_contraction)


def noise_bound(s: Setting) -> Any:
    """E3_bound."""
    return _scale(s) * 24 * np.sqrt(s.scaled_stepsize * (s.tau + 1)) / s.scaled_eigenvalue


def approximation_bound(s: Setting) -> Any:
    """E4_bound."""
    gammas, radii = np.broadcast_arrays(s.gamma, s.radius)
    return approximation_errors(s.model, gammas.ravel(), radii.ravel()).reshape(gammas.shape) / (1 - s.gamma)


def _scale(s: Setting) -> Any:
    return s.model.reward_scale / (1 - s.gamma) ** 2


def _early_stop_scale(s: Setting) -> Any:
    return _scale(s) * 2 / np.sqrt(s.scaled_eigenvalue)


def _or_infinite(bound: Any) -> Any:
    return np.where(np.isnan(bound), np.inf, bound)[()]
