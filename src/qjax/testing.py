"""A test battery for update rules."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from jax.flatten_util import ravel_pytree

from qjax.engine import solve, solve_grid
from qjax.problems import Problem
from qjax.rules import IID, Markov, Rule, catalogue
from qjax.sampling import sample

_S, _A = 3, 2
_SETTINGS: dict[str, Any] = {"gamma": 0.8, "K": 200, "T": 3}


def check_rule(
    rule: Rule | str, *, stepsize: float = 0.05, theta0: Callable[[int], Any] | None = None
) -> None:
    """Run a rule on a small episodic problem with masks, and raise an AssertionError that names each fault.

    A rule that breaks the protocol raises the engine's TypeError. The battery cannot know what your rule
    should converge to: test that yourself. `theta0` makes the first parameters from the number of
    features, for a rule whose parameters are not a weight vector.
    """
    rule = catalogue.resolve(rule)
    if not isinstance(rule.sampling, Markov | IID):
        rule = dataclasses.replace(rule, sampling=Markov())  # the checks need one path for all their runs
    rng, key, d = np.random.default_rng(0), jax.random.key(0), _S * _A
    features = rng.normal(size=(d, d)) * (rng.random((d, d)) < 0.6) + np.eye(d)
    features /= np.linalg.norm(features, axis=1).max()
    allowed = np.arange(d).reshape(_S, _A) != 3
    P, R = rng.dirichlet(np.ones(_S), (_S, _A)), rng.normal(size=(_S, _A, _S))
    problem = Problem.from_arrays(
        P, R, features, allowed=allowed, terminated=np.arange(P.size).reshape(P.shape) % 7 == 1
    )
    start = rng.uniform(1, 2, d) if theta0 is None else theta0(d)
    path = sample(problem, key, 10_000, rule.sampling)

    def run(matrix: Any = features, source: Any = path, **changes: Any) -> Any:
        settings: Any = _SETTINGS | {"stepsize": stepsize, "rule": rule, "theta0": start} | changes
        return ravel_pytree(solve(problem.with_features(matrix), source, **settings).weights)[0]

    def same(a: Any, b: Any, tolerance: float = 1e-6) -> bool:
        return bool(np.abs(np.subtract(a, b)).max() <= tolerance * np.abs(b).max())

    with jax.enable_x64(False):
        creeping = np.asarray(run(stepsize=1e-8, K=3000))
    with jax.enable_x64(True):
        plain, exact = np.asarray(run()), np.asarray(run(stepsize=1e-8, K=3000))
        if not np.isfinite(plain).all():
            raise AssertionError(
                f"the rule {rule.name} gives weights that are not finite at stepsize {stepsize}"
            )
        moved = np.abs(exact - np.asarray(run(stepsize=1e-30, K=3000))).max()
        elsewhere = np.where(path.terminated, (np.asarray(path.next_states) + 1) % _S, path.next_states)
        grid = solve_grid(problem, key, **_SETTINGS, stepsize=[1e6, stepsize], rule=rule, theta0=start)
        slope = (run(stepsize=stepsize * (1 + 1e-7)) - run(stepsize=stepsize * (1 - 1e-7))) / (
            2e-7 * stepsize
        )
        holds = {
            "gives other weights when the same features are sparse": same(run(sp.csr_array(features)), plain),
            "gives other weights on a tabular problem than on identity features": same(
                run(None), run(np.eye(d))
            ),
            "reads the features of a forbidden action": all(
                same(run(np.where(allowed.reshape(-1, 1), features, sign * 50)), plain) for sign in (1, -1)
            ),
            "bootstraps from the next state after an episode has ended": same(
                run(source=dataclasses.replace(path, next_states=elsewhere)), plain
            ),
            "is changed by a diverging cell beside it": same(grid.weights[0, 1].ravel(), plain, 1e-4),
            "loses small steps in float32; return the increment itself, not new − old": bool(
                np.abs(creeping - exact).max() <= 0.1 * moved + 1e-6 * np.abs(exact).max()
            ),
            "has a gradient that differs from finite differences": np.allclose(
                jax.jacfwd(lambda x: run(stepsize=x))(stepsize),
                slope,
                1e-3,
                1e-5 * np.abs(plain).max() / stepsize,
            ),
        }
    if faults := [fault for fault, ok in holds.items() if not ok]:
        raise AssertionError(f"the rule {rule.name} " + ", and ".join(faults))
