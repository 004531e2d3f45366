"""Each rule as a researcher would write it: a scan over a pre-sampled path, under three vmaps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from baselines import Workload

import qjax
from qjax import rules

ETA, BETA, CLIP, RIDGE, HIDDEN = 0.1, 0.05, 1.0, 1e-4, 16


def network(theta, phi):
    return jnp.tanh(phi @ theta[0]) @ theta[1]


def network_start(d: int):
    rng = np.random.default_rng(0)
    return rng.normal(size=(d, HIDDEN)).astype("float32"), rng.normal(size=HIDDEN).astype("float32") / 4


# The same rules in qjax, with the same constants.
RULES = {
    "truncated_target": rules.TruncatedTarget(),
    "target": rules.Target(),
    "clipped_error": rules.ClippedError(CLIP),
    "fitted": rules.FittedQ(),
    "semi_gradient": rules.SemiGradient(),
    "regularized": rules.Regularized(ETA),
    "zhang": rules.Zhang(BETA, ETA, 200, 100),
    "coupled": rules.Coupled(BETA),
    "greedy_gq": rules.GreedyGQ(BETA),
    "double": rules.Double(),
    "zap": rules.Zap(ridge=RIDGE),
    "network": rules.AnyFunction(lambda theta, pair: network(theta, pair.phi)),
}


def ball(x, radius):
    return x * jnp.minimum(1, radius / jnp.linalg.norm(x))


def plain(name: str, w: Workload) -> Callable[[], object]:
    P, R, F = jax.tree.map(jnp.asarray, w.arrays())
    (S, A), d = R.shape, w.features
    cdf, zero = jnp.cumsum(P.reshape(S, A * S) / A, -1), jnp.zeros(d)
    stationary = qjax.exact.stationary(qjax.Problem.from_arrays(*w.arrays()))

    def run(key, alpha, gamma):
        r = 1 / (1 - gamma)

        def move(s, u):
            j = jnp.minimum((cdf[s] < u).sum(), A * S - 1)
            return j % S, (s, j // S, j % S)

        def update(state, x, V):
            s, a, after, coin, n = x
            phi, reward, following = F[s, a], R[s, a], F[after]

            def delta(theta, target):
                return reward + gamma * (following @ target).max() - phi @ theta

            def greedy(theta):
                return following[(following @ theta).argmax()]

            match name:
                case "truncated_target" | "target":
                    return state + alpha * (reward + gamma * V[after] - phi @ state) * phi
                case "clipped_error":
                    return (
                        state + alpha * jnp.clip(reward + gamma * V[after] - phi @ state, -CLIP, CLIP) * phi
                    )
                case "semi_gradient":
                    return state + alpha * delta(state, state) * phi
                case "regularized":
                    return state + alpha * (delta(state, state) * phi - ETA * state)
                case "zhang":
                    v, theta = state
                    return v + alpha * (delta(v, theta) * phi - ETA * v), ball(
                        theta + BETA * (ball(v, 100) - theta), 200
                    )
                case "coupled":
                    v, u = state
                    return v + BETA * delta(v, u) * phi, u + alpha * (phi * (phi @ v) - u)
                case "greedy_gq":
                    theta, v = state
                    error, expected = delta(theta, theta), phi @ v
                    return theta + alpha * (error * phi - gamma * expected * greedy(theta)), v + BETA * (
                        error - expected
                    ) * phi
                case "double":
                    own, other = jnp.where(coin, *state), jnp.where(coin, *state[::-1])
                    own += alpha * (reward + gamma * greedy(own) @ other - phi @ own) * phi
                    return jnp.where(coin, own, other), jnp.where(coin, other, own)
                case "zap":
                    theta, M = state
                    M += n**-0.85 * (jnp.outer(phi, gamma * greedy(theta) - phi) - M)
                    direction = jnp.linalg.solve(M.T @ M + RIDGE * jnp.eye(d), M.T @ phi)
                    return theta - alpha * direction * delta(theta, theta) / n, M
                case "network":
                    gradient = jax.grad(
                        lambda theta: (reward + gamma * V[after] - network(theta, phi)) ** 2 / 2
                    )(state)
                    return optax.apply_updates(state, jax.tree.map(lambda g: -alpha * g, gradient))

        def outer(carry, x):
            (state, s), (key, t) = carry, x
            u, coins = (
                jax.random.uniform(key, (w.K,)),
                jax.random.bernoulli(jax.random.fold_in(key, 1), shape=(w.K,)),
            )
            V = None
            if name in ("truncated_target", "target", "clipped_error", "fitted", "network"):
                V = (network(state, F) if name == "network" else F @ state).max(-1)
                V = V if name in ("target", "clipped_error") else jnp.clip(V, -r, r)
                state = state if name == "network" else zero
            if name == "fitted":  # no scan is needed, and the cells share one factorisation
                starts = jax.random.choice(jax.random.fold_in(key, 2), S, (w.K,), p=stationary)
                states, actions, afters = jax.vmap(move)(starts, u)[1]
                X = F[states, actions]
                return (jnp.linalg.pinv(X.T @ X) @ (X.T @ (R[states, actions] + gamma * V[afters])), s), None
            s, path = jax.lax.scan(move, s, u)
            steps = *path, coins, t * w.K + jnp.arange(1.0, w.K + 1)
            return (
                jax.lax.scan(lambda state, x: (update(state, x, V), None), state, steps, unroll=4)[0],
                s,
            ), None

        start = (zero, zero) if name in ("zhang", "coupled", "greedy_gq", "double") else zero
        start = {"zap": (zero, jnp.zeros((d, d))), "network": network_start(d)}.get(name, start)
        return jax.lax.scan(outer, (start, 0), (jax.random.split(key, w.T), jnp.arange(w.T)))[0][0]

    grid = jax.vmap(jax.vmap(jax.vmap(run, (None, None, 0)), (None, 0, None)), (0, None, None))
    call, keys = jax.jit(grid), jax.random.split(jax.random.key(0), w.seeds)
    return lambda: jax.block_until_ready(call(keys, w.stepsizes, w.gammas))
