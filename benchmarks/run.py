"""Time qjax beside the baselines, in one run.

Usage: python benchmarks/run.py [PART ...]. The parts are listed at the end; the default is all of them.
"""

import dataclasses
import functools
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import rule_baselines
import sparse_baselines
import synchronous_baselines
import term_baselines
from baselines import SHAPES, SHORT_LOOPS, WORKLOADS, plain_jax, tuned_numba
from features import results
from timing import race, ratio, seconds, solve_grid, sweep, table, vmapped_solve

import qjax


def workloads() -> None:
    row = table("workload", "plain JAX", "Numba", "qjax", "qjax / faster", "compilation")
    for name, w in WORKLOADS.items():
        warm, cold = race(plain_jax(w), tuned_numba(w), sweep(w), repeats=3 if name == "tabular" else 5)
        rates = w.updates / warm / 1e6
        row(
            name,
            *(f"{rate:,.0f}" for rate in rates),
            f"{rates[2] / rates[:2].max():.2f}×",
            f"{cold[2]:.1f} s",
        )


def shapes() -> None:
    row = table("shape", "sweep / Numba", "with 10 K", "sweep", "solve_grid", "vmapped solve")
    for name, w in SHAPES.items():
        calls = plain_jax(w), tuned_numba(w), sweep(w), solve_grid(w), vmapped_solve(w)
        (plain, numba, *ours), _ = race(*calls, repeats=1)
        longer = dataclasses.replace(w, K=10 * w.K)
        tenfold, _ = race(tuned_numba(longer), sweep(longer), repeats=1)
        row(name, ratio(numba, ours[0]), ratio(*tenfold), *(ratio(plain, t) for t in ours))


def short() -> None:
    row = table("shape", "vmapped solve", "sweep", "sweep / scan with terms", "sweep / Numba", "sweep's time")
    for name, w in SHORT_LOOPS.items():
        baselines = plain_jax(w), plain_jax(w, terms=term_baselines.terms(w)), tuned_numba(w)
        (*theirs, solving, ours), _ = race(*baselines, vmapped_solve(w), sweep(w), repeats=3)
        row(name, ratio(theirs[0], solving), *(ratio(t, ours) for t in theirs), f"{ours:.2f} s")


def sparse() -> None:
    row = table("shape", "sweep", "solve_grid", "vmapped solve")
    for name, w in sparse_baselines.WORKLOADS.items():
        made = sparse_baselines.problem(w)
        calls = (call(w, made) for call in (sparse_baselines.plain_jax, sweep, solve_grid, vmapped_solve))
        (plain, *ours), _ = race(*calls, repeats=3)
        row(name, *(ratio(plain, t) for t in ours))


def sparse_rules() -> None:
    """One tabular run, whose steps should cost about the same on any size of table."""
    sizes, K = (100, 30_000), 2_000_000
    row = table("rule", *(f"{S:,} states" for S in sizes))
    made, key = [qjax.problems.garnet(S, 4).with_features(None) for S in sizes], jax.random.key(0)

    def run(problem: qjax.Problem, rule: str) -> object:
        return jax.block_until_ready(qjax.solve(problem, key, gamma=0.9, stepsize=0.1, K=K, T=1, rule=rule))

    for rule in "truncated_target", "fitted", "semi_gradient", "greedy_gq", "double":
        warm, _ = race(*(functools.partial(run, problem, rule) for problem in made), repeats=3)
        row(rule, *(f"{1e9 * t / K:.0f} ns" for t in warm))


def scaling() -> None:
    w, Ks = WORKLOADS["grid"], [100, 1000, 10_000, 100_000]
    (together, *apart), _ = race(*(sweep(w, K=K) for K in [Ks, *Ks]), repeats=1)
    print(f"K = {Ks} in one sweep: {together / sum(apart):.2f}× the sum of its parts")
    for name in "seeds", "K", "T":
        (once, tenfold), _ = race(sweep(w), sweep(w, **{name: 10 * getattr(w, name)}), repeats=1)
        print(f"ten times {name}: {tenfold / once:.1f}× the time")
    settings = {"gamma": 0.9, "stepsize": 0.1, "K": 10**5, "T": 5, "seeds": 4, "progress": False}
    calls = (functools.partial(qjax.sweep, qjax.problems.garnet(S, 4), **settings) for S in (10**4, 10**5))
    (once, tenfold), _ = race(*calls, repeats=1)
    print(f"ten times the transitions, to 100,000 states: {tenfold / once:.1f}× the time, {tenfold:.1f} s")


