"""Learn Gymnasium's FrozenLake and Taxi with tabular Algorithm 1 at γ = 0.9."""

import common
import gymnasium
import matplotlib.pyplot as plt

import qjax

options = common.options()
seeds = 2 if options.quick else 8
taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))  # its version varies
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
errors = {}
for ax, (name, stepsize) in zip(axes, [("FrozenLake-v1", 0.003), (taxi, 1.0)], strict=True):
    problem = qjax.Problem.from_gymnasium(gymnasium.make(name))
    ds = qjax.sweep(problem, gamma=0.9, stepsize=stepsize, K=[10**5, 10**6], T=30, seeds=seeds)
    mean = ds.error.mean("seed").squeeze()
    for K in ds.K.values:
        ax.semilogy(ds.t, mean.sel(K=K), label=f"K = {K:,}")
        errors[name, K] = float(mean.sel(K=K)[-1])
        print(f"{name:14} {problem.active.any(1).sum():3} states, K = {K:>9,}: error {errors[name, K]:.3g}")
    ax.set(title=f"{name}, α = {stepsize:g}", xlabel="t", ylabel=f"error, mean of {seeds} seeds")
    ax.legend()

common.verdict("FrozenLake reaches an error of about 0.02", 0.01 < errors["FrozenLake-v1", 10**6] < 0.03)
common.verdict("Taxi falls under 0.001 with K = 10⁶", errors[taxi, 10**6] < 1e-3)
common.verdict("K = 10⁵ is too short for Taxi, whose rare pairs restart from zero", errors[taxi, 10**5] > 1)
common.save(figure, options.figures)
