"""The projection Π on the span of the features, in the norm of the behaviour policy."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from qjax.exact.linear import TooCostly
from qjax.problems.matrices import Dense, Identity, Matrix
from qjax.pytrees import Array, pytree

RANK_TOLERANCE = 1e-12  # an eigenvalue of G under this share of the largest counts as zero
MAX_FEATURES = 4096
MAX_ENTRIES = 2**26  # pairs × features


@pytree
class Projection:
    """Π = basis · dual, in the eigenvectors of G = ΦᵀDΦ. The dual is basisᵀD.

    The basis is orthonormal under D, so float32 can apply Π however ill-conditioned G is.
    """

    basis: Dense | Identity  # [pair, mode]
    weights: Array  # [pair]: the diagonal of D. None for tabular features, whose modes are the pairs.
    eigenvalues: Array  # [mode]; a mode with eigenvalue 0 is outside the span
    smallest: Array  # λ
    complete: Array  # whether Π leaves every function of the active pairs unchanged

    @classmethod
    def build(cls, features: Matrix, weights: np.ndarray, active: np.ndarray) -> Projection:
        """`weights` is the diagonal of D, and `active` marks the pairs that count."""
        if isinstance(features, Identity):
            eigenvalues = _without_noise(weights)
            smallest = eigenvalues[active].min()
            return cls(features, None, eigenvalues, np.array(smallest), np.array(smallest > 0))
        pairs, d = len(weights), features.columns
        if d > MAX_FEATURES or pairs * d > MAX_ENTRIES:
            raise TooCostly(
                f"the projection needs the eigenvectors of G, and {pairs:,} pairs × {d:,} features is over "
                f"the limit of {MAX_FEATURES:,} features and {MAX_ENTRIES:,} entries"
            )
        phi = features.to_host()
        gram = phi.T @ (sp.diags_array(weights) @ phi)
        eigenvalues, vectors = np.linalg.eigh(gram.toarray() if sp.issparse(gram) else gram)
        eigenvalues = _without_noise(eigenvalues)
        spanned = eigenvalues > 0
        basis = phi @ (vectors * spanned / np.sqrt(np.where(spanned, eigenvalues, 1)))
        complete = np.array(spanned.sum() == active.sum())
        return cls(Dense(basis), weights, eigenvalues, np.array(eigenvalues[0]), complete)

    def modes(self, table: Array) -> Array:
        """dual · table[pair, lane], in JAX."""
        if isinstance(self.basis, Identity):
            return jnp.where(self.eigenvalues[:, None] > 0, table, 0)
        return Dense(self.basis.entries.T) @ (self.weights[:, None] * table)

    def on_host(self) -> tuple[Array, Array]:
        """The basis and the dual in float64, dense or sparse."""
        basis = self.basis.to_host()
        if isinstance(self.basis, Identity):
            return basis, sp.diags_array(1.0 * (self.eigenvalues > 0), format="csr")
        return basis, (basis * self.weights[:, None]).T


def _without_noise(eigenvalues: np.ndarray) -> np.ndarray:
    return np.where(eigenvalues > RANK_TOLERANCE * eigenvalues.max(), eigenvalues, 0)
