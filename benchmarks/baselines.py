"""What a capable researcher would write instead of qjax, and the workloads to time it on.

Each baseline samples its own paths under the uniform behaviour policy and runs Algorithm 1. Neither
measures E1–E4, unless the plain scan is given the code for it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numba
import numpy as np


@dataclass(frozen=True)
class Workload:
    states: int
    actions: int
    features: int | None  # None is tabular
    seeds: int
    n_stepsizes: int
    n_gammas: int
    K: int
    T: int

    @property
    def updates(self) -> int:
        return self.seeds * self.n_stepsizes * self.n_gammas * self.K * self.T

    @property
    def stepsizes(self) -> np.ndarray:
        return np.geomspace(0.01, 0.3, self.n_stepsizes)

    @property
    def gammas(self) -> np.ndarray:
        return np.linspace(0.5, 0.95, self.n_gammas)

    def arrays(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """P[s, a, s'] with five successors a pair, R[s, a] and features[s, a, :]."""
        rng, S, A = np.random.default_rng(seed), self.states, self.actions
        P = np.zeros((S, A, S))
        for s, a in np.ndindex(S, A):
            P[s, a, rng.choice(S, min(S, 5), replace=False)] = rng.dirichlet(np.ones(min(S, 5)))
        R = rng.random((S, A))
        if self.features is None:
            return P, R, None
        F = rng.normal(size=(S, A, self.features))
        return P, R, F / np.abs(F).sum(-1).max()


WORKLOADS = {
    "grid": Workload(50, 4, 16, 64, 8, 8, 20_000, 5),
    "seeds": Workload(50, 4, 16, 256, 1, 1, 20_000, 5),
    "long": Workload(50, 4, 16, 2, 1, 1, 2**21, 2),
    "wide": Workload(200, 4, 64, 32, 8, 8, 10_000, 5),
    "tabular": Workload(500, 6, None, 16, 4, 4, 100_000, 5),
}
SHAPES = {
    "7 settings": Workload(50, 4, 16, 32, 7, 1, 20_000, 5),
    "33 settings, d = 20": Workload(40, 5, 20, 16, 11, 3, 20_000, 5),
    "one run": Workload(50, 4, 16, 1, 1, 1, 100_000, 5),
    "2 states, d = 1": Workload(2, 2, 1, 64, 3, 3, 50_000, 5),
    "d = 1,024": Workload(300, 4, 1024, 4, 3, 2, 10_000, 3),
    "600 states, d = 32, 3 settings": Workload(600, 4, 32, 16, 3, 1, 50_000, 5),
    "tabular, one setting": Workload(100, 4, None, 64, 1, 1, 50_000, 5),
    "tabular, 64 settings": Workload(200, 4, None, 16, 8, 8, 25_000, 5),
}
SHORT_LOOPS = {
    "10,000 seeds, K = 100, T = 10": Workload(20, 3, 8, 10_000, 1, 1, 100, 10),
    "256 runs, K = 100, T = 500": Workload(50, 4, 16, 16, 4, 4, 100, 500),
    "256 runs, K = 10, T = 2,000": Workload(50, 4, 16, 16, 4, 4, 10, 2000),
    "128 runs, K = 1, T = 10,000": Workload(50, 4, 16, 8, 4, 4, 1, 10_000),
    "4 runs, K = 10, T = 10,000": Workload(50, 4, 16, 4, 1, 1, 10, 10_000),
    "one run, K = 1, T = 10,000": Workload(50, 4, 16, 1, 1, 1, 1, 10_000),
    "800 pairs, d = 64, K = 4, T = 2,000": Workload(200, 4, 64, 8, 4, 4, 4, 2000),
    "3,000 pairs, tabular, K = 10, T = 500": Workload(500, 6, None, 8, 4, 4, 10, 500),
}
GPU_WORKLOADS = {
    "gpu-grid": Workload(50, 4, 16, 64, 16, 8, 4096, 4),
    "gpu-full": Workload(50, 4, 16, 2048, 32, 8, 4096, 4),
    "gpu-long": Workload(50, 4, 16, 8, 1, 1, 2**20, 2),
}


def plain_jax(w: Workload, seed: int = 0, terms: Callable | None = None) -> Callable[[], np.ndarray]:
    """Nested scans over pre-sampled paths, under three vmaps. `terms` is from `term_baselines`."""
    P, R, F = jax.tree.map(jnp.asarray, w.arrays(seed))
    S, A = R.shape
    cdf = jnp.cumsum(P.reshape(S, A * S) / A, -1)
    zero = jnp.zeros((S, A) if F is None else w.features)

    def run(key, alpha, gamma):
        def move(s, u):
            j = jnp.minimum((cdf[s] < u).sum(), A * S - 1)
            return j % S, (s, j // S, j % S)

        def outer(carry, key):
            target, s, measured = carry
            s, path = jax.lax.scan(move, s, jax.random.uniform(key, (w.K,)))
            r = 1 / (1 - gamma)
            V = jnp.clip(target if F is None else F @ target, -r, r).max(-1)

            def inner(theta, x):
                s, a, after = x
                y = R[s, a] + gamma * V[after]
                if F is None:
                    return theta.at[s, a].add(alpha * (y - theta[s, a])), None
                return theta + alpha * F[s, a] * (y - F[s, a] @ theta), None

            theta = jax.lax.scan(inner, zero, path, unroll=4)[0]
            measured, record = measure(measured, V, theta)
            return (theta, s, measured), record

        first, measure = terms(alpha, gamma) if terms else (None, lambda *_: (None, None))
        (theta, *_), records = jax.lax.scan(outer, (zero, 0, first), jax.random.split(key, w.T))
        return (theta, records) if terms else theta

    grid = jax.vmap(jax.vmap(jax.vmap(run, (None, None, 0)), (None, 0, None)), (0, None, None))
    call, keys = jax.jit(grid), jax.random.split(jax.random.key(0), w.seeds)
    return lambda: jax.block_until_ready(call(keys, w.stepsizes, w.gammas))


@numba.njit(parallel=True, fastmath=True)
def _shared_path(cdf, outcome, R, F, tabular, alpha, gamma, seeds, K, T):
    (S, A), L = R.shape, len(alpha)
    d = S * A if tabular else F.shape[1]
    out = np.zeros((seeds, d, L), np.float32)
    for n in numba.prange(seeds):
        np.random.seed(n)
        s, theta, e = 0, np.zeros((d, L), np.float32), np.zeros(L, np.float32)
        V = np.zeros((S, L), np.float32)
        for _ in range(T):
            Q = theta if tabular else F @ theta
            for x in range(S):
                for i in range(L):
                    r = 1 / (1 - gamma[i])
                    V[x, i] = gamma[i] * min(max(Q[x * A : x * A + A, i].max(), -r), r)
            theta = np.zeros((d, L), np.float32)
            for _ in range(K):
                j = outcome[s, np.searchsorted(cdf[s], np.random.random())]
                a, after = j // S, j % S
                pair, reward = s * A + a, R[s, a]
                if tabular:
                    for i in range(L):
                        theta[pair, i] += alpha[i] * (reward + V[after, i] - theta[pair, i])
                elif L == 1:
                    error = reward + V[after, 0]
                    for q in range(d):
                        error -= F[pair, q] * theta[q, 0]
                    error *= alpha[0]
                    for q in range(d):
                        theta[q, 0] += error * F[pair, q]
                else:
                    for i in range(L):
                        e[i] = reward + V[after, i]
                    for q in range(d):
                        f = F[pair, q]
                        for i in range(L):
                            e[i] -= f * theta[q, i]
                    for i in range(L):
                        e[i] *= alpha[i]
                    for q in range(d):
                        f = F[pair, q]
                        for i in range(L):
                            theta[q, i] += f * e[i]
                s = after
        out[n] = theta
    return out


def tuned_numba(w: Workload, seed: int = 0) -> Callable[[], np.ndarray]:
    """Threads over seeds; one path a seed, shared by its stepsizes and discounts in SIMD lanes."""
    P, R, F = w.arrays(seed)
    joint = P.reshape(w.states, -1) / w.actions
    outcome = np.array([np.flatnonzero(row) for row in joint])
    cdf = np.take_along_axis(joint, outcome, 1).cumsum(1)
    cdf[:, -1] = 1
    flat = np.zeros((1, 1)) if F is None else F.reshape(-1, w.features)
    alpha, gamma = np.repeat(w.stepsizes, w.n_gammas), np.tile(w.gammas, w.n_stepsizes)
    R, flat, alpha, gamma = (x.astype(np.float32) for x in (R, flat, alpha, gamma))
    return lambda: _shared_path(cdf, outcome, R, flat, F is None, alpha, gamma, w.seeds, w.K, w.T)
