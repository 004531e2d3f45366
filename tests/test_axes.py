"""The further axes of a sweep, and its metrics."""

import re

import jax
import numpy as np
import pytest
import xarray as xr
from oracles import assert_same_weights, random_mdp

import qjax
from qjax import Axis, rules

MDP = random_mdp(0)
PROBLEM = MDP.problem
BASE = {"gamma": [0.5, 0.9], "stepsize": [0.1, 0.02], "K": [30, 7], "T": 3, "seeds": 2}


def weights(problem=PROBLEM, **settings):
    return qjax.solve(
        problem, jax.random.key(1), **{"gamma": 0.9, "stepsize": 0.1, "K": 7, "T": 3} | settings
    ).weights


def cell(ds, **more):
    return ds.sel({"seed": 1, "gamma": 0.9, "stepsize": 0.1, "K": 7} | more)


def test_rules_share_paths_along_a_rule_axis():
    ds = qjax.sweep(PROBLEM, **BASE, rule={"plain": "semi_gradient", "$ours$": rules.TruncatedTarget()})
    assert ds.error.dims == ("rule", "seed", "stepsize", "gamma", "K", "t")
    assert ds.rule.values.tolist() == ["plain", "$ours$"]
    assert_same_weights(cell(ds, rule="plain").weights, weights(rule="semi_gradient"))
    assert_same_weights(cell(ds, rule="$ours$").weights, weights())
    assert ds.E3.isnull().all(ds.E3.dims[1:]).values.tolist() == [True, False]
    assert ds.diverged.dtype == ds.vacuous.dtype == ds.in_theorem.dtype == bool


@pytest.mark.slow
def test_rules_whose_axes_differ_make_a_tree():
    given = {
        "radius": rules.TruncatedTarget(Axis([0.2, 9])),
        "ridge": rules.Zhang(Axis([0.5]), Axis([0, 1], "ridge")),
    }
    tree = qjax.sweep(PROBLEM, **BASE, rule=given)
    assert isinstance(tree, xr.DataTree)
    assert tree["ridge"].error.dims == ("seed", "stepsize", "gamma", "beta", "ridge", "K", "t")
    assert_same_weights(
        cell(tree["ridge"].dataset, beta=0.5, ridge=1).weights, weights(rule=rules.Zhang(0.5, 1))
    )
    small = cell(tree["radius"].dataset, radius=0.2)
    assert_same_weights(small.weights, weights(radius=0.2))
    assert small.E4_bound == pytest.approx(qjax.exact.approximation_error(PROBLEM, 0.9, radius=0.2) / 0.1)


@pytest.mark.slow
def test_a_list_of_problems_compiles_once(compilations):
    problems = [qjax.problems.garnet(200, 2, branching, features=3) for branching in (20, 3, 9)]
    qjax.sweep(problems[0], **BASE)
    with compilations() as seen:
        ds = qjax.sweep(problems, **BASE)
    assert not seen
    assert ds.bound.dims == ("problem", "stepsize", "gamma", "K", "t")
    assert_same_weights(cell(ds, problem=1).weights, weights(problems[1]))
    assert qjax.sweep({"only": problems[0]}, **BASE).problem.values.tolist() == ["only"]


def test_an_equal_budget_gives_each_K_its_own_T():
    ds = qjax.sweep(PROBLEM, **BASE | {"T": None}, samples=60)
    assert (ds.K.values.tolist(), ds.last_t.values.tolist()) == ([30, 7], [2, 8])
    final = ds.sel(t=ds.last_t)
    assert final.samples.values.tolist() == [60, 56]
    assert np.isfinite(final.error).all()
    assert ds.error.sel(K=30, t=slice(3, None)).isnull().all()
    assert_same_weights(cell(ds).weights, weights(T=8))
    wild = qjax.sweep(PROBLEM, **BASE | {"T": None, "stepsize": [0.1, 1e9]}, samples=60)
    np.testing.assert_array_equal(wild.diverged.isel(t=-1), wild.sel(t=wild.last_t).error == np.inf)
    assert wild.diverged.any()


def test_the_problem_may_depend_on_gamma():
    ds = qjax.sweep(lambda gamma: random_mdp(round(10 * gamma)).problem, **BASE)
    assert_same_weights(cell(ds, gamma=0.5).weights, weights(random_mdp(5).problem, gamma=0.5))
    assert_same_weights(cell(ds).weights, weights(random_mdp(9).problem))


