"""What the benchmarks share: qjax's calls on a workload, the race, and tables."""

import time
from collections.abc import Callable

import jax
import numpy as np
from baselines import Workload

import qjax


def problem(w: Workload) -> qjax.Problem:
    return qjax.Problem.from_arrays(*w.arrays(), action_axis=1)


def sweep(w: Workload, made: qjax.Problem | None = None, **changes: object) -> Callable[[], object]:
    """A whole call, as a user makes it: exact answers, simulation, terms, bounds and labels."""
    made = made or problem(w)
    settings = {"gamma": w.gammas, "stepsize": w.stepsizes, "K": w.K, "T": w.T, "seeds": w.seeds} | changes
    return lambda: qjax.sweep(made, **settings, progress=False)


def solve_grid(w: Workload, made: qjax.Problem | None = None) -> Callable[[], object]:
    """With the terms, and with its reference made beforehand."""
    made, keys = made or problem(w), jax.random.split(jax.random.key(0), w.seeds)
    settings = {"gamma": w.gammas, "stepsize": w.stepsizes, "K": w.K, "T": w.T}
    reference = qjax.exact.reference(made, w.gammas)
    return lambda: jax.block_until_ready(qjax.solve_grid(made, keys, **settings, reference=reference))


def vmapped_solve(w: Workload, made: qjax.Problem | None = None) -> Callable[[], object]:
    """`solve` under the three vmaps that the plain baseline has."""

    def run(made, key, stepsize, gamma):
        return qjax.solve(made, key, gamma=gamma, stepsize=stepsize, K=w.K, T=w.T).weights

    for axes in (None, None, None, 0), (None, None, 0, None), (None, 0, None, None):
        run = jax.vmap(run, axes)
    call, made = jax.jit(run), jax.device_put(made or problem(w))
    keys = jax.random.split(jax.random.key(0), w.seeds)
    return lambda: jax.block_until_ready(call(made, keys, w.stepsizes, w.gammas))


def seconds(call: Callable[[], object], pause: float = 0.2) -> float:
    time.sleep(pause)  # the previous contestant's threads spin for a while
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(*calls: Callable[[], object], repeats: int, pause: float = 0.2) -> tuple[np.ndarray, np.ndarray]:
    """Each call's median warm time, and what its first call took beyond that. They take turns."""
    jax.clear_caches()
    times = np.array([[seconds(call, pause) for call in calls] for _ in range(repeats + 1)])
    warm = np.median(times[1:], 0)
    return warm, times[0] - warm


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.2g}×" if theirs < 10 * ours else f"{theirs / ours:.0f}×"


def table(*headings: str) -> Callable[..., None]:
    """Start a Markdown table, and return what prints a row of it."""

    def row(*cells: object) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    row(*headings)
    print("|---" + "|--:" * (len(headings) - 1) + "|")
    return row
