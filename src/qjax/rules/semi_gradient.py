"""Q-learning with no target network, and its variants on one timescale."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from qjax import checks
from qjax.indexing import take
from qjax.options import number
from qjax.problems.matrices import SparseVector, as_array
from qjax.pytrees import Array
from qjax.rules.protocol import Cell, Rule, Transition

_UNROLLED = 16  # up to this d, a solve is written out, which halves its work


def temporal_difference(weights: Array, target: Array, x: Transition, cell: Cell) -> Array:
    """reward + γ max φ(s', ·)·target − φ·weights."""
    return x.reward + cell.gamma * x.next_value(target) - x.phi @ weights


class SemiGradient(Rule):
    """θ ← θ + α δ φ, with δ = reward + γ max φ(s', ·)·θ − φ·θ: eq. (2) of Chen, Clarke and Maguluri."""

    name = "semi_gradient"

    def step(self, state: Array, frozen: None, x: Transition, cell: Cell) -> Any:
        return cell.stepsize * temporal_difference(state, state, x, cell) * x.phi


class Regularized(Rule):
    """θ ← θ + α (δ φ − η θ), after Lim and Lee. Its fixed point solves (G + ηI)θ = ΦᵀD H(Φθ)."""

    name = "regularized"
    eta: Any = number(0.1, check=checks.non_negative)

    def step(self, state: Array, frozen: None, x: Transition, cell: Cell) -> Array:
        return cell.stepsize * (temporal_difference(state, state, x, cell) * x.phi - self.eta * state)


class Double(Rule):
    """Double Q-learning. A fair coin picks A or B, and θ_A ← θ_A + α (reward + γ φ'_A·θ_B − φ·θ_A) φ.

    φ'_A is the next feature that is greedy under θ_A. The output is the mean of θ_A and θ_B.
    """

    name = "double"

    def init(self, theta0: Array, cell: Cell) -> tuple[Array, Array]:
        return theta0, theta0

    def step(self, state: tuple[Array, Array], frozen: None, x: Transition, cell: Cell) -> tuple[Any, Any]:
        (a, b), heads = state, x.coin < 0.5
        if isinstance(x.phi, SparseVector):  # choosing between whole vectors would cost d
            bootstrap = jnp.where(heads, x.next_phi(a) @ b, x.next_phi(b) @ a)
        else:
            bootstrap = x.next_phi(jnp.where(heads, a, b)) @ jnp.where(heads, b, a)
        move = cell.stepsize * (x.reward + cell.gamma * bootstrap - jnp.where(heads, x.phi @ a, x.phi @ b))
        return jnp.where(heads, move, 0) * x.phi, jnp.where(heads, 0, move) * x.phi

    def weights(self, state: tuple[Array, Array], cell: Cell) -> Array:
        return (state[0] + state[1]) / 2


class Zap(Rule):
    """Zap Q-learning: Â ← Â + n^−exponent (φ (γφ' − φ)ᵀ − Â), then θ ← θ − α Â⁻¹ φ δ / n.

    The published rule has `stepsize=1`. Â⁻¹ stands for (ÂᵀÂ + ridge · I)⁻¹Âᵀ, and the ridge must be far
    under ((1−γ) min D)². A step costs d³.
    """

    name = "zap"
    exponent: Any = number(0.85, check=checks.shares)
    ridge: Any = number(1e-9, check=checks.positive)

    def init(self, theta0: Array, cell: Cell) -> tuple[Array, Array]:
        return theta0, jnp.zeros((len(theta0), len(theta0)))

    def step(
        self, state: tuple[Array, Array], frozen: None, x: Transition, cell: Cell
    ) -> tuple[Array, Array]:
        (theta, A), n = state, x.n + 1
        phi = as_array(x.phi)
        slope = cell.gamma * as_array(x.next_phi(theta)) - phi
        change = n**-self.exponent * (jnp.outer(phi, slope) - A)
        direction = _ridge_solve(A + change, phi, self.ridge)
        return -cell.stepsize * (x.reward + slope @ theta) / n * direction, change

    def weights(self, state: tuple[Array, Array], cell: Cell) -> Array:
        return state[0]


def _ridge_solve(A: Array, b: Array, ridge: Array) -> Array:
    """(AᵀA + ridge · I)⁻¹Aᵀb, by modified Gram-Schmidt: forming AᵀA in float32 would round the ridge away.

    With the columns of [A; √ridge I] projected out of [b; 0], its lower half is −√ridge times the answer.
    """
    d, root = len(b), jnp.sqrt(ridge)
    lower = jnp.concatenate([root * jnp.eye(d), jnp.zeros((1, d))])
    columns = jnp.concatenate([jnp.concatenate([A.T, b[None]]), lower], 1)

    def project_out(column: Array, others: Array) -> Array:
        # The division comes last because XLA does not repeat a division inside each later operation.
        square = (column * column).sum()
        return (square * others - (others * column).sum(1)[:, None] * column) / square

    if d <= _UNROLLED:
        for _ in range(d):
            columns = project_out(columns[0], columns[1:])
    else:
        columns = jax.lax.fori_loop(0, d, lambda j, columns: project_out(take(columns, j), columns), columns)
    return -columns[-1, d:] / root
