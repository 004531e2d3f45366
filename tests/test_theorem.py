import numpy as np
import pytest
from oracles import random_mdp

import qjax
from qjax import Problem, theory

TWO_STATE = qjax.problems.two_state()
INSIDE = {"gamma": 0.9, "stepsize": 6.25e-7, "K": 10**7}


def test_the_bounds_of_example_4_1():
    b = theory.bounds(TWO_STATE, **INSIDE, T=50)
    np.testing.assert_allclose(
        [b.E1, b.E2, b.E3, b.E4], 4 * np.array([0.05153775, 1.053952e-6, 27.476803, 111.6]), 1e-6
    )
    assert b.in_theorem
    assert b.vacuous


@pytest.mark.parametrize(("gamma", "limit"), [(0.5, 5.69606e-7), (0.9, 2.27842e-8)])
def test_the_largest_stepsize_on_baird(gamma, limit):
    def check(stepsize):
        return theory.check(qjax.problems.baird(), gamma=gamma, stepsize=stepsize, K=100)

    report = check(0.01)
    assert report.max_stepsize == pytest.approx(limit, rel=1e-5)
    assert check(report.max_stepsize).in_theorem
    assert not check(report.max_stepsize).in_proof
    assert not check(report.max_stepsize * 1.0001).in_theorem
    assert check(report.proof_max_stepsize).in_proof


def test_bounds_follow_the_units():
    mdp = random_mdp(0, rough=False)
    small, large = (Problem.from_arrays(mdp.P, rho * mdp.R, c * mdp.phi) for rho, c in [(1, 1), (50, 7)])
    a = theory.bounds(small, gamma=0.6, stepsize=1e-7, K=10**9, T=9)
    b = theory.bounds(large, gamma=0.6, stepsize=1e-7 / 49, K=10**9, T=9)
    np.testing.assert_allclose([b.E1, b.E2, b.E3, b.E4], 50 * np.array([a.E1, a.E2, a.E3, a.E4]))


def test_E2_keeps_a_tiny_contraction():
    one = Problem.from_arrays([[[1]]], [[1]])
    b = theory.bounds(one, gamma=0, stepsize=1e-17, K=10**12, T=1)
    assert pytest.approx(1e-5, rel=1e-4) == 2 - b.E2


SWAP, STAY = [[[0, 1]], [[1, 0]]], [[[1, 0]], [[0, 1]]]


@pytest.mark.parametrize(
    ("problem", "settings", "reason"),
    [
        (TWO_STATE, {"stepsize": 0.01}, "stepsize"),
        (TWO_STATE, {"K": 1}, "K is below"),
        (TWO_STATE, {"radius": 10}, "radius"),
        (TWO_STATE.with_features(np.ones((4, 2))), {}, "dependent"),
        (Problem.from_arrays(SWAP, [1, 0]), {}, "period 2"),
        (Problem.from_arrays(STAY, [1, 0]), {}, "reducible"),
        (Problem.from_arrays(SWAP, [1, 0], terminated=[[0], [1]], initial=0), {}, "period 2"),
        (Problem.from_arrays([[[1], [1]]], [[1, 0]], np.ones((2, 1)), behavior=[1, 0]), {}, "never takes"),
    ],
)
def test_each_condition_fails_with_its_reason(problem, settings, reason):
    assert theory.check(TWO_STATE, **INSIDE).failed == ()
    assert any(reason in failure for failure in theory.check(problem, **INSIDE | settings).failed)
    b = theory.bounds(problem, **INSIDE | settings, T=5)
    assert not b.in_theorem
    assert not np.isnan(b.total)


def test_restarts_can_break_a_period():
    problem = Problem.from_arrays(SWAP, [1, 0], terminated=[[0], [1]])
    assert theory.check(problem, **INSIDE).in_theorem


def test_undefined_bounds_are_infinite():
    b = theory.bounds(TWO_STATE.with_features(np.ones((4, 2))), **INSIDE, T=5)
    assert b.E2 == b.E3 == np.inf
    assert np.isfinite([b.E1, b.E4]).all()
    assert np.inf == theory.bounds(TWO_STATE, gamma=0.9, stepsize=1, K=10, T=5).E2
