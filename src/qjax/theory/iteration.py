"""The noise-free iteration: Algorithm 1 with inner loops that are solved exactly."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal

import numpy as np

from qjax import checks
from qjax.exact import Model
from qjax.problems import Problem
from qjax.theory.backups import DIVERGENCE, FittedBackup, start_weights, state_law

Outcome = Literal["converged", "cycling", "diverging", "undecided"]

_SAME = 1e-13  # iterates this close, relative to their size, count as equal
_APART = 1e-6  # a cycle's steps are longer than this, so that a slow spiral inwards is not taken for one


@dataclasses.dataclass(frozen=True)
class NoiseFree:
    weights: np.ndarray  # [d]: the last iterate
    history: np.ndarray  # [t, d], from theta0 to the step that settled the outcome
    q: np.ndarray  # [s, a]: ⌈Φθ⌉ of the last iterate, and -inf for a forbidden action
    outcome: Outcome


def noise_free(
    problem: Problem | Model,
    gamma: float,
    *,
    theta0: Any = None,
    radius: float | None = None,
    T: int = 10_000,
    distribution: Any = None,
) -> NoiseFree:
    """Iterate θ ← G⁺ΦᵀD H(⌈Φθ⌉) until its outcome is plain, or for T steps (eqs. 6, 10 and 17).

    Args:
        radius: None is ρ/(1−γ), and `math.inf` is no truncation.
        distribution: a law over states that replaces μ in D.

    >>> from qjax.problems import two_state
    >>> noise_free(two_state(), 0.9, radius=np.inf).outcome
    'diverging'
    >>> run = noise_free(two_state(), 0.9)
    >>> run.outcome, run.weights.round(7).tolist()
    ('converged', [12.2959184])
    """
    model, T = Model.of(problem), checks.count("T", T, 0, checks.MAX_T)
    law = None if distribution is None else state_law("distribution", distribution, model)
    step = FittedBackup.projected(model, gamma, radius, law)
    history = [start_weights(model, theta0)]
    outcome = _iterate(step, history, T)
    return NoiseFree(history[-1], np.stack(history), step.q(history[-1]), outcome)


def _iterate(step: FittedBackup, history: list[np.ndarray], T: int) -> Outcome:
    """Extend `history` by at most T steps."""
    weights = landmark = history[0]
    start = step.size(weights)
    # Truncation bounds the iterates, however large the radius.
    limit = DIVERGENCE * max(step.scale, start) if np.isinf(step.radius) else np.inf
    # With no reward the limit may be 0, which no relative test reaches.
    floor = step.size(step(0 * weights)) or min(start, 1)
    for t in range(1, T + 1):
        previous, weights = weights, step(weights)
        history.append(weights)
        if not step.size(weights) <= limit:
            return "diverging"
        moved, scale = step.size(weights - previous), max(step.rounding_scale(weights), floor)
        if moved <= _SAME * scale:
            return "converged"
        if moved > _APART * scale and step.size(weights - landmark) <= _SAME * scale:
            return "cycling"
        if t.bit_count() == 1:  # Brent's method: doubling the wait for a return finds any period
            landmark = weights
            checks.fits_in_memory("the history", 3 * t * weights.nbytes, "lower T")
    return "undecided"
