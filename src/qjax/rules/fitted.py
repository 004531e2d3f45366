"""Fitted Q-iteration."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp

from qjax import checks
from qjax.options import number
from qjax.problems.matrices import Identity
from qjax.pytrees import Array
from qjax.rules.frozen_target import truncate
from qjax.rules.protocol import Cell, Rule, Transition
from qjax.sampling.schemes import IID


class Batch(NamedTuple):
    """All that least squares needs of a batch: for each pair, its visits and the sum of its targets."""

    visits: Any
    targets: Any
    theta0: Array


class FittedQ(Rule):
    """Eq. (8) of Chen, Clarke and Maguluri: least squares on K transitions drawn independently from D.

    The targets are reward + γ max ⌈φ(s', ·)·θ̂⌉; `radius=math.inf` turns the clipping off. Where the batch
    leaves the weights open, the least-norm ones are taken. The stepsize is not used.
    """

    name = "fitted"
    inner_loop = True
    radius: Any = number(None, check=checks.radii)
    sampling: Any = dataclasses.field(default=IID(), kw_only=True)

    def init(self, theta0: Array, cell: Cell) -> Batch:
        empty = jnp.zeros(cell.problem.allowed.size)
        return Batch(empty, empty, theta0)

    def restart(self, state: Batch, values: Array, cell: Cell) -> tuple[Batch, Array]:
        return self.init(state.theta0, cell), cell.gamma * values

    def step(self, state: Batch, frozen: Array, x: Transition, cell: Cell) -> Batch:
        visit = Identity(len(state.visits)).row(x.pair)
        return Batch(visit, (x.reward + x.bootstrap(frozen)) * visit, None)

    def weights(self, state: Batch, cell: Cell) -> Array:
        features, visits = cell.problem.features, cell.common(state.visits)
        weights = state.targets / jnp.maximum(visits, 1)
        if not isinstance(features, Identity):
            root = jnp.sqrt(visits)
            design = root[:, None] * (features @ jnp.eye(features.columns))
            weights = jnp.linalg.pinv(design, 1e-6) @ (root * weights)
        return jnp.where(visits.any(), weights, state.theta0)

    def estimate(self, q: Array, cell: Cell) -> Array:
        return truncate(q, self.radius, cell)
