"""Algorithm 5 with a small neural network and Adam, on the grid world.

The network maps a cell's row and column to its four action values. To use your own, replace `network` and
`theta0`, which may be any pytree of arrays. Every seed starts from the same `theta0`.
"""

import common
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import qjax
from qjax.plot.marks import COLOURS, band

options = common.options()
problem, gamma = qjax.problems.grid_world(), 0.9
coordinates = np.column_stack(np.divmod(np.arange(25), 5)) - 2.0


def network(theta, pair):
    x = jnp.asarray(coordinates)[pair.state]
    for W, b in theta[:-1]:
        x = jax.nn.tanh(x @ W + b)
    W, b = theta[-1]
    return 10 * (x @ W + b)[pair.action]  # in units of the largest reward


rng = np.random.default_rng(0)
theta0 = [(rng.normal(size=(m, n)) / np.sqrt(m), np.zeros(n)) for m, n in [(2, 24), (24, 24), (24, 4)]]
ds = qjax.sweep(
    problem,
    rule=qjax.rules.AnyFunction(network, optax.adam),
    theta0=theta0,
    gamma=gamma,
    stepsize=[1e-4, 3e-4, 3e-3],
    K=5000,
    T=80,
    seeds=2 if options.quick else 8,
    metrics=["d_norm_error", "policy_loss"],
).squeeze()
final = ds[["error", "d_norm_error", "policy_loss"]].isel(t=-1).mean("seed")
print(final.reset_coords(drop=True).to_dataframe().round(2))

optimal = qjax.exact.optimal_q(problem, gamma)
planes = qjax.problems.features.per_action(problem, np.column_stack([np.ones(25), coordinates]))
residual = qjax.exact.project(problem.with_features(planes), optimal) - optimal
linear = np.sqrt(qjax.exact.stationary(problem) @ (residual**2).mean(1))
common.verdict("no run diverges", not ds.diverged.any())
common.verdict(
    f"with α = 0.0001, each seed ends nearer Q* in ‖·‖_D than any linear function can ({linear:.2f})",
    (ds.d_norm_error.sel(stepsize=1e-4).isel(t=-1) < linear).all(),
)

figure = Figure(figsize=(12, 4), layout="constrained")
titles = {"error": "‖Q̂ − Q*‖, largest entry", "d_norm_error": "‖Q̂ − Q*‖, weighted by D"}
titles["policy_loss"] = "loss of the greedy policy"
axes = figure.subplots(1, 3)
for ax, (name, title) in zip(axes, titles.items(), strict=True):
    for stepsize, colour in zip(ds.stepsize.values, COLOURS, strict=False):
        band(ax, ds.samples.values / 1000, ds[name].sel(stepsize=stepsize), colour, f"α = {stepsize:g}")
    ax.set(title=title, xlabel="samples (thousands)", yscale="linear" if name == "policy_loss" else "log")
axes[1].axhline(linear, color="black", linestyle="--", linewidth=1, label="best linear function")
axes[1].legend()
common.save(figure, options.figures)
