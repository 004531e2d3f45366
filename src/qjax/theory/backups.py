"""A Bellman backup followed by a linear fit: the map on weights that the noise-free theory studies."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from qjax import checks
from qjax.exact import Model
from qjax.exact.projection import Projection
from qjax.problems import transitions
from qjax.problems.matrices import Identity

DIVERGENCE = 1e6  # Φθ has diverged beyond this many times ρ/(1−γ), as in a run


@dataclasses.dataclass(frozen=True)
class FittedBackup:
    """θ ↦ fit · H(⌈Φθ⌉), which is affine wherever the greedy actions and the clipped states are fixed.

    Weights are [d], or [d, n] for n of them at once.
    """

    model: Model
    gamma: float
    radius: float
    fit: Any  # [d, pair], dense or sparse

    @classmethod
    def projected(cls, model: Model, gamma: Any, radius: Any, law: np.ndarray | None = None) -> FittedBackup:
        """The least-squares fit G⁺ΦᵀD, from a user's settings. `law` replaces μ in D."""
        gamma = checks.scalar("gamma", gamma, checks.discounts)
        if radius is None:
            radius = model.reward_scale / (1 - gamma)
        radius = checks.scalar("radius", radius, checks.radii)
        return cls(model, gamma, radius, least_squares(model, law=law))

    @cached_property
    def features(self) -> Any:
        return self.model.problem.features.to_host()

    @property
    def scale(self) -> float:
        """ρ/(1−γ), the size of a Q-function."""
        return self.model.reward_scale / (1 - self.gamma)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return self.fit @ self.backup(self.q(weights).max(1))

    def backup(self, values: np.ndarray) -> np.ndarray:
        """R + γPV as [pair] or [pair, n]. A forbidden pair has 0, which no fit reads."""
        return (self.model.reward.ravel() + self.gamma * (self.model.transition @ values).T).T

    def unclipped(self, weights: np.ndarray) -> np.ndarray:
        """Φθ as [s, a] or [s, a, n], and -inf for a forbidden action."""
        table = np.where(self.model.allowed.ravel(), (self.features @ weights).T, -np.inf).T
        return table.reshape(*self.model.shape, *weights.shape[1:])

    def q(self, weights: np.ndarray) -> np.ndarray:
        """⌈Φθ⌉, likewise."""
        table = self.unclipped(weights)
        return np.where(table == -np.inf, table, table.clip(-self.radius, self.radius))

    def size(self, weights: np.ndarray) -> Any:
        """‖Φθ‖."""
        return np.abs((self.features @ weights)[self.model.active.ravel()]).max(0)

    def rounding_scale(self, weights: np.ndarray) -> float:
        """The size of the terms that Φθ sums. Its rounding follows that, however much they cancel."""
        return (self._magnitudes @ np.abs(weights)).max()

    @cached_property
    def _magnitudes(self) -> Any:
        return abs(self.features[self.model.active.ravel()])


def least_squares(model: Model, ridge: float = 0.0, law: np.ndarray | None = None) -> Any:
    """(G + ridge·I)⁺ΦᵀD as [d, pair], with the projection's own decision on G's rank."""
    features = model.problem.features
    if law is None:
        projection = model.projection
    else:
        projection = Projection.build(features, pair_weights(model, law), model.active.ravel())
    eigenvalues = projection.eigenvalues
    inverse = np.divide(1, eigenvalues + ridge, out=np.zeros_like(eigenvalues), where=eigenvalues > 0)
    if isinstance(features, Identity):
        return sp.diags_array(eigenvalues * inverse, format="csr")
    dual = projection.on_host()[1]
    return (features.to_host().T @ dual.T * inverse) @ dual


def pair_weights(model: Model, law: np.ndarray) -> np.ndarray:
    """The diagonal of D, for a law over states."""
    return (law[:, None] * model.problem.behavior).ravel()


def state_law(name: str, value: Any, model: Model) -> np.ndarray:
    law = checks.shaped(name, transitions.probabilities(name, value), model.shape[:1])
    checks.require(name, law, model.acting | (law == 0), "0, because no policy acts in that state")
    transitions.require_sums_to_one(name, law.sum())
    return law / law.sum()


def start_weights(model: Model, theta0: Any) -> np.ndarray:
    return checks.numbers("theta0", model.problem.as_weights("theta0", theta0))
