"""Algorithm 1 on sparse tables, as a plain vmapped scan that touches only the non-zero features."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from baselines import Workload

import qjax

TILINGS = 8
WORKLOADS = {
    "100 states, d = 128": Workload(100, 4, 128, 16, 4, 4, 20_000, 5),
    "3,000 states, d = 512": Workload(3000, 4, 512, 16, 3, 1, 50_000, 5),
    "10,000 states, tabular, 64 seeds": Workload(10_000, 4, None, 64, 1, 1, 100_000, 4),
    "100,000 states, tabular, 4 seeds": Workload(100_000, 4, None, 4, 1, 1, 1_000_000, 5),
    "the same, 32 seeds": Workload(100_000, 4, None, 32, 1, 1, 400_000, 2),
    "the same, 8 seeds × 16 settings": Workload(100_000, 4, None, 8, 4, 4, 200_000, 2),
}


def problem(w: Workload) -> qjax.Problem:
    """A Garnet. Its features are tabular, or one random tile from each of a few tilings."""
    garnet, pairs = qjax.problems.garnet(w.states, w.actions), w.states * w.actions
    if w.features is None:
        return garnet.with_features(None)
    tiles = w.features // TILINGS
    columns = np.random.default_rng(0).integers(tiles, size=(pairs, TILINGS)) + tiles * np.arange(TILINGS)
    entries = np.full(columns.size, 1 / TILINGS), (np.arange(pairs).repeat(TILINGS), columns.ravel())
    return garnet.with_features(sp.csr_array(entries, shape=(pairs, w.features)))


def plain_jax(w: Workload, made: qjax.Problem) -> Callable[[], object]:
    S, A, phi = w.states, w.actions, made.features.to_host()
    tables = (
        (made.probability[..., :5].reshape(S, -1) / A).cumsum(1),
        made.next_state[..., :5].reshape(S, -1),
        qjax.exact.Model(made).reward.ravel(),
        phi.indices.reshape(S * A, -1),
        phi.data.reshape(S * A, -1),
    )

    def run(tables, key, alpha, gamma):
        cdf, successor, R, index, value = tables
        zero, r = jnp.zeros(phi.shape[1]), 1 / (1 - gamma)

        def move(s, u):
            j = jnp.minimum((cdf[s] < u).sum(), 5 * A - 1)
            return successor[s, j], (s * A + j // 5, successor[s, j])

        def outer(carry, key):
            target, s = carry
            s, path = jax.lax.scan(move, s, jax.random.uniform(key, (w.K,)))
            V = jnp.clip((value * target[index]).sum(1), -r, r).reshape(S, A).max(1)

            def inner(theta, x):
                pair, after = x
                residual = R[pair] + gamma * V[after] - value[pair] @ theta[index[pair]]
                return theta.at[index[pair]].add(alpha * residual * value[pair]), None

            return (jax.lax.scan(inner, zero, path, unroll=4)[0], s), None

        return jax.lax.scan(outer, (zero, 0), jax.random.split(key, w.T))[0][0]

    for axes in (None, None, None, 0), (None, None, 0, None), (None, 0, None, None):
        run = jax.vmap(run, axes)
    call, tables, keys = jax.jit(run), jax.device_put(tables), jax.random.split(jax.random.key(0), w.seeds)
    return lambda: jax.block_until_ready(call(tables, keys, w.stepsizes, w.gammas))
