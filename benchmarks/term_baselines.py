"""The error and E1–E4 as a researcher would add them to the plain scan. The exact answers come untimed."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from baselines import Workload
from timing import problem

import qjax


def terms(w: Workload) -> Callable:
    """From a run's stepsize and γ to what it carries at first, and its measuring after an inner loop."""
    (P, R, F), made = w.arrays(), problem(w)
    P, R, D = P.reshape(-1, w.states), R.ravel(), qjax.exact.stationary(made).repeat(w.actions) / w.actions
    optimal = jnp.array([qjax.exact.optimal_q(made, gamma).ravel() for gamma in w.gammas])
    successors = np.argsort(-P, 1)[:, :5]
    chances = np.take_along_axis(P, successors, 1)
    if F is None:
        eigenvalues = D
    else:
        F = F.reshape(len(D), -1)
        eigenvalues, vectors = np.linalg.eigh(F.T @ (D[:, None] * F))
        basis = F @ vectors / np.sqrt(eigenvalues)

    def expected(V):
        return P @ V if w.states <= 200 else sum(chances[:, i] * V[successors[:, i]] for i in range(5))

    def of_run(alpha, gamma):
        r, left = 1 / (1 - gamma), (1 - alpha * eigenvalues) ** w.K
        best = optimal[jnp.abs(w.gammas - gamma).argmin()]

        def measure(carry, V, theta):
            iterate, sums = carry
            iterate = R + gamma * expected(iterate.reshape(w.states, -1).max(1))
            backup = R + gamma * expected(V)
            if F is None:
                q, projected, ahead = theta.ravel(), backup, left * backup
            else:
                modes = (basis.T * D) @ backup
                q, projected, ahead = F @ theta, basis @ modes, basis @ (left * modes)
            gaps = ahead, q - projected + ahead, jnp.clip(projected, -r, r) - backup
            sums = gamma * sums + jnp.stack([jnp.abs(gap).max() for gap in gaps])
            return (iterate, sums), (*(jnp.abs(x - best).max() for x in (jnp.clip(q, -r, r), iterate)), sums)

        return (jnp.zeros(len(R)), jnp.zeros(3)), measure

    return of_run
