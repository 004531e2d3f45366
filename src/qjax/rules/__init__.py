"""Update rules, their options, and what is needed to write one."""

from qjax.options import number
from qjax.problems.matrices import as_array
from qjax.pytrees import static
from qjax.rules.any_function import AnyFunction, Pair
from qjax.rules.fitted import FittedQ
from qjax.rules.frozen_target import ClippedError, FrozenTarget, Target, TruncatedTarget
from qjax.rules.protocol import Cell, Rule, Transition, overwrite
from qjax.rules.schedules import Polynomial, Schedule
from qjax.rules.semi_gradient import Double, Regularized, SemiGradient, Zap
from qjax.rules.two_timescale import Coupled, GreedyGQ, Zhang
from qjax.sampling.schemes import IID, Boltzmann, EpsilonGreedy, Markov

__all__ = [
    "IID",
    "AnyFunction",
    "Boltzmann",
    "Cell",
    "ClippedError",
    "Coupled",
    "Double",
    "EpsilonGreedy",
    "FittedQ",
    "FrozenTarget",
    "GreedyGQ",
    "Markov",
    "Pair",
    "Polynomial",
    "Regularized",
    "Rule",
    "Schedule",
    "SemiGradient",
    "Target",
    "Transition",
    "TruncatedTarget",
    "Zap",
    "Zhang",
    "as_array",
    "number",
    "overwrite",
    "static",
]
