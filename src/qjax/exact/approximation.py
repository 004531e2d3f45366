"""E_approx: how far truncation after projection can move a Bellman backup, over the whole ball."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from qjax.exact.linear import TooCostly
from qjax.exact.model import Model
from qjax.problems.matrices import Sparse

MAX_WORK = 5 * 10**10  # pairs × states × features
_CHUNK = 2**20


def approximation_errors(model: Model, gammas: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """sup ‖⌈ΠH(Q)⌉ − H(Q)‖ over ‖Q‖ ≤ r, for each γ and its r.

    For one pair, u = ΠH(Q) and h = H(Q) are affine in V ∈ [−r, r]^S. By duality the largest
    min(u, r) − h is the least, over w in [0, 1], of w ΠR + (1 − w) r − R + γ r ‖w ΠP − P‖₁.
    That is convex and piecewise linear in w, and its corners depend on neither γ nor r.
    """
    active = model.active.ravel()
    reward, P = model.reward.ravel()[active], model.transition[active]
    mass = P.sum(1)
    corners, norms, projected = _corners(model, P)
    errors = []
    for gamma, r in zip(gammas, radii, strict=True):
        if np.isinf(r):
            unbounded = gamma > 0 and norms[:, -1].max() > 1e-9
            errors.append(np.inf if unbounded else np.abs(projected - reward).max())
            continue
        worst = np.max(np.abs(reward) - r + gamma * r * mass)  # h itself leaves a small ball
        for sign in (1, -1):
            dual = sign * (corners * projected[:, None] - reward[:, None]) + r * (1 - corners + gamma * norms)
            worst = max(worst, dual.min(1).max())
        errors.append(0.0 if worst <= 1e-14 * r else worst)
    return np.array(errors)


def _corners(model: Model, P: sp.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each active pair: the corners w from 0 to 1, ‖w ΠP − P‖₁ at them, and ΠR."""
    active, mass = model.active.ravel(), P.sum(1)
    if model.projection.complete:
        return np.array([[0.0, 1.0]]), np.stack([mass, 0 * mass], 1), model.reward.ravel()[active]

    # A corner needs P[s'] > 0, so a row has no more corners than successors.
    rows = Sparse.from_scipy(P, max(1, np.diff(P.indptr).max()))
    basis, (mode_reward, modes) = model.projection.basis.to_host()[active], model.projected_backup
    if not sp.issparse(basis) and basis.size * P.shape[1] > MAX_WORK:
        raise TooCostly(
            f"E_approx needs every entry of ΠP, and {len(basis):,} pairs × {P.shape[1]:,} states × "
            f"{basis.shape[1]:,} features is over the limit of {MAX_WORK:,}"
        )
    on_support, total = np.zeros_like(rows.value), np.zeros_like(mass)
    step = len(mass) if sp.issparse(basis) else max(1, _CHUNK // P.shape[1])
    for chunk in (slice(start, start + step) for start in range(0, len(mass), step)):
        projected = basis[chunk] @ modes
        picked = projected[np.arange(projected.shape[0])[:, None], rows.index[chunk]]
        on_support[chunk] = (picked.toarray() if sp.issparse(picked) else picked) * (rows.value[chunk] > 0)
        total[chunk] = abs(projected).sum(1)

    turns = on_support > rows.value
    corners = np.divide(rows.value, on_support, out=np.ones_like(on_support), where=turns)
    order = corners.argsort(1)
    corners = np.pad(np.take_along_axis(corners, order, 1), ((0, 0), (1, 1)), constant_values=(0, 1))
    bends = np.take_along_axis(2 * on_support * turns, order, 1)
    first_slope = total - 2 * np.maximum(on_support, 0).sum(1)
    slopes = np.column_stack([first_slope, bends]).cumsum(1)
    norms = np.column_stack([mass, slopes * np.diff(corners)]).cumsum(1)
    return corners, norms, basis @ mode_reward
