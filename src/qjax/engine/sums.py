"""The sum of a block's increments, for each kind of increment that a rule may return."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine import native
from qjax.engine.job import Job
from qjax.engine.twofloat import Total
from qjax.indexing import put, take
from qjax.problems.matrices import SparseVector
from qjax.pytrees import Array
from qjax.rules.protocol import Overwrite

_FREE_COPY = 512  # numbers


def accumulate(job: Job, state: Total, increments: Callable[[Any, Array], list[Any]], count: Array) -> Total:
    """The state after `count` steps. `increments(state, k)` has an entry for each leaf of the state."""
    totals = list(map(Total, *map(jax.tree.leaves, state)))
    structure: Any = jax.tree.structure(state.value)
    shapes = jax.eval_shape(increments, state.value, 0)
    sums = [
        _SUMS.get(type(shape), _DenseSum)(job, total, shape)
        for total, shape in zip(totals, shapes, strict=True)
    ]
    # A step that touches a few rows of large tables stays native only if each of its stages is one call.
    few_rows = all(shape is None or isinstance(shape, SparseVector) for shape in shapes)
    limit = job.native_limit if few_rows and native.shuns(job, state.value) else 0

    def settle(carries: list[Any]) -> list[Any]:
        return [s.settle(carry) for s, carry in zip(sums, carries, strict=True)]

    def step(k: Array, carries: list[Any]) -> list[Any]:
        current = native.call(settle, limit, carries)
        values = structure.unflatten([s.value(carry) for s, carry in zip(sums, current, strict=True)])
        added = native.call(lambda: increments(values, k), limit)
        return [
            native.call(functools.partial(s.add, increment=increment), limit, carry)
            for s, carry, increment in zip(sums, current, added, strict=True)
        ]

    carries = jax.lax.fori_loop(0, count, step, [s.start() for s in sums])
    totals = [s.finish(carry) for s, carry in zip(sums, carries, strict=True)]
    return Total(*map(structure.unflatten, zip(*totals, strict=True)))


@dataclasses.dataclass
class _Sum:
    """How one leaf of the state takes its increments, which look `like` this. The base takes none."""

    job: Job
    total: Total
    like: Any

    def start(self) -> Any:
        return None

    def settle(self, carry: Any) -> Any:
        """What `value` and `add` go on from, at the start of a step."""
        return carry

    def value(self, carry: Any) -> Array:
        return self.total.value

    def add(self, carry: Any, increment: Any) -> Any:
        return carry

    def finish(self, carry: Any) -> Total:
        return self.total


class _DenseSum(_Sum):
    """Sums a block's increments from zero, and adds them to the total at its end."""

    def start(self) -> Array:
        return jnp.zeros_like(self.total.value)

    def value(self, carry: Array) -> Array:
        return self.total.value + carry

    def add(self, carry: Array, increment: Array) -> Array:
        return carry + increment.astype(carry.dtype)

    def finish(self, carry: Array) -> Total:
        return self.total.plus(carry)


class _SparseSum(_Sum):
    """Adds each increment to the rows it touches, so that a step's cost does not depend on d.

    The new rows are written at the next step. If one step both read and wrote a total, XLA would copy it.
    """

    def start(self) -> Any:
        index = jnp.zeros(self.like.index.shape, jnp.int32)
        return self.total, index, self._rows(self.total, index)

    def settle(self, carry: Any) -> Total:
        return self.finish(carry)

    def value(self, carry: Total) -> Array:
        return carry.value

    def add(self, carry: Total, increment: SparseVector) -> Any:
        index, value = increment.index.astype(jnp.int32), increment.value.astype(carry.value.dtype)
        if len(index) == 1:
            return carry, index, self._rows(carry, index).plus(value)

        # An index may repeat. Adding to the remainders first makes the repeats' new rows equal.
        def gather_up(i: Array, rest: Array) -> Array:
            return put(rest, take(index, i), take(rest, take(index, i)) + take(value, i))

        carry = Total(carry.value, jax.lax.fori_loop(0, len(index), gather_up, carry.remainder))
        return carry, index, self._rows(carry, index).plus(0)

    def finish(self, carry: Any) -> Total:
        total, index, rows = carry

        def write(i: Array, total: Total) -> Total:
            return put(total, take(index, i), take(rows, i))

        if len(index) != 1:
            return jax.lax.fori_loop(0, len(index), write, total)
        job = self.job
        if job.on_cpu and not job.differentiated and job.n_lanes == 1 and len(total.value) > _FREE_COPY:
            # JAX 0.10 would repeat the write of one number inside a read, and copy the table to allow that.
            # It cannot see that this loop runs once.
            return jax.lax.fori_loop(0, (index[0] | 1) & 1, write, total)
        return write(0, total)

    @staticmethod
    def _rows(total: Total, index: Array) -> Total:
        return Total(
            *(take(x, index[0])[None] if len(index) == 1 else x.at[index].get(mode="clip") for x in total)
        )


class _Latest(_Sum):
    def start(self) -> Array:
        return self.total.value

    def value(self, carry: Array) -> Array:
        return carry

    def add(self, carry: Array, increment: Overwrite) -> Array:
        return increment.value.astype(carry.dtype)

    def finish(self, carry: Array) -> Total:
        return Total.exactly(carry)


_SUMS: dict[type, type[_Sum]] = {SparseVector: _SparseSum, Overwrite: _Latest, type(None): _Sum}
