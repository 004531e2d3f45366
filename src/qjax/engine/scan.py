"""The scan back end: any rule's own step, once a transition. It defines the results and the gradients."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import twofloat
from qjax.engine.job import Job
from qjax.problems.matrices import SparseVector, put, take
from qjax.pytrees import Array
from qjax.rules.protocol import Transition
from qjax.sampling.sources import Path


def run_block(job: Job, state: Any, frozen: Any, block: Path, count: Array) -> Any:
    """The state after the first `count` transitions of `block`."""
    totals = jax.tree.leaves(state)
    structure: Any = jax.tree.structure(state)

    def increments(values: list[Array], k: Array) -> list[Any]:
        x = Transition(job.problem, *(take(column, k) for column in block))
        state = jax.tree.unflatten(structure, values)
        steps = job.per_lane(
            lambda rule, cell, state, frozen: rule.step(state, frozen, x, cell), state, frozen
        )
        return structure.flatten_up_to(steps)

    shapes = jax.eval_shape(increments, [twofloat.value(total) for total in totals], 0)
    sums: list[Any] = [
        _SparseSum(total, shape) if isinstance(shape, SparseVector) else _DenseSum(total)
        for total, shape in zip(totals, shapes, strict=True)
    ]

    def step(k: Array, carries: list[Any]) -> list[Any]:
        values, current = zip(*(s.read(carry) for s, carry in zip(sums, carries, strict=True)), strict=True)
        return [s.add(*pair) for s, *pair in zip(sums, current, increments(list(values), k), strict=True)]

    carries = jax.lax.fori_loop(0, count, step, [s.start for s in sums])
    return jax.tree.unflatten(structure, [s.finish(carry) for s, carry in zip(sums, carries, strict=True)])


class _DenseSum:
    """Sums a block's increments from zero, and adds them to the total at its end."""

    def __init__(self, total: Array) -> None:
        self.total, self.base = total, twofloat.value(total)
        self.start = jnp.zeros_like(self.base)

    def read(self, offset: Array) -> tuple[Array, Array]:
        return self.base + offset, offset

    def add(self, offset: Array, increment: Array) -> Array:
        return offset + increment

    def finish(self, offset: Array) -> Array:
        return twofloat.add(self.total, offset)


class _SparseSum:
    """Adds each increment to the rows it touches, so that a step's cost does not depend on d.

    The addition waits for the next step. If one step both read and wrote the total, XLA would copy it.
    """

    def __init__(self, total: Array, like: SparseVector) -> None:
        self.start = (
            total,
            jnp.zeros(like.index.shape[:-1], jnp.int32),
            jnp.zeros(like.value.shape, total.dtype),
        )

    def read(self, carry: Any) -> tuple[Array, Array]:
        total = self.finish(carry)
        return twofloat.value(total), total

    def add(self, total: Array, increment: SparseVector) -> Any:
        return total, increment.index[:, 0], increment.value

    def finish(self, carry: Any) -> Array:
        total, index, value = carry

        def add_row(i: Array, total: Array) -> Array:
            return put(total, take(index, i), twofloat.add(take(total, take(index, i)), take(value, i)))

        return add_row(0, total) if len(index) == 1 else jax.lax.fori_loop(0, len(index), add_row, total)