def memory() -> None:
    """Each case runs in a process of its own, which imports only what a user's would."""
    long = dataclasses.replace(WORKLOADS["long"], T=1)
    cases = WORKLOADS | {f"long, K = {K:.0e}": dataclasses.replace(long, K=K) for K in (10**4, 10**8)}
    row = table("workload", "peak memory")
    for name, w in cases.items():
        program = f"""
import numpy as np, qjax
problem = qjax.problems.garnet({w.states}, {w.actions}, 5, features={w.features})
gamma, stepsize = {w.gammas.tolist()}, {w.stepsizes.tolist()}
qjax.sweep(problem, gamma=gamma, stepsize=stepsize, K={w.K}, T={w.T}, seeds={w.seeds})
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""
        peak = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
        row(name, f"{int(peak) / 1024:.0f} MiB")


def rules() -> None:
    row = table("rule", "K", "plain JAX", "qjax", "ratio")
    for name, rule in rule_baselines.RULES.items():
        w = dataclasses.replace(WORKLOADS["grid"], K={"zap": 20, "network": 300}.get(name, 5000), T=2)
        theta0 = rule_baselines.network_start(w.features) if name == "network" else None
        warm, _ = race(rule_baselines.plain(name, w), sweep(w, rule=rule, theta0=theta0), repeats=1)
        row(name, f"{w.K:,}", *(f"{w.updates / t / 1e6:,.3g}" for t in warm), f"{warm[0] / warm[1]:.1f}×")


def synchronous() -> None:
    row = table("workload", "γ", "seeds", "steps", "Numba", "qjax", "ratio", "compilation")
    for name, w in synchronous_baselines.WORKLOADS.items():
        settings = {"gamma": w.gammas, "steps": w.steps, "seeds": w.seeds, "progress": False}
        warm, cold = race(
            w.numba(), functools.partial(qjax.synchronous.sweep, w.problem(), **settings), repeats=2
        )
        rates = (f"{w.updates / t / 1e6:,.0f}" for t in warm)
        row(
            name, w.n_gammas, w.seeds, f"{w.steps:,}", *rates, f"{warm[0] / warm[1]:.1f}×", f"{cold[1]:.1f} s"
        )
    print()
    row = table("workload", "vmapped solve / plain JAX", "with a tenth of the steps")
    for name, w in list(synchronous_baselines.WORKLOADS.items())[1:]:
        both = w, dataclasses.replace(w, steps=w.steps // 10)
        row(name, *(ratio(*race(each.plain_jax(), each.vmapped_solve(), repeats=1)[0]) for each in both))


def exact() -> None:
    import exact_baselines

    row = table("problem", "QuantEcon", "qjax", "ratio")
    for name in exact_baselines.CASES:
        warm, _ = race(
            *exact_baselines.contestants(name), repeats=101 if name.startswith("dense, 20") else 5, pause=0
        )
        row(name, *(f"{1e3 * t:,.3g} ms" for t in warm), ratio(*warm))


def storage() -> None:
    w = dataclasses.replace(WORKLOADS["grid"], K=500_000, T=50)
    sweep(w, T=1)()
    with tempfile.TemporaryDirectory() as folder:
        plain, stored = seconds(sweep(w)), seconds(sweep(w, out=folder))
        print(f"a sweep of {plain:.0f} s: storing it adds {stored / plain - 1:.1%}")
        qjax.problems.garnet(50_000, 4).save(path := Path(folder, "large.csv"))
        print(f"a CSV of a million transitions loads in {seconds(lambda: qjax.Problem.load(path)):.1f} s")


def workers() -> None:
    from distributed import Client, LocalCluster

    w, times = dataclasses.replace(WORKLOADS["grid"], K=500_000), []
    for count in 1, 2:
        cluster = LocalCluster(n_workers=count, threads_per_worker=1, dashboard_address="127.0.0.1:0")
        with cluster, Client(cluster) as client:
            sweep(w, T=1, executor=client.get_executor())()
            times.append(seconds(sweep(w, executor=client.get_executor())))
    print(f"Dask: one worker {times[0]:.1f} s, two {times[1]:.1f} s: {times[0] / times[1]:.2f}×")


def waiting() -> None:
    """What a new process takes."""
    small = """
import time, qjax
problem, sweep = qjax.problems.garnet(20, 3), qjax.sweep
start = time.perf_counter()
sweep(problem, gamma=[0.8, 0.9], stepsize=[0.01, 0.1], K=[100, 10_000], T=30, seeds=8, progress=False)
print(f"a small sweep, compilation included: {time.perf_counter() - start:.1f} s")"""
    subprocess.run([sys.executable, "-c", small], check=True)
    with tempfile.TemporaryDirectory() as folder:
        demo = [str(Path(__file__).parents[1] / "sweeps" / "demo.py"), "--figures", folder]
        for name, arguments in {"the demo": demo, "qjax --help": ["-m", "qjax", "--help"]}.items():
            call = functools.partial(
                subprocess.run, [sys.executable, *arguments], capture_output=True, check=True
            )
            print(f"{name}: {seconds(call):.2f} s")


PARTS = (workloads, shapes, short, sparse, sparse_rules, scaling, memory, rules, synchronous)
PARTS += exact, results, storage, workers, waiting

if __name__ == "__main__":
    by_name = {part.__name__: part for part in PARTS}
    print(f"JAX {jax.__version__}, Python {platform.python_version()}, {jax.devices()[0].device_kind}")
    print("Rates are millions of updates a second.")
    for name in sys.argv[1:] or by_name:
        print(flush=True)
        by_name[name]()
