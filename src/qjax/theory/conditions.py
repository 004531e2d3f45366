"""Which conditions of Theorem 3.1 hold, and what would meet the others."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from qjax import checks
from qjax.exact import Model
from qjax.problems import Problem
from qjax.theory.setting import Setting, inner_lengths


@dataclasses.dataclass(frozen=True)
class Check:
    failed: tuple[str, ...]  # the conditions that do not hold, in words
    max_stepsize: float  # the largest stepsize inside the theorem; 0 if λ = 0
    min_K: float  # τ + 1 at the given stepsize; inf if the chain never mixes
    proof_max_stepsize: float  # the largest under Theorem B.1, which the proof uses: α'(τ+1) ≤ λ'(1−γ)²/130
    in_proof: bool  # inside the theorem, and under that stricter condition too

    @property
    def in_theorem(self) -> bool:
        return not self.failed

    def __str__(self) -> str:
        verdict = "Outside Theorem 3.1:" if self.failed else "Inside Theorem 3.1."
        limits = (
            f"It allows stepsizes up to {self.max_stepsize:.6g}, and its proof (Theorem B.1) "
            f"up to {self.proof_max_stepsize:.6g}."
        )
        return "\n".join([verdict, *(f"  - {reason}" for reason in self.failed), limits])


def check(
    problem: Problem | Model, *, gamma: float, stepsize: float, K: int, radius: float | None = None
) -> Check:
    """Whether Algorithm 1 with these settings is inside Theorem 3.1.

    >>> from qjax.problems import baird
    >>> print(check(baird(), gamma=0.5, stepsize=0.01, K=1000))
    Outside Theorem 3.1:
      - the stepsize is above λ'(1−γ)²/(130c²)
    It allows stepsizes up to 5.69606e-07, and its proof (Theorem B.1) up to 2.84803e-07.
    """
    for name, value in {"gamma": gamma, "stepsize": stepsize, "K": K, "radius": radius}.items():
        if value is not None:
            checks.scalar(name, value, inner_lengths if name == "K" else checks.numbers)
    setting = Setting(problem, gamma, stepsize, K, radius)
    failed = tuple(reason for reason, holds in conditions(setting).items() if not holds)
    return Check(
        failed=failed,
        max_stepsize=float(setting.max_stepsize),
        min_K=float(setting.tau + 1),
        proof_max_stepsize=_proof_max_stepsize(setting),
        in_proof=not failed and bool(setting.stepsize <= setting.max_stepsize / (setting.tau + 1)),
    )


def conditions(setting: Setting) -> dict[str, Any]:
    """Where each condition holds, under the words that say it fails."""
    return problem_conditions(setting.model) | {
        "the stepsize is above λ'(1−γ)²/(130c²)": setting.stepsize <= setting.max_stepsize,
        "K is below τ + 1, the mixing time plus one": setting.tau + 1 <= setting.K,
        "the radius is not ρ/(1−γ)": np.isclose(setting.radius, setting.default_radius, rtol=1e-12, atol=0),
    }


def problem_conditions(model: Model) -> dict[str, Any]:
    """The conditions that no choice of settings can mend."""
    return {
        "the behaviour policy never takes some allowed action": np.all(
            model.problem.behavior[model.active] > 0
        ),
        "the behaviour chain is reducible": model.chain.irreducible,
        f"the behaviour chain is periodic, with period {model.chain.period}": model.chain.period == 1,
        "λ = 0: the features are linearly dependent on the visited pairs": model.projection.smallest > 0,
    }


def _proof_max_stepsize(setting: Setting) -> float:
    # A smaller stepsize has a longer τ, which asks for a smaller stepsize. τ grows slowly, so this settles.
    limit = stepsize = float(setting.max_stepsize)
    while stepsize > 0:
        allowed = limit / (setting.model.chain.mixing_time(stepsize * setting.c_squared) + 1)
        if stepsize <= allowed:
            break
        stepsize = allowed
    return stepsize
