"""The constants of Theorem 3.1 of Chen, Clarke and Maguluri, for a problem in any units."""

from __future__ import annotations

from typing import Any

import numpy as np

from qjax import checks
from qjax.exact import Model
from qjax.problems import Problem


class Setting:
    """A problem with settings that broadcast against each other, scaled to the paper's ρ = c = 1."""

    def __init__(self, problem: Problem | Model, gamma: Any, stepsize: Any, K: Any, radius: Any) -> None:
        self.gamma = checks.discounts("gamma", gamma)
        self.stepsize = checks.positive("stepsize", stepsize)
        self.K = checks.inner_lengths("K", K)
        self.model = model = Model.of(problem)
        self.default_radius = model.reward_scale / (1 - self.gamma)
        self.radius = self.default_radius if radius is None else checks.radii("radius", radius)

        self.c_squared = model.feature_scale**2
        self.scaled_eigenvalue = float(model.projection.smallest) / self.c_squared  # λ'
        self.scaled_stepsize = self.stepsize * self.c_squared  # α'
        self.max_stepsize = self.scaled_eigenvalue * (1 - self.gamma) ** 2 / 130 / self.c_squared
        self.tau = np.vectorize(model.chain.mixing_time, otypes=[float])(self.scaled_stepsize)
