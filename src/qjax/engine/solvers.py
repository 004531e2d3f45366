"""`solve` and `solve_grid`: pure JAX, so they work under jit, vmap, scan and grad."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks, exact
from qjax.engine import arguments, backends, loops, measure
from qjax.engine.derivatives import differentiable
from qjax.engine.job import Job, Length
from qjax.problems.problem import Problem
from qjax.pytrees import Array
from qjax.rules.protocol import Rule
from qjax.sampling import paths
from qjax.sampling.draws import key_words
from qjax.sampling.sources import Path, Simulator, Source


class Run(NamedTuple):
    weights: Array  # [d]: θ̂_T, never clipped
    weight_history: Array  # [T + 1, d]
    q: Array  # [s, a]: the estimate Q̂_T, and -inf for a forbidden action
    diverged: Array  # if true, `q` means nothing, even where clipping made it finite


class Grid(NamedTuple):
    """Each field is [seed, stepsize, gamma, K, t]; `weights` ends in d. An undefined term is None."""

    error: Array
    E1: Array | None
    E2: Array | None
    E3: Array | None
    E4: Array | None
    diverged: Array
    weights: Array


def solve(
    problem: Problem,
    key: Any,
    *,
    gamma: Any,
    stepsize: Any,
    K: Any,
    T: int,
    rule: Rule | str = "truncated_target",
    theta0: Any = None,
    radius: Any = None,
    backend: str = "auto",
) -> Run:
    """One run of T inner loops of K steps.

    Args:
        key: a JAX key, or a `Path` of at least K·T transitions to learn from.
        K: may be traced. Reverse-mode gradients need a concrete one.
        theta0: the first target weights θ̂₀. The default is zeros.
        radius: of the truncation. The default is ρ/(1−γ).

    >>> from qjax.problems import two_state
    >>> run = solve(two_state(), jax.random.key(0), gamma=0.9, stepsize=1e-4, K=20_000, T=40)
    >>> round(float(run.weights[0]))
    12
    """
    gamma = checks.scalar("gamma", gamma, arguments.discounts)
    stepsize = checks.scalar("stepsize", stepsize, arguments.stepsizes)
    K, T = checks.scalar("K", K, arguments.lengths), checks.count("T", T, 0, checks.MAX_T)
    job = arguments.build_job(
        problem, stepsize[None], gamma[None], rule=rule, radius=radius, theta0=theta0, backend=backend
    )
    size = 2 * (T + 1) * problem.n_features * arguments.float_type().itemsize
    checks.fits_in_memory(f"the history of T = {T:,} inner loops", size, "lower T")
    source: Source
    if isinstance(key, Path):
        source = paths.replay(problem, key, T if checks.is_traced(K) else int(K) * T)
    else:
        source = paths.simulator(key)
    return differentiable(_solve, job, source, K, T)


def solve_grid(
    problem: Problem,
    keys: Any,
    *,
    gamma: Any,
    stepsize: Any,
    K: Any,
    T: int,
    rule: Rule | str = "truncated_target",
    theta0: Any = None,
    radius: Any = None,
    backend: str = "auto",
    reference: exact.Reference | None = None,
) -> Grid:
    """Every combination of key, stepsize, γ and K, with the error and E1–E4 at each t, in one compiled call.

    `reference` is `qjax.exact.reference(problem, gamma)`. It is needed when the problem or γ is traced.
    The other arguments are those of `solve`, with a sequence allowed for `gamma`, `stepsize` and `K`.
    """
    gamma = checks.axis("gamma", gamma, arguments.discounts)
    stepsize = checks.axis("stepsize", stepsize, arguments.stepsizes)
    K, T = checks.axis("K", K, arguments.lengths), checks.count("T", T, 0, checks.MAX_T)
    words = key_words("keys", keys)
    if words.ndim > 2 or words.size == 0:
        raise ValueError(f"keys has shape {words.shape[:-1]}; it must be a non-empty vector of keys")
    job = arguments.build_job(
        problem, stepsize, gamma, rule=rule, radius=radius, theta0=theta0, backend=backend
    )
    runs = words.size // 2 * job.n_lanes * len(K)
    size = 2 * runs * (6 * (T + 1) + problem.n_features) * arguments.float_type().itemsize
    checks.fits_in_memory(f"the results of {runs:,} runs with T = {T:,}", size, "use fewer keys or settings")
    job = dataclasses.replace(job, reference=_matching_reference(problem, gamma, reference))
    return differentiable(_solve_grid, job, words, K, T)


def _matching_reference(problem: Problem, gamma: Array, reference: Any) -> exact.Reference:
    if reference is None:
        if checks.is_traced(problem, gamma):
            raise TypeError(
                "the problem or gamma is traced, so pass reference=qjax.exact.reference(problem, gamma), "
                "computed outside the transformation"
            )
        return exact.reference(problem, gamma)
    if not isinstance(reference, exact.Reference):
        raise TypeError(f"reference must come from qjax.exact.reference, not {reference!r:.80}")
    checks.shaped("reference.optimal", reference.optimal, (problem.allowed.size, len(gamma)))
    if not checks.is_traced(gamma, reference.gamma):
        same = np.abs(gamma - np.asarray(reference.gamma)) < 1e-7
        checks.require("reference.gamma", reference.gamma, same, f"the same as gamma, {gamma}")
    return reference


def _solve(job: Job, source: Source, K: Length | int, T: int) -> Run:
    last, history = loops.run(job, source, K, T, lambda snapshot: snapshot.weights[..., 0])
    allowed = job.problem.allowed
    q = measure.estimate(job, job.problem.features @ last.weights).reshape(allowed.shape)
    return Run(history[-1], history, jnp.where(allowed, q, -jnp.inf), last.diverged[0])


def _solve_grid(job: Job, keys: Array, Ks: Length | tuple[int, ...], T: int) -> Grid:
    assert job.reference is not None
    n_gammas = len(job.reference.gamma)
    job = dataclasses.replace(job, reference=job.reference.select(np.arange(job.n_lanes) % n_gammas))

    def one_seed(K: Length | int, key: Array) -> tuple[measure.Record, Array]:
        last, records = loops.run(job, Simulator(key), K, T, measure.record)
        return records, last.weights

    def all_seeds(K: Length | int) -> Any:
        return over_seeds(functools.partial(one_seed, K), keys.reshape(-1, 2))

    # The values of K run in turn. Under vmap they would all take as long as the largest.
    if isinstance(Ks, Length):
        results = jax.lax.map(all_seeds, Ks)
    else:
        results = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(all_seeds, Ks))
    records, weights = results
    E1 = None
    if measure.measures_terms(job):
        E1 = jnp.broadcast_to(measure.value_iteration_error(job, T), records.error.shape)

    def arranged(x: Array) -> Array:  # from [K, seed, t or d, lane]
        return x.reshape(*x.shape[:3], -1, n_gammas).transpose(1, 3, 4, 0, 2)

    return jax.tree.map(arranged, Grid(**records._asdict(), E1=E1, weights=weights))


def over_seeds(function: Callable[[Any], Any], seeds: Any) -> Any:
    """A CPU is fastest one seed at a time, and an accelerator with all of them at once."""
    return jax.lax.map(function, seeds) if backends.on_cpu() else jax.vmap(function)(seeds)