def test_each_rule_may_have_its_own_start():
    scaled = rules.AnyFunction(lambda theta, pair: theta["gain"] * pair.phi[0])
    tree = qjax.sweep(
        PROBLEM, **BASE, rule={"own": scaled, "linear": "projection"}, theta0={"own": {"gain": 2.0}}
    )
    assert_same_weights(cell(tree["own"].dataset).weights, weights(rule=scaled, theta0={"gain": 2.0})["gain"])
    assert_same_weights(cell(tree["linear"].dataset).weights, weights())


@pytest.mark.parametrize("budget", [{"T": 3}, {"T": None, "samples": 60}])
def test_stepsize_and_K_may_depend_on_the_problem_and_gamma(budget):
    def half_the_limit(problem, gamma):
        return qjax.theory.check(problem, gamma=gamma, stepsize=1, K=1).max_stepsize / 2

    problems, stepsize = [PROBLEM, random_mdp(1).problem], {"safe": half_the_limit, "bold": 0.1}
    K = {"horizon": lambda problem, gamma: round(2 / (1 - gamma)), "fixed": 60}
    ds = qjax.sweep(problems, **BASE | {"stepsize": stepsize, "K": K} | budget)
    assert ds.error.dims == ("problem", "seed", "stepsize", "gamma", "K", "t")
    chosen = cell(ds, problem=1, stepsize="safe", K="horizon")
    assert (chosen.stepsize_value, chosen.K_value, chosen.samples[3]) == (
        half_the_limit(problems[1], 0.9),
        20,
        60,
    )
    assert ds.K_value.sel(K="horizon").values.tolist() == [4, 20]
    assert_same_weights(chosen.weights, weights(problems[1], stepsize=chosen.stepsize_value.item(), K=20))
    assert ds.in_theorem.sel(problem=1, gamma=0.9, K="fixed").values.tolist() == [True, False]


@pytest.mark.parametrize(
    "problem", [PROBLEM, qjax.problems.garnet(300, 2, 3, features=4)], ids=["small", "sparse"]
)
def test_metrics_match_their_definitions(problem):
    own = {"first": lambda estimate: estimate.q[0, 0] - estimate.optimal[0, 0]}
    ds = qjax.sweep(problem, **BASE | {"stepsize": [0.1, 1e9]}, metrics=qjax.metrics.BUILT_IN | own)
    model, last = qjax.exact.Model(problem), cell(ds, t=3)
    run = qjax.solve(problem, jax.random.key(1), gamma=0.9, stepsize=0.1, K=7, T=3)
    q, best, on = np.asarray(run.q, float), qjax.exact.optimal_q(problem, 0.9), problem.active
    law = qjax.exact.stationary(problem)[:, None] * problem.behavior
    expected = {
        "d_norm_error": np.sqrt(law[on] @ (q[on] - best[on]) ** 2),
        "bellman_residual": np.abs(model.backup(q.max(1), 0.9)[on] - q[on]).max(),
        "weight_norm": np.linalg.norm(run.weights),
        "fixed_point_distance": np.abs(
            qjax.theory.fixed_points(problem, 0.9, starts=2)[0].q[on] - q[on]
        ).max(),
        "policy_loss": np.max(best.max(1) - qjax.exact.policy_value(problem, q.argmax(1), 0.9)),
        "first": q[0, 0] - best[0, 0],
    }
    for name, value in expected.items():
        assert value != 0
        assert last[name] == pytest.approx(value, rel=1e-4), name
        assert cell(ds, stepsize=1e9, t=3)[name] == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": 100}, "give exactly one"),
        ({"T": None, "samples": 10}, "K[0] is 30; it must be at most samples = 10"),
        ({"problem": [PROBLEM, qjax.problems.baird()]}, "of the same shape"),
        ({"problem": []}, "one or more"),
        ({"rule": {}}, "rule has the labels []"),
        ({"stepsize": {"bad": lambda problem, gamma: 0.6 - gamma}}, "stepsize['bad'] at gamma = 0.9 is -0.3"),
        ({"rule": rules.Regularized(Axis([1, 2], "gamma"))}, "the axis name 'gamma' is taken"),
        ({"metrics": ["regret"]}, "metrics holds 'regret'"),
        ({"metrics": {"error": len}}, "the metric name 'error' is taken"),
        ({"metrics": {"table": lambda estimate: estimate.q}}, "the metric table returned shape (5, 3)"),
    ],
)
def test_bad_axes_are_refused_before_compiling(arguments, message, compilations):
    with compilations() as seen, pytest.raises(ValueError, match=re.escape(message)):
        qjax.sweep(**{"problem": PROBLEM, **BASE} | arguments)
    assert not seen
