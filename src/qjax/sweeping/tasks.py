"""Split a sweep into tasks. A task has one problem, one rule and one T; its other axes are lanes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from qjax import checks
from qjax.engine import arguments
from qjax.exact import Model
from qjax.problems.problem import Problem, aligned, require_problem
from qjax.rules.protocol import Rule

# The dimensions along which tasks are joined, outermost first.
JOINS = "rule", "problem", "gamma", "K"


class Labelled(NamedTuple):
    """An axis whose values may depend on the problem and γ."""

    labels: np.ndarray
    values: np.ndarray  # [label, gamma]

    @property
    def by_name(self) -> bool:
        return self.labels.dtype.kind == "U"

    def select(self, rows: slice, columns: slice) -> Labelled:
        return Labelled(self.labels[rows], self.values[rows, columns])


@dataclasses.dataclass(frozen=True)
class Task:
    place: tuple[int, ...]  # along JOINS
    names: dict[str, Any]  # its labels along the rule and problem axes, where the sweep has them
    model: Model
    rule: Rule
    gamma: np.ndarray
    stepsize: Labelled
    K: Labelled
    T: int

    @property
    def Ks(self) -> np.ndarray:
        return self.K.values[:, 0]

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """The labels of its settings, in the order of the results' dimensions."""
        swept = arguments.rule_axes(self.rule)
        return {"stepsize": self.stepsize.labels, "gamma": self.gamma, **swept, "K": self.K.labels}

    @property
    def cells(self) -> int:
        return math.prod(map(len, self.axes.values()))


def split(
    problem: Any, rules: dict[Any, Rule], gamma: Any, stepsize: Any, K: Any, T: Any, samples: Any
) -> Iterator[Task]:
    """A label of None, in `rules` or for a lone problem, makes no axis."""
    gamma = checks.distinct_axis("gamma", gamma, checks.discounts)
    if (T is None) == (samples is None):
        raise ValueError(f"T is {T} and samples is {samples}; give exactly one of them")
    T = None if T is None else checks.count("T", T, 0, checks.MAX_T)
    samples = None if samples is None else checks.count("samples", samples, 1, 2**53)

    for j, (problem_label, models) in enumerate(_models(problem, gamma).items()):
        problems = [model.problem for model in models]
        stepsizes = _labelled("stepsize", stepsize, checks.positive, problems, gamma)
        Ks = _labelled("K", K, checks.inner_lengths, problems, gamma)
        if samples is not None:
            checks.require(
                "K", Ks.values.max(1), Ks.values.max(1) <= samples, f"at most samples = {samples:,}"
            )
        # Lanes share their problem, K and T, so an axis along which one varies is run a value at a time.
        columns = _pieces(len(gamma), apart=callable(problem) or bool(np.ptp(Ks.values, axis=1).any()))
        rows = _pieces(len(Ks.labels), apart=samples is not None)
        for (i, (rule_label, rule)), column, row in itertools.product(
            enumerate(rules.items()), columns, rows
        ):
            names = {"rule": rule_label, "problem": problem_label}
            yield Task(
                place=(i, j, column.start, row.start),
                names={dim: label for dim, label in names.items() if label is not None},
                model=models[column.start],
                rule=rule,
                gamma=gamma[column],
                stepsize=stepsizes.select(slice(None), column),
                K=Ks.select(row, column),
                T=T if samples is None else samples // int(Ks.values[row.start, column.start]),
            )


def named(name: str, entries: Mapping[Any, Any]) -> dict[str, Any]:
    if not entries or not all(isinstance(label, str) for label in entries):
        raise ValueError(f"{name} has the labels {list(entries)!r:.80}; it needs one or more, all strings")
    return dict(entries)


def _models(problem: Any, gammas: np.ndarray) -> dict[Any, list[Model]]:
    """For each label of the problem axis, a model for each γ."""
    if callable(problem):
        return {None: _aligned([problem(gamma) for gamma in gammas.tolist()])}
    if not isinstance(problem, Mapping | list | tuple):
        return {None: [Model(problem)] * len(gammas)}
    problems = named("problem", problem) if isinstance(problem, Mapping) else dict(enumerate(problem))
    models = _aligned(list(problems.values()))
    return {label: [model] * len(gammas) for label, model in zip(problems, models, strict=True)}


def _aligned(problems: list[Problem]) -> list[Model]:
    for problem in problems:
        require_problem(problem)
    return list(map(Model, aligned(problems)))


def _labelled(
    name: str, value: Any, check: checks.Check, problems: list[Problem], gammas: np.ndarray
) -> Labelled:
    if not isinstance(value, Mapping):
        values = checks.distinct_axis(name, value, check)
        return Labelled(values, np.repeat(values[:, None], len(gammas), 1))

    def resolve(label: str, entry: Any, problem: Problem, gamma: float) -> Any:
        if not callable(entry):
            return checks.scalar(f"{name}[{label!r}]", entry, check)
        if not checks.takes(entry, 2):
            raise TypeError(
                f"{name}[{label!r}] must be a number or a function of (problem, gamma); "
                "to compare schedules, pass a dict of rules"
            )
        return checks.scalar(f"{name}[{label!r}] at gamma = {gamma:g}", entry(problem, gamma), check)

    columns = list(zip(problems, gammas.tolist(), strict=True))
    table = [
        [resolve(label, entry, problem, gamma) for problem, gamma in columns]
        for label, entry in named(name, value).items()
    ]
    return Labelled(np.array(list(value)), np.array(table))


def _pieces(length: int, apart: bool) -> list[slice]:
    return [slice(i, i + 1) for i in range(length)] if apart else [slice(0, length)]
