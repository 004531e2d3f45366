"""The scan back end: any rule's own step, once a transition. It defines the results and the gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import lanes_last, native, sums
from qjax.engine.job import Block, Job
from qjax.engine.twofloat import Total
from qjax.indexing import take
from qjax.problems.matrices import Dense, SparseVector
from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Overwrite, Rule, Transition


def along_lanes(job: Job, state: Any) -> bool:
    """Matrices in the state go to operations that take one lane at a time."""
    return isinstance(job.problem.features, Dense) and all(x.ndim <= 2 for x in jax.tree.leaves(state))


def run_block(job: Job, state: Total, frozen: Any, block: Block) -> Total:
    """The state after a block."""

    def increments(state: Any, k: Array) -> list[Any]:
        own, lanes = take(block.path, k).as_path(job.problem), job.lanes
        x = Transition(job.problem, *[*own, own.coins, block.n + k])
        if native.shuns(job, job.problem.features):
            x = dataclasses.replace(x, fetched=native.call(x.fetch, job.native_limit))
        if block.rates is not None:
            lanes = dataclasses.replace(lanes, stepsize=lanes.stepsize * take(block.rates, k))
        return step(dataclasses.replace(job, lanes=lanes), state, frozen, lambda cell: x)

    return sums.accumulate(job, state, increments, block.count)


def step(
    job: Job, state: Any, frozen: Any, seen: Callable[..., Any], *by_lane: Array, barrier: Any = None
) -> list[Any]:
    """An increment for each leaf of the state, in every lane. The rule sees `seen(cell, *by_lane)`."""
    structure: Any = jax.tree.structure(state)

    def one_lane(rule: Rule, cell: Cell, state: Any, frozen: Any, *args: Array) -> list[Any]:
        return structure.flatten_up_to(rule.step(state, frozen, seen(cell, *args), cell))

    results = lanes_last.vmap(job.in_lane(one_lane), job.lanes, state, frozen, *by_lane, barrier=barrier)
    return [_with_lanes(job, result) for result in results]


def _with_lanes(job: Job, increment: Any) -> Any:
    """An increment's Values as arrays with the lanes last. A sparse one's indices stay common to them."""
    if isinstance(increment, SparseVector):
        if increment.index.mapped:
            raise TypeError(
                f"the rule {job.rule.name} breaks the protocol: step returned a sparse increment whose "
                "indices depend on the weights; use x.next_phi, or make it dense with qjax.rules.as_array"
            )
        return SparseVector(increment.index.array, _with_lanes(job, increment.value), increment.size)
    if isinstance(increment, Overwrite):
        return Overwrite(_with_lanes(job, increment.value))
    if increment is None or increment.mapped:
        return increment and increment.array
    return increment.spread((*jnp.shape(increment.array), job.n_lanes))
