"""Tables that shorten the Bellman backup and its projection, which follow every inner loop."""

from __future__ import annotations

import jax
import numpy as np
import scipy.sparse as sp

from qjax.exact.model import Model
from qjax.indexing import FEW_ROWS
from qjax.problems.matrices import Dense, Identity, Matrix, Sparse
from qjax.pytrees import Array, pytree


@pytree
class Shortcuts:
    # A small P is stored dense whatever it holds, so that problems of one shape compile once.
    thin: Sparse | None  # a sparse copy of such a P if `is_thin`, or else zeros
    is_thin: Array  # whether every pair has few successors
    # The modes of R, and of P as [mode, s']. Both are None for tabular features.
    reward: Array
    transition: Dense | None

    @classmethod
    def build(cls, model: Model, transition: Matrix) -> Shortcuts:
        P, thin = model.transition, None
        is_thin = np.diff(P.indptr).max() <= FEW_ROWS
        if isinstance(transition, Dense) and P.shape[1] > 2 * FEW_ROWS:
            thin = Sparse.from_scipy(P if is_thin else sp.csr_array(P.shape), FEW_ROWS)
        if isinstance(model.problem.features, Identity):
            return cls(thin, is_thin, None, None)
        reward, onward = model.projected_backup
        return cls(thin, is_thin, reward, Dense(onward))

    def expected(self, transition: Matrix, values: Array) -> Array:
        """P V."""
        # Even between equals a branch pays: without one, XLA repeats a sparse product's sum at each use.
        return jax.lax.cond(self.is_thin, (self.thin or transition).__matmul__, transition.__matmul__, values)
