"""Builders of feature matrices, for `problem.with_features`, and a check on their size."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from qjax import checks
from qjax.problems import transitions
from qjax.problems.problem import Problem, require_problem

__all__ = ["aggregation", "per_action", "radial_basis", "random"]

MAX_ENTRIES = 4 * transitions.MAX_TABLE  # of a dense feature matrix
ROUNDING = 1e-6  # leaves room for features normalised in float32


def aggregation(problem: Problem, groups: Any) -> sp.csr_array:
    """Indicator features [s·A + a, d], sparse: the pairs of one group share one weight.

    `groups` labels the states [s], which gives a feature for each group and action, or the pairs [s, a].
    Features are in order of label, then action. Forbidden pairs and states that no policy acts in
    get none, because a feature that is never seen would make λ = 0.

    >>> from qjax.problems import river_swim
    >>> problem = river_swim()
    >>> problem.with_features(aggregation(problem, [0, 0, 0, 1, 1, 1]))
    Problem(6 states, 2 actions, 4 sparse features)
    """
    S, A = _shape(problem)
    labels = checks.shaped("groups", checks.whole("groups", groups, 0, checks.MAX_SEED), (S,), (S, A))
    if labels.ndim == 1:
        labels = labels[:, None] * A + np.arange(A)
    pair = np.flatnonzero(problem.active)
    used, column = np.unique(labels.ravel()[pair], return_inverse=True)
    return sp.csr_array((np.ones(len(pair)), (pair, column)), shape=(S * A, len(used)))


def random(problem: Problem, d: int, seed: int = 0) -> np.ndarray:
    """Gaussian features [s, a, d], scaled so that the largest ‖φ‖₁ is 1."""
    S, A = _shape(problem)
    rng = np.random.default_rng(checks.count("seed", seed, 0, checks.MAX_SEED))
    return gaussian_rows(rng, S * A, "d", d).reshape(S, A, -1)


def radial_basis(problem: Problem, coordinates: Any, centers: Any, width: float) -> np.ndarray:
    """The bumps exp(−‖x − center‖² / (2 width²)) at each state's coordinates x, in a block an action.

    `coordinates` is [s] or [s, k], and `centers` is [n] or [n, k]. The result is [s, a, A·n].
    """
    S, A = _shape(problem)
    points, centers = _points("coordinates", coordinates), _points("centers", centers)
    width = checks.scalar("width", width, checks.positive)
    if len(points) != S:
        raise ValueError(f"coordinates has {len(points)} rows; it must have {S}, one a state")
    if centers.shape[1] != points.shape[1]:
        raise ValueError(
            f"centers has {centers.shape[1]} columns; it must have {points.shape[1]}, as coordinates does"
        )
    _require_dense_fits("centers", S, A, len(centers))
    with np.errstate(over="ignore"):
        return per_action(problem, np.exp(-((cdist(points, centers) / width) ** 2) / 2))


def per_action(problem: Problem, state_features: Any) -> Any:
    """State features [s, k], copied so that action a has the columns a·k to (a+1)·k − 1 to itself.

    Dense input, which may be traced, gives [s, a, A·k]. Sparse input gives a sparse [s·A + a, A·k].

    >>> from qjax.problems import two_state
    >>> per_action(two_state(), [[1, 2], [3, 4]])[1].tolist()
    [[3.0, 4.0, 0.0, 0.0], [0.0, 0.0, 3.0, 4.0]]
    """
    S, A = _shape(problem)
    if sp.issparse(state_features):
        table = sp.coo_array(state_features)
        checks.finite("state_features", table.data, table.coords)
    else:
        table = checks.or_traced(checks.finite)("state_features", state_features)
    if table.ndim != 2 or table.shape[0] != S or table.shape[1] == 0:
        raise ValueError(f"state_features has shape {table.shape}; it must be ({S}, k)")
    k = table.shape[1]
    if not sp.issparse(table):
        _require_dense_fits("state_features", S, A, k)
        return (table[:, None, None, :] * np.eye(A)[:, :, None]).reshape(S, A, A * k)
    by_action = sp.block_diag([table] * A, format="csr", dtype=float)  # [a·S + s, A·k]
    return sp.csr_array(by_action)[np.arange(A * S).reshape(A, S).T.ravel()]


def gaussian_rows(rng: np.random.Generator, rows: int, name: str, d: Any) -> np.ndarray:
    """[rows, d] with a largest ‖φ‖₁ of 1. `name` is what the caller's own argument calls d."""
    matrix = rng.normal(size=(rows, checks.count(name, d, 1, MAX_ENTRIES // rows)))
    return matrix / np.abs(matrix).sum(1).max()


def require_short(problem: Problem) -> None:
    """‖φ‖₂ ≤ 1 on the active pairs, as coupled Q-learning and its theory need."""
    norms = np.sqrt((problem.features.to_host() ** 2).sum(1)).reshape(problem.active.shape)
    ok = (norms <= 1 + ROUNDING) | ~np.asarray(problem.active)
    checks.require("the 2-norm of features", norms, ok, "at most 1 for coupled Q-learning")


def _shape(problem: Problem) -> tuple[int, int]:
    require_problem(problem)
    return problem.n_states, problem.n_actions


def _points(name: str, value: Any) -> np.ndarray:
    points = checks.finite(name, value)
    if points.ndim not in (1, 2) or points.size == 0:
        raise ValueError(f"{name} has shape {points.shape}; it must be a non-empty vector, or a row a point")
    return points.reshape(len(points), -1)


def _require_dense_fits(name: str, S: int, A: int, k: int) -> None:
    if S * A * A * k > MAX_ENTRIES:
        raise ValueError(
            f"{name} gives {S * A:,} pairs × {A * k:,} dense features, over the limit of {MAX_ENTRIES:,} "
            "entries; pass sparse state features to per_action"
        )
