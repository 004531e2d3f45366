"""Figures 1–6 of Chen, Clarke and Maguluri: three rules on Baird's problem and on Example 4.1.

The paper does not give its settings, so these are ours. Baird's rewards are 0, so it starts from all ones.
On Example 4.1 the radius is set to the paper's 1/(1−γ) = 10, which is a quarter of the default.
"""

import common
import numpy as np
from matplotlib.figure import Figure

import qjax
from qjax.plot.marks import COLOURS, band

options = common.options()
shared = {"seeds": 4 if options.quick else 32, "metrics": ["weight_norm"]}
rules = ["Semi-gradient", "Target network", "Algorithm 1"]

baird = {"problem": qjax.problems.baird(), "gamma": 0.99, "theta0": np.ones(14), **shared}
first = qjax.sweep(**baird, rule="semi_gradient", stepsize=0.01, K=100, T=200).squeeze()
second, fifth = (
    qjax.sweep(**baird, rule=rule, stepsize=0.05, K=2000, T=1500).squeeze()
    for rule in ("target", "truncated_target")
)
example = {"problem": qjax.problems.two_state(), "gamma": 0.9, "stepsize": 0.002, **shared}
third = qjax.sweep(**example, rule="semi_gradient", K=100, T=200).squeeze()
fourth = qjax.sweep(**example, rule="target", K=2000, T=200).squeeze()
sixth = qjax.sweep(**example, radius=10, K=2000, T=30).squeeze()

for name, ds in [("1: semi-gradient", first), ("3: semi-gradient", third), ("4: a target network", fourth)]:
    common.verdict(f"Figure {name} diverges on every seed", ds.diverged.isel(t=-1).all())
for name, ds in [("2: a target network", second), ("5: Algorithm 1", fifth)]:
    error = float(ds.error.isel(t=-1).max())
    common.verdict(f"Figure {name} takes the error on Baird from 3 to at most {error:.2g}", error < 0.1)
limit = qjax.theory.noise_free(example["problem"], 0.9, radius=10).weights.item()
common.verdict(
    f"Figure 6: Algorithm 1 settles at θ = {float(sixth.weights.mean()):.3f}; the fixed point is {limit:.3f}",
    (abs(sixth.weights / limit - 1) < 0.1).all(),
)
common.verdict("Figure 6: θ > 0, so the greedy policy is the optimal one", (sixth.weights > 0).all())

figure = Figure(figsize=(12, 6.5), layout="constrained")
figure.suptitle("Mean and middle 80% of seeds; a cross marks that a seed has diverged")
rows = {
    "Baird": {1: first, 2: second, 5: fifth},
    "Example 4.1": {3: third, 4: fourth, 6: sixth},
}
for axes, (problem, panels) in zip(figure.subplots(2, 3), rows.items(), strict=True):
    for ax, (number, ds), rule, colour in zip(axes, panels.items(), rules, COLOURS, strict=False):
        band(ax, ds.samples.values / 1000, ds.weight_norm, colour)
        ax.set(xlabel="samples (thousands)", ylabel="‖θ‖₂", yscale="linear" if number == 6 else "log")
        ax.set_title(f"Figure {number}: {rule}, {problem}", fontsize=11, pad=9)
ax.axhline(limit, color="black", linestyle="--", linewidth=1, label="fixed point of eq. (17)")
ax.legend(loc="lower right")
common.save(figure, options.figures)
