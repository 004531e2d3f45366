"""A first sweep: which term limits Algorithm 1 on a random MDP whose states are aggregated in pairs?"""

import common

import qjax

options = common.options()
problem = qjax.problems.garnet(states=12, actions=2, branching=3)
# Aggregate states of like value, two to a group.
rank = qjax.exact.optimal_q(problem, 0.8).max(1).argsort().argsort()
problem = problem.with_features(qjax.features.aggregation(problem, rank // 2))
ds = qjax.sweep(
    problem, gamma=0.8, stepsize=[0.003, 0.3], K=[1000, 30_000], T=30, seeds=4 if options.quick else 16
)

final = (
    ds[["error", "E1", "E2", "E3", "E4", "bound", "in_theorem"]].isel(t=-1, gamma=0).reset_coords(drop=True)
)
print(f"{problem}, γ = 0.8, means over {ds.sizes['seed']} seeds at t = {ds.attrs['T']}:")
print(final.mean("seed").to_dataframe().astype({"in_theorem": bool}).to_string(float_format="{:.3g}".format))
print(f"Outside the theorem because {ds.attrs['failed']}.")
common.verdict(
    "error ≤ E1 + E2 + E3 + E4 on every run", (ds.error <= ds.E1 + ds.E2 + ds.E3 + ds.E4 + 1e-5).all()
)
common.save(qjax.plot.terms(ds), options.figures)
