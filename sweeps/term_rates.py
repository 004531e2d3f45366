"""Vary the setting that controls each of E1–E4, and compare the term's fitted rate with the predicted one."""

import common
import matplotlib.pyplot as plt
import numpy as np

import qjax
from qjax.plot.marks import COLOURS, band

options = common.options()
problem, gamma = qjax.problems.garnet(states=6, actions=2, branching=3), 0.8
shared = {"gamma": gamma, "seeds": 16 if options.quick else 128, "progress": False}
eigenvalue = qjax.exact.smallest_eigenvalue(problem)
figure, axes = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")


def panel(ax, x, term, title, xlabel, **scales):
    band(ax, x, term, COLOURS[0])
    ax.plot(x, term.mean("seed"), "o", color=COLOURS[0], markersize=3, label="measured")
    ax.set(title=title, xlabel=xlabel, ylabel=term.name, **scales)


# E1 is the error of exact value iteration, which an outer loop shrinks by γ.
ds = qjax.sweep(problem, stepsize=0.1, K=100, T=30, **shared).squeeze()
factor = np.exp(common.slope(ds.t, np.log(ds.E1.mean("seed"))))
print(f"E1 shrinks by {factor:.4f} an outer loop; predicted γ = {gamma}")
common.verdict("E1 falls as γ^T", abs(factor - gamma) < 0.01)
panel(axes[0, 0], ds.t, ds.E1, f"E1: × {factor:.3f} an outer loop", "outer loops T", yscale="log")
axes[0, 0].plot(ds.t, ds.E1_bound, "--", color=COLOURS[1], label=f"bound: γ = {gamma}")

# E2 is what an inner loop has left to do. Its slowest direction shrinks by 1 − αλ a step.
stepsize = 0.01
Ks = np.round(np.arange(2, 13) / (stepsize * eigenvalue)).astype(int)
ds = qjax.sweep(problem, stepsize=stepsize, K=Ks, T=5, **shared).isel(t=-1).squeeze()
rate, bound_rate = (-common.slope(Ks, np.log(term)) for term in (ds.E2.mean("seed"), ds.E2_bound))
predicted = -np.log1p(-stepsize * eigenvalue)
print(f"E2 shrinks by 1 − {rate:.3g} a step; predicted 1 − {predicted:.3g}; its bound 1 − {bound_rate:.3g}")
common.verdict("E2 falls as (1 − αλ)^K", abs(rate / predicted - 1) < 0.05)
common.verdict("the bound on E2 falls at half that rate", abs(bound_rate / rate - 0.5) < 0.05)
panel(axes[0, 1], Ks, ds.E2, f"E2: × (1 − {rate / predicted:.2f} αλ) a step", "inner steps K", yscale="log")
axes[0, 1].plot(Ks, ds.E2_bound, "--", color=COLOURS[1], label="bound: 1 − αλ/2")

# E3 is the noise. K is long enough for the smallest stepsize to reach its stationary spread.
stepsizes = np.geomspace(1e-3, 0.1, 7)
K = round(5 / (stepsizes[0] * eigenvalue))
ds = qjax.sweep(problem, stepsize=stepsizes, K=K, T=10, **shared).isel(t=-1).squeeze()
power = common.slope(np.log(stepsizes), np.log(ds.E3.mean("seed")))
print(f"E3 grows as α^{power:.3f}; predicted α^0.5")
common.verdict("E3 grows as √α", abs(power - 0.5) < 0.05)
panel(
    axes[1, 0], stepsizes, ds.E3, f"E3: α to the power {power:.2f}", "stepsize α", xscale="log", yscale="log"
)
axes[1, 0].plot(stepsizes, ds.E3_bound, "--", color=COLOURS[1], label="bound: √(α(τ + 1))")

# E4 is what the features cannot express. These are the first d of a cosine basis over the pairs, with zeros
# in place of the rest, so that the problems have one shape and compile once.
pairs = problem.n_states * problem.n_actions
basis = np.cos(np.pi * np.outer(np.arange(pairs) + 0.5, np.arange(pairs)) / pairs)
basis = basis.reshape(problem.n_states, problem.n_actions, pairs)
d = np.arange(1, pairs + 1)
nested = [problem.with_features(basis * (d <= count)) for count in d]
ds = qjax.sweep(nested, stepsize=0.01, K=2000, T=20, **shared).isel(t=-1).squeeze()
E4 = ds.E4.mean("seed").values
print(f"E4 with 1 to {pairs} features:", *(f"{value:.2g}" for value in E4))
common.verdict("E4 is 0 at a complete basis, and only there", E4[-1] < 1e-4 and E4[:-1].min() > 1e-2)
panel(axes[1, 1], d, ds.E4, "E4: 0 at a complete basis", "features d")
axes[1, 1].plot(d, ds.E4_bound, "--", color=COLOURS[1], label="bound")
axes[1, 1].set_yscale("symlog", linthresh=0.1)

for ax in axes.flat:
    ax.legend()
figure.suptitle("Each term beside its bound's formula (these stepsizes are above the theorem's limit)")
common.save(figure, options.figures)
