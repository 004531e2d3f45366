"""A synchronous run as a job of the engine, whose inner loops are the stretches between checkpoints."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax import checks, devices
from qjax.engine import arguments, batching, inner, loops
from qjax.engine.derivatives import differentiable
from qjax.engine.job import Job, Length
from qjax.engine.loops import Carry
from qjax.problems.problem import Problem, require_problem, trimmed
from qjax.pytrees import Array
from qjax.rules import catalogue
from qjax.rules.rates import Band
from qjax.rules.synchronous_protocol import AsEngineRule
from qjax.sampling import paths
from qjax.sampling.every_pair import MAX_STEPS
from qjax.sampling.sources import Generator

_CHECKED_STEPS = 2048  # evenly spaced, and as many log-spaced


class Run(NamedTuple):
    q: Array  # [s, a]: the last estimate, and -inf for a forbidden action
    q_history: Array  # [checkpoint, s, a]
    steps: Array  # [checkpoint]: the samples drawn a pair, from 0
    diverged: Array


def solve(
    problem: Problem,
    key: Any,
    *,
    gamma: Any,
    steps: int,
    rule: Any = "q_learning",
    stepsize: Any = None,
    q0: Any = None,
    per_decade: int = 40,
) -> Run:
    """One synchronous run. It works under jit, vmap, scan and grad. The problem's features are not used.

    Args:
        steps: each draws one sample for every pair.
        stepsize: a constant rate, a schedule, or a function of the step such as an optax schedule.
            The default is the rule's usual rate.
        q0: the first estimate [s, a]. The default is zeros.
        per_decade: the number of log-spaced checkpoints.

    >>> from qjax.problems import li
    >>> run = solve(li(0.5), jax.random.key(0), gamma=0.5, steps=100_000)
    >>> [round(value, 1) for value in run.q[:, 0].tolist()]
    [0.0, 1.5, 1.5, 2.0]
    """
    gamma, steps = (
        checks.scalar("gamma", gamma, arguments.discounts),
        checks.count("steps", steps, 1, MAX_STEPS),
    )
    rule = resolve(rule, stepsize)
    arguments.require_one_run(rule, "sweep")
    stepsize = checks.scalar("stepsize", stepsize if is_constant(stepsize) else 1.0, arguments.stepsizes)
    job = build_job(tabular(problem), rule, stepsize[None, None], gamma[None], q0, steps)
    at = checkpoints(np.array([steps]), per_decade)
    size = 2 * len(at) * job.n_weights * arguments.float_type().itemsize
    checks.fits_in_memory(f"the history at {len(at):,} checkpoints", size, "lower per_decade")
    q, history, diverged = differentiable(_solve, job, Generator(paths.simulator(key).key), np.diff(at), 0)
    # A count past 32 bits would wrap on leaving a jitted function.
    return Run(q, history, at if steps < 2**31 else at.astype(float), diverged)


def resolve(rule: Any, stepsize: Any) -> AsEngineRule:
    return catalogue.resolve_synchronous(rule, arguments.split_schedule(stepsize)[1], is_constant(stepsize))


def is_constant(stepsize: Any) -> bool:
    return stepsize is not None and not callable(stepsize)


def tabular(problem: Problem) -> Problem:
    return require_problem(problem).with_features(None)


def checkpoints(ends: np.ndarray, per_decade: Any) -> np.ndarray:
    """0, the whole numbers nearest to a log-spaced grid, and `ends`."""
    per_decade = checks.count("per_decade", per_decade, 1, 10_000)
    grid = np.rint(10 ** (np.arange(math.ceil(per_decade * math.log10(ends.max()))) / per_decade))
    return np.unique(np.concatenate([[0], grid.astype(np.int64), ends]))


def build_job(problem: Problem, rule: Any, stepsize: Array, gamma: Array, q0: Any, steps: int) -> Job:
    schedule = rule.rule.schedule
    if isinstance(schedule, Band) and schedule.T is None:
        band = dataclasses.replace(schedule, T=np.float64(checks.count("steps", steps, 2, MAX_STEPS)))
        rule = AsEngineRule(dataclasses.replace(rule.rule, schedule=band))
    job = arguments.build_job(trimmed(problem), rule, stepsize, gamma, q0, "scan")
    if not checks.is_traced(job.lanes.gamma, job.lanes.stepsize, job.rule):
        _require_rates(job, steps)
    return job


def _require_rates(job: Job, steps: int) -> None:
    at = np.unique(np.rint([np.linspace(1, steps, _CHECKED_STEPS), np.geomspace(1, steps, _CHECKED_STEPS)]))
    rule: Any = job.rule_with({i: values[:, None] for i, values in job.lanes.fields.items()})
    schedule, gamma, rates = rule.rule.schedule, job.lanes.gamma[:, None], job.lanes.stepsize[:, None]
    if isinstance(schedule, Band):
        c1, c2 = np.broadcast_arrays(schedule.c1, schedule.c2)
        checks.require("the band's c1", c1.min(), np.all(c1 >= c2), "at least c2, or the band is empty")
    if schedule is not None:
        with jax.ensure_compile_time_eval():
            padded = np.pad(at, (0, 2 * _CHECKED_STEPS - len(at)), "edge")  # one shape, so one compilation
            factors = _factors(schedule, padded - 1, gamma)
        if checks.is_traced(factors):  # the schedule closes over a mapped value
            return
        rates = rates * np.asarray(factors)[:, : len(at)]
    lane, k = np.unravel_index(np.argmin(ok := (rates > 0) & (rates <= 1)), rates.shape)
    where = f" at step {at[k]:,.0f} with gamma = {gamma[lane, 0]:g}" if schedule is not None else ""
    checks.require(f"the rate{where}", rates[lane, k], ok.all(), "in (0, 1]")


@jax.jit
def _factors(schedule: Any, k: Array, gamma: Array) -> Array:
    return jax.vmap(lambda k: jnp.broadcast_to(schedule.at(k, gamma), gamma.shape)[:, 0], out_axes=1)(k)


def _solve(job: Job, source: Generator, lengths: Length | tuple[int, ...], _: int) -> tuple[Array, ...]:
    with jax.default_matmul_precision(devices.matmul_precision()):
        *tables, diverged = batching.one_run(_run, job, source, lengths)
    allowed = job.problem.allowed
    q, history = (jnp.where(allowed, x.reshape(*x.shape[:-1], *allowed.shape), -jnp.inf) for x in tables)
    return q, history, diverged


def _run(job: Job, source: Generator, lengths: Length | tuple[int, ...]) -> tuple[Array, ...]:
    """The last estimate comes apart from the history, so that a jit that uses no history keeps none."""
    stretches: Any
    kept: Any
    if isinstance(lengths, Length):
        stretches, kept = lengths, slice(None)

        def blocks(K: Length) -> inner.Blocks:
            return inner.some_blocks(K, 0, K.stop)
    else:
        # To be reversed, every stretch has one length, so the long ones are cut.
        ends, most = np.cumsum(lengths), math.isqrt(sum(lengths))
        cuts = np.union1d(ends, np.arange(most, ends[-1], most))
        stretches, kept = np.diff(cuts, prepend=0), cuts.searchsorted(ends)
        blocks = functools.partial(inner.single_steps, most=most)

    def stretch(carry: Carry, length: Any) -> tuple[Carry, Array]:
        carry = loops.turn(job, loops.run_blocks(job, source, carry, blocks(length)), None)
        return carry, carry.latest.weights

    first = loops.start(job, source)
    last, history = jax.lax.scan(
        stretch if isinstance(lengths, Length) else jax.checkpoint(stretch), first, stretches
    )
    history = jnp.concatenate([first.latest.weights[None], history[kept]])
    return last.latest.weights, history, last.latest.diverged
