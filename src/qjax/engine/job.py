"""A job: one problem and rule at several settings, which run side by side as lanes of a last axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.exact import Reference
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree, static
from qjax.rules.protocol import Cell, Rule

# Steps sampled at once. Their increments are summed from zero, which is accurate for this many.
BLOCK = 4096


@pytree
class Length:
    """K = blocks · BLOCK + rest, so that no 32-bit count wraps."""

    blocks: Array
    rest: Array

    @classmethod
    def of(cls, K: Array) -> Length:
        return cls((K // BLOCK).astype("int32"), (K % BLOCK).astype("int32"))

    def as_float(self) -> Array:
        return jnp.asarray(self.blocks, float) * BLOCK + self.rest


@pytree
class Lanes:
    """What differs between lanes. Every leaf, the rule's fields included, has shape [lane]."""

    rule: Rule
    gamma: Array
    stepsize: Array
    scale: Array


@pytree
class Job:
    problem: Problem
    lanes: Lanes
    theta0: Array
    reference: Reference | None  # with a γ a lane. With None, nothing is measured.
    backend: str = static()
    native: bool = static()  # whether inner loops may ask XLA for one native function

    @property
    def n_lanes(self) -> int:
        return len(self.lanes.gamma)

    def per_lane(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(rule, cell, *args)` in each lane. Arguments and results have the lanes last."""

        def one(lane: Lanes, *args: Any) -> Any:
            return function(lane.rule, Cell(self.problem, lane.gamma, lane.stepsize, lane.scale), *args)

        return jax.vmap(one, in_axes=-1, out_axes=-1)(self.lanes, *args)
