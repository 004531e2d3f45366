"""The host quantities that measuring a run needs, as a pytree."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any, ClassVar

import numpy as np

from qjax import checks
from qjax.exact.linear import TooCostly
from qjax.exact.model import Model
from qjax.exact.projection import Projection
from qjax.exact.shortcuts import Shortcuts
from qjax.problems.matrices import Dense, Matrix, Sparse
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree


@pytree
class Reference:
    BY_GAMMA: ClassVar = "gamma", "optimal", "advantage"

    gamma: Array  # [gamma]
    optimal: Array  # [pair, gamma]: Q*, and 0 for a forbidden action
    advantage: Array  # [pair, gamma]: Q* − V*, taken in float64
    reward: Array  # [pair]
    law: Array  # [pair]: the diagonal of D
    transition: Matrix  # [pair, s'], without the outcomes that end an episode
    signature: dict[str, Array]
    projection: Projection | None  # None where it is too costly: E1–E4 are then not measured
    shortcuts: Shortcuts | None  # likewise

    def select(self, columns: Array) -> Reference:
        """The reference for these of its discounts."""
        chosen = {name: getattr(self, name)[..., columns] for name in self.BY_GAMMA}
        return dataclasses.replace(self, **chosen)


def signature(problem: Problem) -> dict[str, Array]:
    """A few numbers a pair that tell one problem from another. The problem may be traced."""
    probe = np.cos(np.arange(problem.n_features))
    features = problem.features if checks.is_traced(problem.features) else problem.features.to_host()
    successor = (problem.next_state * 37 % 101 + 50) * ~problem.terminated
    return {
        "rewards": (problem.probability * problem.reward).sum(-1),
        "transitions": (problem.probability * successor).sum(-1),
        "behavior": problem.behavior,
        "starts": problem.initial,
        "features": features @ probe,
    }


def reference(problem: Problem | Model, gamma: Any) -> Reference:
    """What `solve_grid` needs to measure errors and terms, for one discount or a sequence of them."""
    model, gammas = Model.of(problem), checks.axis("gamma", gamma, checks.discounts)
    optimal = np.stack([model.optimal(gamma) for gamma in gammas], -1)

    def by_pair(table: np.ndarray) -> np.ndarray:
        return np.where(model.allowed[:, :, None], table, 0).reshape(-1, len(gammas))

    projection = None
    with contextlib.suppress(TooCostly):
        projection = model.projection
    P, width = model.transition, model.problem.probability.shape[-1]
    transition = Dense(P.toarray()) if 8 * width >= P.shape[1] else Sparse.from_scipy(P, width)
    return Reference(
        gamma=gammas,
        optimal=by_pair(optimal),
        advantage=by_pair(optimal - optimal.max(1, keepdims=True)),
        reward=model.reward.ravel(),
        law=model.law,
        transition=transition,
        signature=signature(model.problem),
        projection=projection,
        shortcuts=Shortcuts.build(model, transition) if projection else None,
    )
