"""Read P, R and features from dense arrays or SciPy sparse matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from qjax import checks
from qjax.indexing import padded_width
from qjax.problems import transitions
from qjax.problems.matrices import Dense, Identity, Matrix, Sparse
from qjax.problems.transitions import Transitions


def read_model(
    P: Any, R: Any, action_axis: Any, terminated: Any, allowed: Any
) -> tuple[Transitions, tuple[int, int]]:
    if action_axis is not None:
        if action_axis not in range(-3, 3):
            raise ValueError(f"action_axis is {action_axis!r}; it must be 0, 1 or 2")
        action_axis = int(action_axis) % 3
    layout = _Layout(P, action_axis)
    S, A = layout.S, layout.A
    table = sp.coo_array(layout.by_outcome("P", P, transitions.probabilities))
    pair, next_state = (axis.astype(np.int64) for axis in table.coords)
    state, action = np.divmod(pair, A)

    permitted = np.ones((S, A), bool)
    if allowed is not None:
        permitted = checks.shaped("allowed", checks.flags("allowed", allowed), (S, A))
    if layout.is_by_outcome(R, "R", (S,), (S, A)):
        rewards = layout.by_outcome("R", R, transitions.rewards)
        reward = rewards[pair, next_state]
        banned = (rewards == -np.inf).sum(1) > 0
        permitted &= ~(banned & (np.bincount(pair, table.data, S * A) == 0)).reshape(S, A)
        permitted.flat[pair[(reward == -np.inf) & (table.data > 0)]] = False
    else:
        rewards = np.broadcast_to(transitions.rewards("R", _dense(R)).reshape(S, -1), (S, A))
        reward = rewards[state, action]
        permitted &= rewards > -np.inf

    ends = np.zeros(len(pair), bool)
    probability = table.data
    if terminated is not None and layout.is_by_outcome(terminated, "terminated", (S,), (S, A)):
        ends = layout.by_outcome("terminated", terminated, checks.flags)[pair, next_state]
    elif terminated is not None:
        flags = checks.flags("terminated", _dense(terminated))
        if flags.ndim == 2:
            ends = flags[state, action]
        else:  # terminal states: their own rows are not read
            probability = np.where(flags[state], 0, probability)

    totals = np.bincount(pair, probability, S * A).reshape(S, A)
    wrong = (np.abs(totals - 1) > transitions.SUM_TOLERANCE) & permitted & totals.any(1, keepdims=True)
    for s, a in np.argwhere(wrong)[:1]:
        raise ValueError(
            f"{layout.row_name(s, a)} (state {s}, action {a}) sums to {totals[s, a]:.12g}; it must sum to 1"
        )
    reward = np.where(permitted[state, action], reward, -np.inf)
    return Transitions(state, action, next_state, probability, reward, ends), (S, A)


def read_features(features: Any, S: int, A: int) -> Matrix:
    if features is None:
        return Identity(S * A)
    if sp.issparse(features):
        features = _checked_sparse("features", features, checks.finite)
    else:
        features = checks.or_traced(checks.finite)("features", features)
    if features.shape[:-1] not in ((S, A), (S * A,)) or features.shape[-1] == 0:
        raise ValueError(f"features has shape {features.shape}; it must be ({S}, {A}, d) or ({S * A}, d)")
    matrix = features.reshape(S * A, features.shape[-1])
    if not sp.issparse(matrix):
        return Dense(matrix if matrix.dtype.kind == "f" else matrix.astype(float))
    matrix = matrix.tocsr()
    matrix.eliminate_zeros()
    width = padded_width(np.diff(matrix.indptr).max())
    transitions.require_table_fits(S, A, width)
    return Sparse.from_scipy(matrix, width)


class _Layout:
    """Which axes of P mean what. Other arrays with an entry an outcome are laid out like P."""

    def __init__(self, P: Any, action_axis: int | None) -> None:
        self.shape = shape = _shape("P", P)
        if len(shape) == 2 and 0 not in shape and shape[0] % shape[1] == 0 and action_axis != 2:
            self.axis = 1 if action_axis is None else action_axis
            self.S, self.A = shape[1], shape[0] // shape[1]
        elif len(shape) == 3 and 0 not in shape:
            self.axis = self._find_action_axis(
                0 if _is_sparse_list(P) and action_axis is None else action_axis
            )
            self.S, self.A = shape[self.axis - 1], shape[self.axis]
        else:
            raise ValueError(f"P has shape {shape}; it must be (S, A, S), (A, S, S), (S, S, A) or (S·A, S)")
        self.cube = [self.S, self.S]
        self.cube.insert(self.axis, self.A)

    def _find_action_axis(self, given: int | None) -> int:
        shape = self.shape
        fitting = [axis for axis in range(3) if shape[axis - 1] == shape[axis - 2] and given in (None, axis)]
        if not fitting:
            hint = "" if given is None else f" beside action_axis={given}"
            raise ValueError(f"P has shape {shape}; it must have two state axes of equal length{hint}")
        if len(fitting) > 1 and shape != (1, 1, 1):
            raise ValueError(
                f"P has shape {shape}, which is ambiguous: pass action_axis=1 for P[s, a, s'], "
                "0 for P[a, s, s'] or 2 for P[s, s', a]"
            )
        return fitting[0]

    def is_by_outcome(self, value: Any, name: str, *others: tuple[int, ...]) -> bool:
        shape = _shape(name, value)
        if shape not in (*others, self.shape):
            listed = ", ".join(map(str, others))
            raise ValueError(f"{name} has shape {shape}; it must be {listed} or, like P, {self.shape}")
        return shape not in others

    def by_outcome(self, name: str, value: Any, check: Callable[..., np.ndarray]) -> Any:
        """`value` as a dense or sparse matrix [s·A + a, s']."""
        order = [0, 1, 2]
        order.insert(1, order.pop(self.axis))
        if _is_sparse_list(value):
            cube = sp.vstack([_checked_sparse(f"{name}[{i}]", m, check) for i, m in enumerate(value)], "coo")
        elif sp.issparse(value):
            cube = _checked_sparse(name, value, check)
        else:
            cube = check(name, value)
        matrix = cube.reshape(self.cube).transpose(order).reshape(self.S * self.A, self.S)
        return matrix.tocsr() if sp.issparse(matrix) else matrix

    def row_name(self, s: int, a: int) -> str:
        if len(self.shape) == 2:
            return f"P[{s * self.A + a if self.axis else a * self.S + s}, :]"
        index = [str(s), ":"]
        index.insert(self.axis, str(a))
        return f"P[{', '.join(index)}]"


def _is_sparse_list(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(sp.issparse, value))


def _shape(name: str, value: Any) -> tuple[int, ...]:
    if _is_sparse_list(value):
        for i, matrix in enumerate(value):
            checks.shaped(f"{name}[{i}]", matrix, value[0].shape)
        return len(value), *value[0].shape
    if sp.issparse(value) or (isinstance(value, np.ndarray) and value.dtype != object):
        return value.shape
    return checks.numbers(name, value).shape


def _dense(value: Any) -> Any:
    return value.toarray() if sp.issparse(value) else value


def _checked_sparse(name: str, matrix: Any, check: Callable[..., np.ndarray]) -> sp.coo_array:
    matrix = sp.coo_array(matrix, copy=True)
    matrix.sum_duplicates()
    return sp.coo_array((check(name, matrix.data, matrix.coords), matrix.coords), shape=matrix.shape)
