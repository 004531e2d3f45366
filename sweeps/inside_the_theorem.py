"""Measure E1–E4 on Example 4.1 with settings that meet every condition of Theorem 3.1."""

import common

import qjax

options = common.options()
problem, settings = qjax.problems.two_state(), {"gamma": 0.9, "stepsize": 6.25e-7, "K": 10**7}
print(qjax.theory.check(problem, **settings))
ds = qjax.sweep(problem, **settings, T=3 if options.quick else 50, seeds=2 if options.quick else 8)

final = ds.isel(t=-1).squeeze(["stepsize", "gamma", "K"])
bounds = {"error": "bound"} | {name: f"{name}_bound" for name in ("E1", "E2", "E3", "E4")}
print(f"{'':6}{'measured':>12}{'bound':>12}")
for name, bound in bounds.items():
    print(f"{name:6}{float(final[name].mean()):12.4g}{float(final[bound]):12.4g}")
valid = all((ds[name].mean("seed") <= ds[bound] * (1 + 1e-5)).all() for name, bound in bounds.items())
common.verdict("inside the theorem, each term lies under its bound at every t", valid and final.in_theorem)
common.verdict(
    f"the bound is vacuous: truncation alone gives {float(final.vacuous_above):.0f}", final.vacuous
)
common.save(qjax.plot.terms(ds), options.figures)
