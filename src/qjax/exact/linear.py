"""Linear systems of Markov chains, dense when small and sparse when large."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.linalg import bicgstab, splu

_DENSE_LIMIT = 200
_FEW_STATES = 100  # for which elimination beats a few dozen products
_ROUNDING = 4 * np.finfo(float).eps


class TooCostly(ValueError):
    """An exact quantity that is too large to compute for this problem."""


class Solver:
    """Solves systems of one kind, with a residual at the level of rounding.

    Iterating is fast on well-connected chains, whose LU factors fill in. On the others it is the reverse, so
    once it has failed it is not tried again.
    """

    def __init__(self) -> None:
        self.iterates = True

    def __call__(self, matrix: sp.sparray, b: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        if len(b) <= _DENSE_LIMIT:
            return np.linalg.solve(matrix.toarray(), b)
        x = np.zeros_like(b) if guess is None else guess
        for _ in range(4 * self.iterates):
            residual = b - matrix @ x
            size = np.abs(residual).max()
            if size <= _ROUNDING * np.abs(x).max():
                return x
            with np.errstate(all="ignore"):
                enough = max(1e-8, _ROUNDING * np.abs(x).max() / size / 4)
                correction, failed = bicgstab(matrix, residual / size, rtol=enough, maxiter=100)
            if failed:
                break
            x = x + size * correction
        self.iterates = False
        return splu(sp.csc_array(matrix)).solve(b)


def solve(matrix: sp.sparray, b: np.ndarray) -> np.ndarray:
    return Solver()(matrix, b)


def discounted_sum(
    moves: Any,
    reward: np.ndarray,
    gamma: float,
    guess: np.ndarray | None = None,
    solver: Solver | None = None,
) -> np.ndarray:
    """(I − γ moves)⁻¹ reward, for a dense or a sparse matrix."""
    guess, n = reward if guess is None else guess, len(reward)
    if n > _FEW_STATES and (settled := _by_backups(gamma * moves, reward, gamma, guess)) is not None:
        return settled
    if not isinstance(moves, np.ndarray):
        if n > _DENSE_LIMIT:
            return (solver or Solver())(sp.eye_array(n, format="csr") - gamma * moves, reward, guess)
        moves = moves.toarray()
    matrix = np.multiply(-gamma, moves, order="C")
    matrix.ravel()[:: n + 1] += 1
    # The transpose is in LAPACK's order. For a small system, NumPy's checks and copies outlast the solve.
    # It is diagonally dominant, so the factorisation cannot fail.
    factors, pivots, _ = lapack.dgetrf(matrix.T, overwrite_a=True)
    return lapack.dgetrs(factors, pivots, reward, trans=1)[0]


def _by_backups(onward: Any, reward: np.ndarray, gamma: float, x: np.ndarray) -> np.ndarray | None:
    """The sum, if the chain forgets its start quickly. Only a constant then shrinks as slowly as γ."""
    size = np.inf
    while True:
        for _ in range(4):
            before, x = x, reward + onward @ x
        change = x - before
        low, high = change.min(), change.max()
        if max(high, -low) <= _ROUNDING * np.abs(x).max():
            return x
        if not high - low < size / 3:
            return None
        x, size = x + gamma / (1 - gamma) * (low + high) / 2, high - low
