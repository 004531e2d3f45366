"""The bracket on the negative-drift condition."""

import itertools

import numpy as np
import pytest

from qjax import Problem, exact, problems, theory


def largest_discounts(problem, thetas):
    """For each θ [n, d], the γ at which condition (19) starts to fail."""
    mu = exact.stationary(problem)
    q = (thetas @ problem.features.to_host().T).reshape(len(thetas), *problem.allowed.shape)
    greedy = np.where(problem.allowed, q, -np.inf).max(2)
    return np.sqrt((problem.behavior * q**2).sum(2) @ mu / (2 * greedy**2 @ mu))


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (problems.baird(), 0.5),
        (problems.two_state(), 0.559017),
        (problems.grid_world(), 8**-0.5),
        (Problem.from_arrays(np.full((3, 2, 3), 1 / 3), np.ones(3), behavior=[0.08, 0.92]), 0.2),
        (problems.baird(15), 0),  # some θ ≠ 0 has Φθ = 0, and the inequality is strict
    ],
)
def test_known_values(problem, expected):
    drift = theory.negative_drift(problem)
    assert (drift.low, drift.high) == pytest.approx((expected, expected), abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_the_bracket_against_every_direction_and_every_policy(seed):
    rng = np.random.default_rng(seed)
    phi, allowed = rng.normal(size=(4, 3, 2)), np.arange(12).reshape(4, 3) != seed
    problem = Problem.from_arrays(rng.dirichlet(np.ones(4), (4, 3)), np.zeros(4), phi, allowed=allowed)
    drift = theory.negative_drift(problem)

    angle = np.linspace(0, 2 * np.pi, 20_000)
    truth = largest_discounts(problem, np.column_stack([np.cos(angle), np.sin(angle)])).min()
    assert drift.low <= truth
    assert drift.high == pytest.approx(truth, rel=1e-6)

    mu = exact.stationary(problem)
    gram, top = np.einsum("s,sa,sai,saj->ij", mu, problem.behavior, phi, phi), 0
    for policy in itertools.product(*map(np.flatnonzero, allowed)):
        rows = phi[np.arange(4), policy]
        top = max(top, np.linalg.eigvals(np.linalg.solve(gram, rows.T * mu @ rows)).real.max())
    assert drift.low == pytest.approx((2 * top) ** -0.5)


def test_too_many_policies_still_give_a_bracket():
    problem = problems.garnet(200, 4, features=2)
    drift = theory.negative_drift(problem)
    angle = np.linspace(0, 2 * np.pi, 2000)
    truth = largest_discounts(problem, np.column_stack([np.cos(angle), np.sin(angle)])).min()
    assert 8**-0.5 < drift.low < truth
    assert drift.high == pytest.approx(truth, rel=1e-4)
