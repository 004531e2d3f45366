"""A job: one problem and rule at several settings, which run side by side as lanes of a last axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.exact import Reference
from qjax.indexing import over_actions
from qjax.problems.problem import Problem
from qjax.pytrees import Array, pytree, static
from qjax.rules.protocol import LANES, Cell, Rule
from qjax.sampling.cursor import Tables
from qjax.sampling.schemes import EveryPair, FollowTarget

# Steps sampled at once. Their increments are summed from zero, which is accurate for this many.
BLOCK = 4096
SHORT_BLOCK = 16


@pytree
class Length:
    """K = blocks · block + rest, so that no 32-bit count wraps."""

    blocks: Array
    rest: Array
    block: int = static()

    @classmethod
    def of(cls, K: Array, block: int) -> Length:
        return cls((K // block).astype("int32"), (K % block).astype("int32"), block)

    @property
    def stop(self) -> Array:
        """The number of blocks, a partial one included."""
        return self.blocks + (self.rest > 0)

    def as_float(self) -> Array:
        return jnp.asarray(self.blocks, float) * self.block + self.rest


class Block(NamedTuple):
    """Steps for a back end to run: the first `count` of `path`."""

    path: Any  # a Stretch, or synchronous Draws
    count: Array
    n: Array  # the steps before the block, as a float
    rates: Array | None  # [step, lane or 1]: the schedule's factors


@pytree
class Lanes:
    """What differs between lanes. Every leaf has the lanes last."""

    gamma: Array
    stepsize: Array
    scale: Array
    column: Array  # of the reference, for this lane's γ
    fields: dict[int, Array]  # the swept leaves of the rule, by position
    fixed_point: Array = None  # [pair, lane], for the metric that needs it


@pytree
class Job:
    problem: Problem
    tables: Tables
    rule: Rule
    lanes: Lanes
    theta0: Any
    reference: Reference | None  # with None, nothing is measured
    metrics: tuple[tuple[str, Callable[..., Array]], ...] = static()
    backend: str = static()
    on_cpu: bool = static()
    native_limit: float = static(0)  # the longest reduction in a native function; 0 asks for no such function
    seeds: int = static(1)  # side by side: each setting has this many lanes in a row
    walk_together: bool = static(False)  # whether seeds that are side by side sample their paths at once
    block: int = static(BLOCK)  # the steps in a block, which depend on the back end
    alike: int = static(1)  # for the parallel back end: this many lanes in a row have one stepsize
    differentiated: bool = static(False)
    gram: Array = None  # ΦΦᵀ, for the regression back end

    @property
    def n_lanes(self) -> int:
        return len(self.lanes.gamma)

    @property
    def n_settings(self) -> int:
        """The lanes of one seed."""
        return self.n_lanes // self.seeds

    @property
    def n_weights(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.theta0))

    @property
    def synchronous(self) -> bool:
        return isinstance(self.rule.sampling, EveryPair)

    @property
    def shares_paths(self) -> bool:
        """If not, the lanes must run one at a time."""
        return not isinstance(self.rule.sampling, FollowTarget)

    @property
    def swept_schedule(self) -> bool:
        marked = self.rule_with(dict.fromkeys(self.lanes.fields, ...)).schedule
        return any(leaf is ... for leaf in jax.tree.leaves(marked))

    def for_derivatives(self) -> Job:
        return dataclasses.replace(self, backend="scan", block=BLOCK, alike=1, differentiated=True)

    def for_loops_up_to(self, K: int) -> Job:
        """The job in short blocks, if K fits one: a CPU takes longer to set up a block than to run it."""
        short = K <= SHORT_BLOCK and self.on_cpu and self.backend in ("scan", "regression")
        return dataclasses.replace(self, block=SHORT_BLOCK) if short else self

    def select(self, chosen: Array, seeds: int = 1) -> Job:
        """The job of some lanes, its reference laid out with a γ a lane. Measuring needs that layout."""
        lanes = jax.tree.map(lambda leaf: leaf[..., chosen.repeat(seeds)], self.lanes)
        return dataclasses.replace(
            self,
            lanes=dataclasses.replace(lanes, column=np.arange(len(lanes.column), dtype=np.int32)),
            reference=self.reference and self.reference.select(lanes.column),
            seeds=seeds,
        )

    def rule_with(self, fields: dict[int, Any]) -> Rule:
        leaves, structure = jax.tree.flatten(self.rule)
        return jax.tree.unflatten(structure, [fields.get(i, leaf) for i, leaf in enumerate(leaves)])

    def per_lane(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(rule, cell, *args)` in each lane. Arguments and results have the lanes last."""
        one_seed = jax.vmap(self.in_lane(function), -1, -1, axis_name=LANES)
        if self.seeds == 1:
            return one_seed(self.lanes, *args)
        # `Cell.common` pools the named axis, which must hold one path.
        split = jax.tree.map(
            lambda x: x.reshape(*x.shape[:-1], self.n_settings, self.seeds), (self.lanes, *args)
        )
        return jax.tree.map(
            lambda x: x.reshape(*x.shape[:-2], self.n_lanes), jax.vmap(one_seed, -1, -1)(*split)
        )

    def in_lane(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(rule, cell, *args)` as a function of one lane's settings and `args`."""

        def one(lane: Lanes, *args: Any) -> Any:
            return function(
                self.rule_with(lane.fields), Cell(self.problem, lane.gamma, lane.stepsize, lane.scale), *args
            )

        return one

    def first_state(self) -> Any:
        return self.per_lane(lambda rule, cell: rule.init(self.theta0, cell))

    def rates(self, first: Array, size: int) -> Array | None:
        """The schedule's factors from step `first`, as [step, lane], or [step, 1] if lanes share them."""
        if self.rule.schedule is None:
            return None
        steps = first + jnp.arange(size, dtype=float)

        def factors(rule: Rule, cell: Cell | None = None) -> Array:
            return jnp.asarray(jax.vmap(rule.schedule)(steps), float)

        return self.per_lane(factors) if self.swept_schedule else factors(self.rule)[:, None]

    # These three take a table [pair, lane].

    def estimate(self, table: Array) -> Array:
        return jax.vmap(lambda entry: self.per_lane(lambda rule, cell, q: rule.estimate(q, cell), entry))(
            table
        )

    def state_values(self, table: Array) -> Array:
        return over_actions(table.reshape(*self.problem.allowed.shape, -1), self.problem.allowed)

    def norm(self, table: Array) -> Array:
        """The largest absolute value over active pairs, with NaN as +inf."""

        def larger(a: Array, b: Array) -> Array:  # one instruction, where `maximum` takes four to keep a NaN
            return jnp.where(a > b, a, b)

        active = self.problem.active
        # One comparison turns an inactive pair into 0 and a NaN into +inf, so `larger` meets none.
        size, ceiling = jnp.abs(table).reshape(*active.shape, -1), jnp.where(active, jnp.inf, 0)[:, :, None]
        size = over_actions(jnp.where(size < ceiling, size, ceiling), larger=larger)
        return jax.lax.reduce(size, 0.0, larger, (0,))
