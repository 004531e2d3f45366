"""Find the fixed points of a fitted backup, attracting or not, and tell the two kinds apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from qjax.exact import linear
from qjax.theory.backups import DIVERGENCE, FittedBackup, least_squares

_TOLERANCE = 1e-10  # on a residual, relative to the size of Q
_DISTINCT = 1e-7
_NEWTON_STEPS = 50
_DAMPED_STEPS = 100
_PROBES, _PROBE_STEPS = 16, 400


def search(step: FittedBackup, starts: int, seed: int) -> Iterator[np.ndarray]:
    """Distinct fixed points, from θ = 0 and then from random weights of many sizes.

    Newton's method jumps to the fixed point of the affine piece it is on, so it also reaches points that
    repel the iteration. It can cycle between pieces, so it runs again after a damped iteration.
    """
    found: list[np.ndarray] = []
    tried: set[bytes] = set()
    for weights in _starts(step, starts, seed):
        point = _newton(step, weights, tried)
        if point is not None and all(
            step.size(point - other) > _DISTINCT * max(step.size(point), step.size(other), _floor(step))
            for other in found
        ):
            found.append(point)
            yield point


def is_stable(step: FittedBackup, weights: np.ndarray) -> bool:
    """Whether the iteration returns to this fixed point after any small push."""
    if contracts(step):
        return True
    table = step.unclipped(weights)
    values, slack = table.max(1, keepdims=True), _DISTINCT * max(step.size(weights), _floor(step))
    tied, clipped = table >= values - slack, np.abs(values) > step.radius + slack
    at_edge = ~clipped & (np.abs(values) >= step.radius - slack)
    if not np.any((at_edge | ~clipped & (tied.sum(1, keepdims=True) > 1))[step.model.acting]):
        return bool(np.abs(np.linalg.eigvals(_affine(step, *_piece(step, weights))[0])).max() < 1 - 1e-12)

    # Where pieces meet, no one Jacobian decides: follow pushes through the one-sided derivatives.
    low = np.where(clipped | at_edge & (values < 0), 0, -np.inf)
    high = np.where(clipped | at_edge & (values > 0), 0, np.inf)
    pushes = np.random.default_rng(0).normal(size=(len(weights), _PROBES))
    pushes, growth = np.hstack([pushes, -pushes]), []
    for _ in range(_PROBE_STEPS):
        change = np.where(tied[:, :, None], step.unclipped(pushes), -np.inf).max(1).clip(low, high)
        pushes = step.gamma * step.fit @ (step.model.transition @ change)
        sizes = np.maximum(step.size(pushes), 1e-300)
        pushes /= sizes
        growth.append(np.log(sizes))
    return bool(np.mean(growth[_PROBE_STEPS // 2 :], 0).max() < -1e-12)


def contracts(step: FittedBackup) -> bool:
    """Whether the features are tabular, so that any of the fits is a contraction with one fixed point."""
    return sp.issparse(step.fit)


def _floor(step: FittedBackup) -> float:
    """A size of Q for tolerances to follow when the fixed point is at or near 0."""
    return np.abs(step.model.reward[step.model.active]).max() or min(1, step.radius)


def _starts(step: FittedBackup, count: int, seed: int) -> Iterator[np.ndarray]:
    zero = np.zeros(step.fit.shape[0])
    yield zero
    yield _damped(step, zero)
    rng = np.random.default_rng(seed)
    weights = least_squares(step.model) @ rng.normal(size=(step.fit.shape[1], count - 1))
    # From well inside the radius to well beyond it, where most states are clipped.
    sizes = (step.radius if np.isfinite(step.radius) else step.scale) * 10 ** rng.uniform(-2, 1.5, count - 1)
    weights *= sizes / np.where(step.size(weights) > 0, step.size(weights), 1)
    yield from weights.T
    yield from _damped(step, weights).T


def _damped(step: FittedBackup, weights: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # some starts diverge
        for _ in range(_DAMPED_STEPS):
            weights = (weights + step(weights)) / 2
    return np.where(np.isfinite(weights), weights, 0)


def _newton(step: FittedBackup, weights: np.ndarray, tried: set[bytes]) -> np.ndarray | None:
    for _ in range(_NEWTON_STEPS):
        greedy, side = _piece(step, weights)
        key = np.where(side == 0, greedy, side - 2)[step.model.acting].tobytes()
        if key in tried:  # it leads where it led before
            return None
        tried.add(key)
        weights = _solve(*_affine(step, greedy, side))
        # A piece with slope 1 to within rounding has a false solution, far away.
        if not step.size(weights) <= DIVERGENCE * max(step.scale, np.nan_to_num(step.radius, posinf=0)):
            return None
        if step.size(step(weights) - weights) <= _TOLERANCE * max(step.rounding_scale(weights), _floor(step)):
            return weights
    return None


def _piece(step: FittedBackup, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's greedy pair, and the side (−1, 0 or 1) on which its value is clipped."""
    table = step.unclipped(weights)
    values, (S, A) = table.max(1), table.shape
    return np.arange(S) * A + table.argmax(1), 1 * (values > step.radius) - (values < -step.radius)


def _affine(step: FittedBackup, greedy: np.ndarray, side: np.ndarray) -> tuple[Any, np.ndarray]:
    """The slope and offset of the map on one piece."""
    rows = sp.diags_array(step.gamma * (side == 0)) @ step.features[greedy]
    clipped = np.where(side == 0, 0, np.copysign(step.radius, side))
    return step.fit @ (step.model.transition @ rows), step.fit @ step.backup(clipped)


def _solve(slope: Any, offset: np.ndarray) -> np.ndarray:
    if sp.issparse(slope):
        return linear.solve(sp.eye_array(len(offset), format="csr") - slope, offset)
    matrix = np.eye(len(offset)) - slope
    try:
        return np.linalg.solve(matrix, offset)
    except np.linalg.LinAlgError:
        return np.linalg.lstsq(matrix, offset)[0]
