"""What three other stable rules pay in the tabular case (appendix E of Chen, Clarke and Maguluri).

Under uniform D, with n = |S||A|, the limit of Zhang et al. and of the regularised rule solves the problem
with both γ and the rewards divided by 1 + ηn (eq. 21). The coupled rule's output solves it with γ divided by
n and the rewards unchanged (eqs. 22 and 23). Here action a leads to state a, so D is uniform. Staying pays
0.6 in state 0 and 1 in state 1, and moving pays 0: leaving state 0 is optimal only for a discount over 0.6.
"""

import common
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import qjax
from qjax import rules, theory
from qjax.plot.marks import COLOURS

options = common.options()
gamma, R, etas = 0.9, np.diag([0.6, 1.0]), np.array([0.01, 0.03, 0.06, 0.1, 0.16, 0.3, 0.6, 1.0])
problem = qjax.Problem.from_arrays([np.eye(2)] * 2, R, action_axis=1)
optimal = qjax.exact.optimal_q(problem, gamma).ravel()

ridge = [theory.regularized_fixed_point(problem, gamma, eta=eta) for eta in etas], gamma / (1 + 4 * etas)
rivals = {  # the rule, and its limit and effective discount in theory
    "Zhang et al.": (rules.Zhang(eta=qjax.Axis(etas)), *ridge),
    "regularised": (rules.Regularized(eta=qjax.Axis(etas)), *ridge),
    "coupled": (rules.Coupled(), theory.coupled_fixed_point(problem, gamma).v, gamma / 4),
    "Algorithm 1": (rules.TruncatedTarget(), optimal, gamma),
}
settings = {
    "gamma": gamma,
    "K": 30_000,
    "T": 100,
    "seeds": 8 if options.quick else 32,
    "metrics": ["policy_loss"],
}


def effective_discount(q):
    """The g of the least-squares fit Q(s, a) = c R(s, a) + g max Q(s', ·)."""
    next_values = np.tile(q.reshape(2, 2).max(1), 2)
    return np.linalg.lstsq(np.column_stack([R.ravel(), next_values]), q, rcond=None)[0][1]


figure = Figure(figsize=(12, 4.2), layout="constrained")
axes = figure.subplots(1, 3)
for (name, (rule, limit, discount)), colour, marker in zip(rivals.items(), COLOURS, "o+s^", strict=False):
    stepsize = 0.003 if rule.inner_loop else 0.0003  # an inner loop has only K steps to settle
    ds = qjax.sweep(problem, rule=rule, stepsize=stepsize, **settings).isel(t=-1).squeeze()
    fitted = xr.apply_ufunc(effective_discount, ds.weights, input_core_dims=[["feature"]], vectorize=True)
    measured = [values.mean("seed").values for values in (ds.error, fitted, ds.policy_loss)]
    wrong = np.asarray(discount) < 0.6  # staying in state 0 earns 0.6/(1−γ) in place of γ/(1−γ)
    predicted = [np.abs(limit - optimal).max(-1), discount, wrong * (gamma - 0.6) / (1 - gamma)]

    print(f"\n{name}: measured (theory)\n{'η':>6}{'bias':>18}{'discount':>18}{'policy loss':>18}")
    pairs = [np.column_stack(pair) for pair in zip(measured, predicted, strict=True)]
    for eta, *row in zip(etas if "eta" in ds.dims else ["-"], *pairs, strict=True):
        print(f"{eta:>6}" + "".join(f"{value:10.3f} ({exact:.3f})" for value, exact in row))
    gap = max(
        np.abs(ds.weights.mean("seed").values - limit).max(), np.abs(np.subtract(measured, predicted)).max()
    )
    common.verdict(f"{name}: these, and each entry of Q̂, are within 0.02 of theory ({gap:.3f})", gap < 0.02)
    for ax, value, exact in zip(axes, measured, predicted, strict=True):
        style = {"color": colour, "fillstyle": "none", "markersize": 9}
        ax.plot(etas, np.broadcast_to(value, etas.shape), marker, label=name, **style)
        ax.plot(etas, np.broadcast_to(exact, etas.shape), color=colour, linewidth=1, alpha=0.6)

for ax, title in zip(axes, ["bias ‖Q̂ − Q*‖", "effective discount", "loss of the greedy policy"], strict=True):
    ax.set(xscale="log", xlabel="η (Zhang et al. and regularised only)", title=title)
axes[1].axhline(0.6, color="grey", linestyle=":")
axes[1].text(1, 0.61, "the policy changes", color="grey", ha="right")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.suptitle(f"γ = {gamma}. Markers are measured, and lines are theory")
common.save(figure, options.figures)
