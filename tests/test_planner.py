"""The cheapest settings inside Theorem 3.1."""

import numpy as np
import pytest

from qjax import Problem, exact, problems, theory

BAIRD = exact.Model(problems.baird())
GARNET = exact.Model(problems.garnet(4, 2, 2, seed=1))
STICKY = exact.Model(Problem.from_arrays([[[0.999, 0.001]], [[0.002, 0.998]]], [1, 0]))
CASES = [
    (BAIRD, {"gamma": 0.9, "theta0": np.ones(14)}, 0.1),
    (BAIRD, {"gamma": 0.5}, 0.1),  # it starts at Q*
    (BAIRD, {"gamma": 0.5, "theta0": np.ones(14)}, 150),  # the stepsize is at the theorem's limit
    (GARNET, {"gamma": 0.7}, 0.05),
    (GARNET, {"gamma": 0.0}, 0.5),
    (STICKY, {"gamma": 0.6}, 0.01),
    (exact.Model(problems.two_state()), {"gamma": 0.9}, 460),  # E4_bound takes 446.4 of it
]


@pytest.mark.parametrize(("model", "settings", "eps"), CASES)
def test_a_plan_holds_and_no_point_of_a_grid_is_cheaper(model, settings, eps):
    plan = theory.plan(model, eps=eps, **settings)
    assert (type(plan.K), type(plan.T), plan.samples) == (int, int, plan.K * plan.T)
    bounds = theory.bounds(model, stepsize=plan.stepsize, K=plan.K, T=plan.T, **settings)
    assert bounds.in_theorem
    assert bounds.total == pytest.approx(plan.bound, rel=1e-12)
    assert bounds.total <= eps

    # The bound falls with K, so for each stepsize and T only the largest K under a budget need be tried.
    stepsize = plan.stepsize * np.append(np.geomspace(1e-3, 1e3, 100), np.geomspace(0.8, 1.2, 201))[:, None]
    T = np.arange(1, 3 * plan.T + 10)

    def attainable(budget):
        grid = theory.bounds(model, stepsize=stepsize, K=np.floor(budget / T), T=T, **settings)
        return np.any(grid.in_theorem & (grid.total <= eps))

    assert attainable(plan.samples * (1 + 1e-4))
    assert not attainable(plan.samples * (1 - 1e-5) - plan.T)


def test_the_cost_has_the_theorems_exponents():
    def samples(gamma, eps):
        return theory.plan(BAIRD, gamma=gamma, eps=eps, theta0=np.ones(14)).samples

    # Logarithms add a little to each power: a decade is a small change in them here.
    assert 2 < np.log10(samples(0.9, 1e-13) / samples(0.9, 1e-12)) < 2.1
    assert 5 < np.log10(samples(0.9999, 1e-12) / samples(0.999, 1e-12)) < 5.1


def test_a_plan_beyond_int64_can_be_checked():
    plan = theory.plan(BAIRD, gamma=0.99, eps=1e-3, theta0=np.ones(14))
    assert plan.K > 2**63
    assert theory.check(BAIRD, gamma=0.99, stepsize=plan.stepsize, K=plan.K).in_theorem


def test_a_loose_accuracy_needs_only_the_shortest_loop():
    plan = theory.plan(BAIRD, gamma=0.5, eps=1e9)
    assert (plan.K, plan.T) == (2, 1)


@pytest.mark.parametrize(
    ("problem", "eps", "message"),
    [
        (problems.two_state(), 400, "eps is 400; it must be above E4_bound = 446.4"),
        (problems.baird(), 0, "eps is 0"),
        (problems.baird(), 1e-200, "overflow"),
        (problems.baird(15), 1, "λ = 0"),
        (problems.theta_two_theta(), 1, "reducible"),
        (Problem.from_arrays([[[0, 1]], [[1, 0]]], [1, 0]), 1, "periodic"),
    ],
)
def test_what_no_plan_can_reach_is_refused(problem, eps, message):
    with pytest.raises(ValueError, match=message):
        theory.plan(problem, gamma=0.9, eps=eps)
