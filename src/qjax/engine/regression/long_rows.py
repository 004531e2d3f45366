"""Many features and few lanes: θ has the features last, and a step is a matrix-vector product."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from qjax.engine.job import Job
from qjax.engine.regression.steps import Steps
from qjax.indexing import take
from qjax.pytrees import Array


def tabulate(features: Array, theta: Array) -> Array:
    return jax.lax.map(theta.T.__matmul__, features)


def offset(job: Job, features: Array, start: Array, steps: Steps) -> Array:
    """The sum of the block's increments, as [d, lane]. `start` is Φθ before them."""

    # A move is applied one turn of the loop after it is worked out, or XLA would copy θ in every turn.
    def turn(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        offset, move, phi = carry
        offset += move[:, None] * phi
        phi, fitted = take((features, start), take(steps.rows, k))
        residual = take(steps.rewards, k) + steps.bootstrap(k) - fitted - offset @ phi
        return offset, steps.stepsize(k) * residual, phi

    lanes, d = job.n_lanes, features.shape[1]
    nothing = jnp.zeros((lanes, d)), jnp.zeros(lanes), jnp.zeros(d)
    return jax.lax.fori_loop(0, steps.count + 1, turn, nothing)[0].T
