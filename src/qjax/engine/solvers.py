"""`solve` and `solve_grid`: pure JAX, so they work under jit, vmap, scan and grad."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks, exact
from qjax.engine import arguments, batching, loops, measure, references, seeds, terms
from qjax.engine.derivatives import differentiable
from qjax.engine.job import Job, Length
from qjax.engine.outputs import Grid, Run
from qjax.metrics import resolve as resolve_metrics
from qjax.problems.problem import Problem, require_problem
from qjax.pytrees import Array
from qjax.rules import catalogue
from qjax.rules.protocol import Rule
from qjax.sampling import paths
from qjax.sampling.draws import key_words
from qjax.sampling.simulator import Simulator
from qjax.sampling.sources import Source
from qjax.sampling.transitions import Path

_HIDDEN_RUNS = 256  # assumed of a traced `solve`, which cannot tell how many a vmap makes of it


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
        stepsize: a number, or a function of the step such as an optax schedule.
        K: may be traced. Reverse-mode gradients need a concrete one.
        theta0: the first target weights θ̂₀. The default is zeros.
        radius: of the truncation. The default is ρ/(1−γ).
        backend: "scan", "regression" or "parallel" (in time). "auto" picks by device and shape.

    >>> from qjax.problems import two_state
    >>> run = solve(two_state(), jax.random.key(0), gamma=0.9, stepsize=1e-4, K=20_000, T=40)
    >>> round(float(run.weights[0]))
    12
    """
    stepsize, schedule = arguments.split_schedule(stepsize)
    gamma = checks.scalar("gamma", gamma, arguments.discounts)
    stepsize = checks.scalar("stepsize", stepsize, arguments.stepsizes)
    K, T = checks.scalar("K", K, arguments.lengths), checks.count("T", T, 0, checks.MAX_T)
    rule = catalogue.resolve(rule, radius, schedule)
    arguments.require_one_run(rule, "solve_grid or sweep")
    runs = _HIDDEN_RUNS if checks.is_traced(problem, key, gamma, stepsize, K, rule, theta0) else 1
    job = arguments.build_job(problem, rule, stepsize[None, None], gamma[None], theta0, backend, K, runs)
    size = 2 * (T + 1) * job.n_weights * arguments.float_type().itemsize
    checks.fits_in_memory(f"the history of T = {T:,} inner loops", size, "lower T")
    source: Source
    if isinstance(key, Path):
        source = paths.replay(problem, key, T if checks.is_traced(K) else int(K) * T, rule.sampling)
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
    metrics: Any = (),
    reference: exact.Reference | None = None,
) -> Grid:
    """Every combination of key, stepsize, γ and K, with the error and E1–E4 at each t, in one compiled call.

    Args:
        metrics: more to record: names from `qjax.metrics`, functions, or a dict of labels to either.
        reference: `qjax.exact.reference(problem, gamma)`. It is needed when the problem or γ is traced.

    The other arguments are those of `solve`, with a sequence allowed for `gamma`, `stepsize` and `K`.
    """
    stepsize, schedule = arguments.split_schedule(stepsize)
    gamma = checks.axis("gamma", gamma, arguments.discounts)
    stepsize = checks.axis("stepsize", stepsize, arguments.stepsizes)
    K, T = checks.axis("K", K, arguments.lengths), checks.count("T", T, 0, checks.MAX_T)
    words = key_words("keys", keys)
    if words.ndim > 2 or words.size == 0:
        raise ValueError(f"keys has shape {words.shape[:-1]}; it must be a non-empty vector of keys")
    rule, named = catalogue.resolve(rule, radius, schedule), resolve_metrics(metrics)
    shape = len(stepsize), len(gamma), *map(len, arguments.rule_axes(rule).values())
    runs = words.size // 2 * math.prod(shape) * len(K)
    require_problem(problem)
    size = 2 * runs * ((6 + len(named)) * (T + 1) + problem.n_features) * arguments.float_type().itemsize
    checks.fits_in_memory(f"the results of {runs:,} runs with T = {T:,}", size, "use fewer keys or settings")
    if reference is None:
        reference = references.build(problem, gamma)
        fits: Any = True, True
    else:
        problem, gamma = references.held_constant((problem, gamma))
        fits = references.fits(reference, problem, gamma)
    job = arguments.build_job(problem, rule, stepsize[:, None], gamma, theta0, backend, K, words.size // 2)
    grid = differentiable(_GridSolver(shape), arguments.measured(job, reference, named), words, K, T)
    if not checks.is_traced(fits):
        return grid

    # A traced mismatch cannot be refused, so what it would falsify is NaN.
    def spoiled(fields: tuple[str, ...], ok: Array) -> dict[str, Any]:
        return jax.tree.map(
            lambda x: jnp.where(ok, x, jnp.nan), {name: getattr(grid, name) for name in fields}
        )

    return grid._replace(
        **spoiled(("error", "E1", "metrics"), fits[0]), **spoiled(("E2", "E3", "E4"), fits[0] & fits[1])
    )


def _solve(job: Job, source: Source, K: Length | int, T: int) -> Run:
    def run(job: Job, source: Source, K: Length | int) -> Any:
        last, history = loops.run(job, source, K, T, lambda snapshot: snapshot.weights)
        return last.weights, history, job.estimate(measure.tabulate(job, last.weights)), last.diverged

    weights, history, q, diverged = batching.one_run(run, job, source, K)
    allowed = job.problem.allowed
    q = jnp.where(allowed, q.reshape(allowed.shape), -jnp.inf)
    return Run(weights, history, q, diverged)._by(job.backend)


@dataclasses.dataclass(frozen=True)
class _GridSolver:
    shape: tuple[int, ...]  # of the lanes

    def __call__(self, job: Job, keys: Array, Ks: Length | tuple[int, ...], T: int) -> Grid:
        return batching.as_loop(job, functools.partial(self._run, T=T), keys, Ks)

    def _run(self, job: Job, keys: Array, Ks: Length | tuple[int, ...], T: int) -> Grid:
        lanes, keys = np.arange(job.n_lanes), keys.reshape(-1, 2)

        def all_seeds(K: Length | int) -> measure.Record:
            def run(job: Job, source: Source) -> measure.Record:
                last, records = loops.run(job, source, K, T, measure.record)
                return records | {"weights": measure.flat_weights(last.weights)}

            def in_lanes(chosen: Array) -> measure.Record:
                return seeds.each(job.select(chosen), Simulator(keys), run)

            if job.shares_paths:
                return in_lanes(lanes)
            apart = (
                jax.lax.map(in_lanes, lanes[:, None]) if job.on_cpu else jax.vmap(in_lanes)(lanes[:, None])
            )
            return seeds.together(apart)

        # The values of K run in turn. Under vmap they would all take as long as the largest.
        if isinstance(Ks, Length):
            results = jax.lax.map(all_seeds, Ks)
        else:
            results = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(all_seeds, Ks))
        if terms.measured(job):
            results["E1"] = jnp.broadcast_to(
                terms.value_iteration_error(job.select(lanes), T), results["E2"].shape
            )

        def arranged(x: Array) -> Array:  # from [K, seed, t or d, lane]
            return x.transpose(1, 3, 0, 2).reshape(x.shape[1], *self.shape, x.shape[0], x.shape[2])

        results = jax.tree.map(arranged, results)
        fields = {name: results.pop(name, None) for name in Grid._fields if name != "metrics"}
        return Grid(**fields, metrics=results)._by(job.backend)
