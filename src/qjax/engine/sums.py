"""The sum of a block's increments, for each kind of increment that a rule may return."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjax.engine.twofloat import Total
from qjax.indexing import put, take
from qjax.problems.matrices import SparseVector
from qjax.pytrees import Array
from qjax.rules.protocol import Overwrite


def accumulate(state: Total, increments: Callable[[Any, Array], list[Any]], count: Array) -> Total:
    """The state after `count` steps. `increments(state, k)` has an entry for each leaf of the state."""
    totals = list(map(Total, *map(jax.tree.leaves, state)))
    structure: Any = jax.tree.structure(state.value)
    shapes = jax.eval_shape(increments, state.value, 0)
    sums = [
        _SUMS.get(type(shape), _DenseSum)(total, shape) for total, shape in zip(totals, shapes, strict=True)
    ]

    def step(k: Array, carries: list[Any]) -> list[Any]:
        values, current = zip(*(s.read(carry) for s, carry in zip(sums, carries, strict=True)), strict=True)
        added = increments(structure.unflatten(values), k)
        return [s.add(*pair) for s, *pair in zip(sums, current, added, strict=True)]

    carries = jax.lax.fori_loop(0, count, step, [s.start() for s in sums])
    totals = [s.finish(carry) for s, carry in zip(sums, carries, strict=True)]
    return Total(*map(structure.unflatten, zip(*totals, strict=True)))


@dataclasses.dataclass
class _Sum:
    """How one leaf of the state takes its increments, which look `like` this. The base takes none."""

    total: Total
    like: Any

    def start(self) -> Any:
        return None

    def read(self, carry: Any) -> tuple[Array, Any]:
        """The leaf's value, and what `add` goes on from."""
        return self.total.value, carry

    def add(self, carry: Any, increment: Any) -> Any:
        return carry

    def finish(self, carry: Any) -> Total:
        return self.total


class _DenseSum(_Sum):
    """Sums a block's increments from zero, and adds them to the total at its end."""

    def start(self) -> Array:
        return jnp.zeros_like(self.total.value)

    def read(self, carry: Array) -> tuple[Array, Array]:
        return self.total.value + carry, carry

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

    def read(self, carry: Any) -> tuple[Array, Total]:
        total = self.finish(carry)
        return total.value, total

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

        return write(0, total) if len(index) == 1 else jax.lax.fori_loop(0, len(index), write, total)

    @staticmethod
    def _rows(total: Total, index: Array) -> Total:
        return Total(
            *(take(x, index[0])[None] if len(index) == 1 else x.at[index].get(mode="clip") for x in total)
        )


class _Latest(_Sum):
    def start(self) -> Array:
        return self.total.value

    def read(self, carry: Array) -> tuple[Array, Array]:
        return carry, carry

    def add(self, carry: Array, increment: Overwrite) -> Array:
        return increment.value.astype(carry.dtype)

    def finish(self, carry: Array) -> Total:
        return Total.exactly(carry)


_SUMS: dict[type, type[_Sum]] = {SparseVector: _SparseSum, Overwrite: _Latest, type(None): _Sum}
