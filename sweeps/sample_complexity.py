"""Samples that Algorithms 1 and 2 need to reach an error ε, with the stepsize, K and T tuned for each ε.

Theory gives ε⁻² times logarithms, which add a little to the fitted slope.
"""

import common
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import qjax
from qjax.plot.marks import COLOURS

options = common.options()
problem, T = qjax.problems.garnet(states=5, actions=2, branching=3), 18
epsilons = np.geomspace(0.08, 0.01, 7) if options.quick else np.geomspace(0.08, 0.005, 9)
Ks = np.geomspace(100, 50_000, 16) if options.quick else np.geomspace(100, 200_000, 23)
ds = qjax.sweep(
    problem,
    rule={"Algorithm 1": "truncated_target", "Algorithm 2": "target"},
    gamma=0.5,
    stepsize=np.geomspace(2e-3, 0.5, 16) if options.quick else np.geomspace(4e-4, 0.5, 24),
    K=Ks.round().astype(int),
    T=T,
    seeds=16,
    progress=False,
).squeeze("gamma")

# A lucky crossing does not count: the mean error must stay at or under ε from t on, for at least 5 loops.
backwards = ds.error.mean("seed").isel(t=slice(None, None, -1))
worst_ahead = backwards.copy(data=np.maximum.accumulate(backwards.values, backwards.get_axis_num("t")))
worst_ahead = worst_ahead.sortby("t").sel(t=slice(T - 5))
cost = ds.samples.sel(t=worst_ahead.t).where(
    worst_ahead <= xr.DataArray(epsilons, {"epsilon": epsilons}), np.inf
)
# Stepsizes can tie on cost. Adding the error, which is under 1, picks the most accurate of them.
place = (cost + worst_ahead).argmin(["stepsize", "K", "t"])
best = cost.isel(place)
print(best.to_dataframe("K·t")[["stepsize", "K", "t", "K·t"]].to_string(float_format="{:.4g}".format))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
for rule, style, colour in zip(ds.rule.values, ["o-", "x--"], COLOURS, strict=False):
    samples = best.sel(rule=rule)
    slope = common.slope(np.log(1 / epsilons), np.log(samples))
    common.verdict(f"{rule} needs ε^−{slope:.2f} samples: a power between 2 and 2.5", 2 <= slope <= 2.5)
    left.loglog(epsilons, samples, style, color=colour, label=f"{rule}: slope −{slope:.2f}")
interior = all(((index > 0) & (index < cost.sizes[dim] - 1)).all() for dim, index in place.items())
common.verdict("no best stepsize, K or t is at the edge of its grid", interior)
# A tabular step with α ≤ 1 is an average of values inside the radius, so there is nothing to clip.
common.verdict("here the truncation never acts: the two algorithms agree", np.allclose(*ds.error, atol=1e-5))

first = best.isel(rule=0)
left.loglog(epsilons, 0.5 * first.values[0] * (epsilons[0] / epsilons) ** 2, "k:", label="a slope of −2")
left.set(xlabel="accuracy ε", ylabel="samples K·T", title="The cheapest run that reaches ε")
tuned = {"K": first.K, "1/α": 1 / first.stepsize, "T": first.t}
for (label, values), marker, colour in zip(tuned.items(), "os^", COLOURS[2:], strict=False):
    right.loglog(epsilons, values, marker=marker, color=colour, label=label)
right.set(xlabel="accuracy ε", title="Its settings")
for ax in (left, right):
    ax.set_xticks(epsilons[::2], [f"{epsilon:.2g}" for epsilon in epsilons[::2]])
    ax.set_xticks([], minor=True)
    ax.legend()
common.save(figure, options.figures)
