"""Synchronous Q-learning at the rate 1 / (1 + (1 − γ) t) in Numba and plain JAX, and the workloads."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numba
import numpy as np

import qjax


@numba.njit(parallel=True, fastmath=True)
def synchronous_numba(cdf, R, gammas, seeds, steps):
    """cdf is [gamma, s, a, s']."""
    S, A = R.shape
    out = np.zeros((seeds, len(gammas), S, A))
    for n in numba.prange(seeds):
        np.random.seed(n)
        V = np.zeros(S)
        for g, gamma in enumerate(gammas):
            Q = out[n, g]
            for t in range(1, steps + 1):
                rate = 1 / (1 + (1 - gamma) * t)
                for s in range(S):
                    V[s] = Q[s, 0]
                    for a in range(1, A):
                        V[s] = max(V[s], Q[s, a])
                for s in range(S):
                    for a in range(A):
                        u, after = np.random.random(), 0
                        for x in range(S - 1):
                            after += u >= cdf[g, s, a, x]
                        Q[s, a] += rate * (R[s, a] + gamma * V[after] - Q[s, a])
    return out


@numba.njit(parallel=True, fastmath=True)
def sparse_numba(cdf, successor, R, gammas, seeds, steps):
    """cdf and successor are [s, a, outcome]."""
    S, A, outcomes = cdf.shape
    out = np.zeros((seeds, len(gammas), S, A))
    for n in numba.prange(seeds):
        np.random.seed(n)
        V = np.zeros(S)
        for g, gamma in enumerate(gammas):
            Q = out[n, g]
            for t in range(1, steps + 1):
                rate = 1 / (1 + (1 - gamma) * t)
                for s in range(S):
                    V[s] = Q[s, 0]
                    for a in range(1, A):
                        V[s] = max(V[s], Q[s, a])
                for s in range(S):
                    for a in range(A):
                        u, drawn = np.random.random(), 0
                        for x in range(outcomes - 1):
                            drawn += u >= cdf[s, a, x]
                        Q[s, a] += rate * (R[s, a] + gamma * V[successor[s, a, drawn]] - Q[s, a])
    return out


@dataclass(frozen=True)
class Workload:
    garnet: tuple[int, int] | None  # states and actions, with five successors a pair. None is Wainwright's.
    n_gammas: int
    seeds: int
    steps: int

    @property
    def gammas(self) -> np.ndarray:
        return np.linspace(0.9, 0.6, self.n_gammas)

    @property
    def updates(self) -> int:
        return np.prod(self.garnet or (5, 2)) * self.n_gammas * self.seeds * self.steps

    def problem(self) -> object:
        return qjax.problems.garnet(*self.garnet) if self.garnet else qjax.problems.wainwright

    def numba(self) -> Callable[[], np.ndarray]:
        problem = self.problem()
        models = [qjax.exact.Model(problem(gamma) if callable(problem) else problem) for gamma in self.gammas]
        (S, A), rest = models[0].shape, (models[0].reward, self.gammas, self.seeds, self.steps)
        if S <= 100:
            cdf = np.array([model.transition.toarray().reshape(S, A, S).cumsum(-1) for model in models])
            return lambda: synchronous_numba(cdf, *rest)
        cdf, successor = problem.probability[..., :5].cumsum(-1), problem.next_state[..., :5].copy()
        return lambda: sparse_numba(cdf, successor, *rest)

    def plain_jax(self) -> Callable[[], object]:
        """On a Garnet."""
        problem = self.problem()
        cdf, successor = jnp.cumsum(problem.probability[..., :4], -1), jnp.asarray(problem.next_state)
        R = jnp.asarray(qjax.exact.Model(problem).reward)

        def run(key, gamma):
            def step(q, t):
                drawn = (cdf < jax.random.uniform(jax.random.fold_in(key, t), (*R.shape, 1))).sum(-1)
                after = jnp.take_along_axis(successor, drawn[..., None], -1)[..., 0]
                return q + (R + gamma * q.max(1)[after] - q) / (1 + (1 - gamma) * t), None

            return jax.lax.scan(step, jnp.zeros_like(R), jnp.arange(1, self.steps + 1))[0]

        return self._vmapped(run)

    def vmapped_solve(self) -> Callable[[], object]:
        solve = functools.partial(qjax.synchronous.solve, self.problem(), steps=self.steps)
        return self._vmapped(lambda key, gamma: solve(key, gamma=gamma).q)

    def _vmapped(self, run: Callable) -> Callable[[], object]:
        call = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))
        keys = jax.random.split(jax.random.key(0), self.seeds)
        return lambda: jax.block_until_ready(call(keys, self.gammas))


WORKLOADS = {
    "Wainwright": Workload(None, 7, 512, 10_000),
    "small Garnet": Workload((10, 3), 7, 256, 10_000),
    "large Garnet": Workload((1000, 10), 7, 8, 1000),
    "large Garnet, one γ": Workload((1000, 10), 1, 16, 2000),
}
