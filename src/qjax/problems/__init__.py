"""The model, its readers and the built-in examples."""

from qjax.problems.examples import baird, garnet, two_state
from qjax.problems.problem import Problem, stack

__all__ = ["Problem", "baird", "garnet", "stack", "two_state"]
