"""Matrices with a row a pair, stored dense, sparse or not at all: the features, and P.

In JAX, all three offer `matrix @ x`, `row(i)`, and `pick(first, count, chosen)`, which is row
first + chosen, or zeros if chosen is -1. `to_host()` gives the matrix in float64.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from qjax import devices
from qjax.indexing import FEW_ROWS, pad_rows, take
from qjax.pytrees import Array, pytree, static


@pytree
class SparseVector:
    """A row of sparse or tabular features. It has the arithmetic that update rules use on a dense row."""

    index: Array
    value: Array  # entries with the same index add up
    size: int = static()

    __array_ufunc__ = None  # NumPy scalars then defer to the operators below

    def __matmul__(self, other: Any) -> Array:
        other = jnp.asarray(as_array(other))
        if len(self.index) > FEW_ROWS:
            return (self.value * other.at[self.index].get(mode="clip").T).sum(-1)
        return sum(self.value[i] * take(other, self.index[i]) for i in range(len(self.index)))

    def __rmatmul__(self, other: Array) -> Array:
        return self @ other.T

    def __mul__(self, factor: Any) -> Any:
        factor = jnp.asarray(as_array(factor))
        if factor.shape not in ((), (self.size,)):
            return as_array(self) * factor
        return SparseVector(
            self.index, self.value * (factor[self.index] if factor.ndim else factor), self.size
        )

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / as_array(divisor))

    def __pow__(self, exponent: Array) -> Array:
        return as_array(self) ** exponent

    def __getitem__(self, index: Any) -> Array:
        return as_array(self)[index]

    def __neg__(self) -> SparseVector:
        return self * -1

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, SparseVector):
            return as_array(self) + other
        return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), self, other)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    __rmul__, __radd__ = __mul__, __add__


def as_array(vector: Any) -> Array:
    """A row of features as an array [d], whether it is sparse or not."""
    if not isinstance(vector, SparseVector):
        return vector
    return jnp.zeros(vector.size, vector.value.dtype).at[vector.index].add(vector.value)


@pytree
class Dense:
    entries: Array  # [rows, columns]

    @property
    def columns(self) -> int:
        return self.entries.shape[-1]

    @property
    def width(self) -> int:
        """Entries stored a row."""
        return self.columns

    def __matmul__(self, x: Array) -> Array:
        return jnp.matmul(self.entries, x, precision=devices.matmul_precision())

    def row(self, index: Array) -> Array:
        return take(self.entries, index)

    def pick(self, first: Array, count: int, chosen: Array) -> Array:
        if count > FEW_ROWS:
            return jnp.where(chosen < 0, 0, self.row(first + chosen))
        picked = jnp.zeros(self.columns)
        for i in range(count):
            picked += (chosen == i) * self.row(first + i)
        return picked

    def to_host(self) -> np.ndarray:
        return np.asarray(self.entries, np.float64)


class _SparseRows:
    def row(self, index: Array) -> SparseVector:
        raise NotImplementedError

    def pick(self, first: Array, count: int, chosen: Array) -> SparseVector:
        # Every candidate's indices are kept, so that runs which choose differently still share them.
        candidates = jnp.arange(count, dtype=jnp.int32)
        rows = jax.vmap(self.row)(first + candidates)
        return SparseVector(
            rows.index.ravel(), ((candidates == chosen)[:, None] * rows.value).ravel(), rows.size
        )


@pytree
class Sparse(_SparseRows):
    index: Array  # [rows, width]
    value: Array  # [rows, width], padded with zeros
    columns: int = static()

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array, width: int) -> Sparse:
        index = pad_rows(matrix.indptr, width, matrix.indices.astype(np.int32))
        return cls(index, pad_rows(matrix.indptr, width, matrix.data), matrix.shape[1])

    @property
    def width(self) -> int:
        return self.index.shape[-1]

    def __matmul__(self, x: Array) -> Array:
        def term(index: Array, value: Array) -> Array:
            rows = jnp.asarray(x).at[index.astype(jnp.uint32)].get(mode="promise_in_bounds")
            return value.reshape(-1, *[1] * (x.ndim - 1)) * rows

        if self.width <= FEW_ROWS:
            return sum(term(self.index[:, i], self.value[:, i]) for i in range(self.width))
        # One stored column at a time, so that nothing of size rows × width × lanes exists.
        zero = jnp.zeros((len(self.index), *x.shape[1:]), jnp.result_type(x, self.value))
        entries = self.index.T, self.value.T
        return jax.lax.scan(lambda total, entry: (total + term(*entry), None), zero, entries, unroll=4)[0]

    def row(self, index: Array) -> SparseVector:
        return SparseVector(take(self.index, index), take(self.value, index), self.columns)

    def to_host(self) -> sp.csr_array:
        value = np.asarray(self.value, np.float64)
        rows, slots = value.nonzero()
        where = rows, np.asarray(self.index)[rows, slots]
        return sp.csr_array((value[rows, slots], where), shape=(len(value), self.columns))


@pytree
class Identity(_SparseRows):
    """Tabular features: weight s·A + a is Q(s, a)."""

    columns: int = static()

    @property
    def width(self) -> int:
        return 1

    def __matmul__(self, x: Array) -> Array:
        return x

    def row(self, index: Array) -> SparseVector:
        return SparseVector(jnp.reshape(index, 1), jnp.ones(1), self.columns)

    def to_host(self) -> sp.csr_array:
        return sp.eye_array(self.columns, format="csr")


Matrix = Dense | Sparse | Identity
