"""Linear systems of Markov chains, dense when small and sparse when large."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab, splu

_DENSE_LIMIT = 200


class TooCostly(ValueError):
    """An exact quantity that is too large to compute for this problem."""


def discounted_sum(moves: sp.csr_array, reward: np.ndarray, gamma: float) -> np.ndarray:
    """(I − γ moves)⁻¹ reward."""
    if len(reward) <= _DENSE_LIMIT:
        return np.linalg.solve(np.eye(len(reward)) - gamma * moves.toarray(), reward)
    return solve(sp.eye_array(len(reward), format="csr") - gamma * moves, reward)


def solve(matrix: sp.sparray, b: np.ndarray) -> np.ndarray:
    """`matrix⁻¹ b`, with a residual at the level of rounding."""
    if len(b) <= _DENSE_LIMIT:
        return np.linalg.solve(matrix.toarray(), b)
    # Iterating is fast on well-connected chains, whose LU factors fill in. On the others it is the reverse.
    x, residual = np.zeros_like(b), b
    for _ in range(4):
        size = np.abs(residual).max()
        if size <= 4 * np.finfo(float).eps * np.abs(x).max():
            return x
        with np.errstate(all="ignore"):
            correction, failed = bicgstab(matrix, residual / size, rtol=1e-8, maxiter=100)
        if failed:
            break
        x = x + size * correction
        residual = b - matrix @ x
    return splu(sp.csc_array(matrix)).solve(b)
