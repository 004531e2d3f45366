"""The cheapest settings for which Theorem 3.1 guarantees an accuracy."""

from __future__ import annotations

import dataclasses
import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from qjax import checks
from qjax.exact import Model
from qjax.problems import Problem
from qjax.theory import finite_sample
from qjax.theory.conditions import problem_conditions
from qjax.theory.setting import Setting

_GAP = 1e-6  # the search ends when no plan can be cheaper by more than this share
_GRID = np.linspace(0, 1, 33)


@dataclasses.dataclass(frozen=True)
class Plan:
    stepsize: float
    K: int  # often far more than a run may take
    T: int
    samples: int  # K·T
    bound: float  # on E‖Q̂_T − Q*‖, with these settings


class _Candidate(NamedTuple):
    samples: float
    stepsize: float
    K: float
    T: int


def plan(problem: Problem | Model, *, gamma: float, eps: float, theta0: Any = None) -> Plan:
    """The stepsize, K and T ≥ 1 inside Theorem 3.1 with the least K·T whose bound is at most `eps`.

    >>> from qjax.problems import baird
    >>> p = plan(baird(), gamma=0.5, eps=0.1, theta0=np.ones(14))
    >>> f"stepsize {p.stepsize:.2g}, K {p.K:.2g}, T {p.T}"
    'stepsize 3.3e-13, K 2.6e+15, T 8'
    """
    model, eps = Model.of(problem), float(checks.scalar("eps", eps, checks.positive))
    gamma = checks.scalar("gamma", gamma, checks.discounts)
    if failed := [reason for reason, holds in problem_conditions(model).items() if not holds]:
        raise ValueError(f"problem is outside Theorem 3.1 whatever the settings: {'; '.join(failed)}")
    setting = Setting(model, gamma, 1, 1, None)
    start = float(finite_sample.start_errors(setting, theta0))
    E4 = float(finite_sample.approximation_bound(setting))
    allowance = eps * (1 - 1e-12) - E4  # the margin keeps the rounded sum of the terms under eps
    checks.require("eps", eps, allowance > 0, f"above E4_bound = {E4:.6g}, which only other features lower")
    checks.require("eps", eps, allowance > 1e-100 * model.reward_scale, "larger: K·T would overflow")

    best = _search(setting, start, allowance)
    K = math.ceil(best.K)
    chosen = Setting(model, gamma, best.stepsize, K, None)
    bound = gamma**best.T * start + finite_sample.early_stop_bound(chosen) + finite_sample.noise_bound(chosen)
    return Plan(best.stepsize, K, best.T, K * best.T, float(bound + E4))


def _search(setting: Setting, start: float, allowance: float) -> _Candidate:
    """Branch and bound on the stepsize, because the cost jumps wherever the mixing time does.

    An interval's shortest mixing time, at its top, gives a cost that no plan in it beats, and its longest
    gives a plan that holds. Splitting closes the gap with few mixing times, which are costly.
    """

    def mixing_time(stepsize: float) -> float:
        tau = setting.model.chain.mixing_time(stepsize * setting.c_squared)
        if np.isinf(tau):
            raise ValueError("problem has a behaviour chain that mixes too slowly to find its mixing time")
        return tau

    def interval(low: float, high: float, longest: float, shortest: float) -> tuple[Any, ...]:
        return _cheapest(setting, start, allowance, low, high, shortest).samples, low, high, longest, shortest

    top = float(setting.max_stepsize)
    shortest = mixing_time(top)
    top = min(top, float(_noisiest_stepsize(setting, allowance, shortest)))
    bottom = top * 1e-9
    intervals = [interval(bottom, top, mixing_time(bottom), mixing_time(top))]
    best = _Candidate(np.inf, np.nan, np.nan, 0)
    while intervals and intervals[0][0] < best.samples * (1 - _GAP):
        _, low, high, longest, shortest = heapq.heappop(intervals)
        best = min(best, _cheapest(setting, start, allowance, low, high, longest))
        if longest > shortest and high > low * (1 + _GAP / 100):
            middle = math.sqrt(low) * math.sqrt(high)
            tau = mixing_time(middle)
            heapq.heappush(intervals, interval(low, middle, longest, tau))
            heapq.heappush(intervals, interval(middle, high, tau, shortest))
    return best


def _cheapest(
    setting: Setting, start: float, allowance: float, low: float, high: float, tau: float
) -> _Candidate:
    """The best plan with a stepsize in [low, high], were the mixing time `tau` throughout."""
    gamma = float(setting.gamma)
    spare = allowance - float(finite_sample.noise_bound(setting.supposing(low, tau)))
    if spare <= 0:
        return _Candidate(np.inf, low, np.inf, 1)
    first = last = 1.0
    if gamma * start > 0:  # from where E1 fits at all to where it is lost in rounding
        first, last = (max(1, (math.log(spare) - math.log(start) - x) / math.log(gamma)) for x in (0, 40))
    while True:
        T = np.unique(np.ceil(first + (last - first) * _GRID))
        stepsize, K = _shortest_loops(setting, allowance - gamma**T * start, low, high, tau)
        i = int(np.argmin(K * T))
        if last - first < len(_GRID):
            return _Candidate(float(K[i] * T[i]), float(stepsize[i]), float(K[i]), int(T[i]))
        first, last = T[max(i - 1, 0)], T[min(i + 1, len(T) - 1)]


def _shortest_loops(
    setting: Setting, allowances: np.ndarray, low: float, high: float, tau: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each allowance of E2 + E3, the stepsize with the least K, and that K, on ever finer grids."""
    rows, allowances = np.arange(len(allowances))[:, None], allowances[:, None]
    left, right = low, _noisiest_stepsize(setting, allowances, tau).clip(low, high)
    for _ in range(6):
        stepsize = (left * (right / left) ** _GRID).clip(low, high)
        supposed = setting.supposing(stepsize, tau)
        spare = allowances - finite_sample.noise_bound(supposed)
        with np.errstate(all="ignore"):
            K = np.where(spare > 0, finite_sample.early_stop_length(supposed, spare), np.inf)
        i = K.argmin(1, keepdims=True)
        left, right = (stepsize[rows, (i + side).clip(0, len(_GRID) - 1)] for side in (-1, 1))
    return stepsize[rows, i].ravel(), K[rows, i].ravel()


def _noisiest_stepsize(setting: Setting, allowance: Any, tau: float) -> Any:
    """The stepsize at which E3_bound, which grows as its square root, takes the whole allowance."""
    with np.errstate(over="ignore"):
        return (allowance / finite_sample.noise_bound(setting.supposing(1.0, tau))) ** 2
