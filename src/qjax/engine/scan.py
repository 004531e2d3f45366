"""The scan back end: any rule's own step, once a transition. It defines the results and the gradients."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import twofloat
from qjax.engine.job import Block, Job
from qjax.problems.matrices import SparseVector, put, take
from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Overwrite, Rule, Transition


def run_block(job: Job, state: Any, frozen: Any, block: Block) -> Any:
    """The state after a block."""
    totals = jax.tree.leaves(state)
    structure: Any = jax.tree.structure(state)

    def increments(values: list[Array], k: Array, out_axes: Any = -1) -> list[Any]:
        entries = [take(column, k) for column in (*block.path, block.path.coins)]
        x = Transition(job.problem, *[*entries, block.n + k])

        def step(rule: Rule, cell: Cell, state: Any, frozen: Any) -> list[Any]:
            return structure.flatten_up_to(rule.step(state, frozen, x, cell))

        rate = None if block.rates is None else take(block.rates, k)
        return job.per_lane(step, structure.unflatten(values), frozen, rate=rate, out_axes=out_axes)

    shapes = jax.eval_shape(increments, [twofloat.value(total) for total in totals], 0)
    sums = [
        _SUMS.get(type(shape), _DenseSum)(total, shape) for total, shape in zip(totals, shapes, strict=True)
    ]
    # The lanes share a path, so they share a sparse increment's indices. vmap refuses any that differ.
    axes = [
        dataclasses.replace(x, index=None, value=-1) if isinstance(x, SparseVector) else -1 for x in shapes
    ]

    def step(k: Array, carries: list[Any]) -> list[Any]:
        values, current = zip(*(s.read(carry) for s, carry in zip(sums, carries, strict=True)), strict=True)
        return [
            s.add(*pair) for s, *pair in zip(sums, current, increments(list(values), k, axes), strict=True)
        ]

    carries = jax.lax.fori_loop(0, block.count, step, [s.start() for s in sums])
    return structure.unflatten([s.finish(carry) for s, carry in zip(sums, carries, strict=True)])


@dataclasses.dataclass
class _Sum:
    """How one leaf of the state takes its increments, which look `like` this. The base takes none."""

    total: Array
    like: Any

    def start(self) -> Any:
        return None

    def read(self, carry: Any) -> tuple[Array, Any]:
        """The leaf's value, and what `add` goes on from."""
        return twofloat.value(self.total), carry

    def add(self, carry: Any, increment: Any) -> Any:
        return carry

    def finish(self, carry: Any) -> Array:
        return self.total


class _DenseSum(_Sum):
    """Sums a block's increments from zero, and adds them to the total at its end."""

    def start(self) -> Array:
        return jnp.zeros_like(twofloat.value(self.total))

    def read(self, carry: Array) -> tuple[Array, Array]:
        return twofloat.value(self.total) + carry, carry

    def add(self, carry: Array, increment: Array) -> Array:
        return carry + increment.astype(carry.dtype)

    def finish(self, carry: Array) -> Array:
        return twofloat.add(self.total, carry)


class _SparseSum(_Sum):
    """Adds each increment to the rows it touches, so that a step's cost does not depend on d.

    The addition waits for the next step. If one step both read and wrote the total, XLA would copy it.
    """

    def start(self) -> Any:
        shape = self.like.value.shape
        return self.total, jnp.zeros(shape[:1], jnp.int32), jnp.zeros(shape, self.total.dtype)

    def read(self, carry: Any) -> tuple[Array, Array]:
        total = self.finish(carry)
        return twofloat.value(total), total

    def add(self, carry: Array, increment: SparseVector) -> Any:
        return carry, increment.index.astype(jnp.int32), increment.value.astype(carry.dtype)

    def finish(self, carry: Any) -> Array:
        total, index, value = carry

        def add_row(i: Array, total: Array) -> Array:
            return put(total, take(index, i), twofloat.add(take(total, take(index, i)), take(value, i)))

        return add_row(0, total) if len(index) == 1 else jax.lax.fori_loop(0, len(index), add_row, total)


class _Latest(_Sum):
    def start(self) -> Array:
        return twofloat.value(self.total)

    def read(self, carry: Array) -> tuple[Array, Array]:
        return carry, carry

    def add(self, carry: Array, increment: Overwrite) -> Array:
        return increment.value.astype(carry.dtype)

    def finish(self, carry: Array) -> Array:
        return twofloat.exactly(carry)


_SUMS: dict[type, type[_Sum]] = {SparseVector: _SparseSum, Overwrite: _Latest, type(None): _Sum}
