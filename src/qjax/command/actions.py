"""What the command does, through qjax's public names."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

import qjax
from qjax import checks
from qjax.command import describing
from qjax.command.arguments import BUILT_IN


def sweep(options: Namespace) -> None:
    problem, synchronous = _problem(options), options.steps is not None
    for name in ("K", "radius", "backend") if synchronous else ():
        if getattr(options, name) is not None:
            raise ValueError(f"--{name} does not apply to a synchronous sweep, which --steps asks for")
    for name in () if synchronous else ("stepsize", "K"):
        if getattr(options, name) is None:
            raise ValueError(f"--{name} is needed, unless --steps asks for a synchronous sweep")

    names = "gamma stepsize K T samples steps seeds radius metrics backend workers out".split()
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    if synchronous and len(options.steps) == 1:
        settings["steps"] = options.steps[0]
    # One rule has an axis too, so that a later sweep can add others to the folder.
    settings["rule"] = {
        name: name for name in options.rule or ["q_learning" if synchronous else "truncated_target"]
    }
    if options.theta0:
        one = problem(options.gamma[0]) if callable(problem) else problem
        size = one.allowed.size if synchronous else one.n_features
        start = options.theta0 * size if len(options.theta0) == 1 else options.theta0
        settings["q0" if synchronous else "theta0"] = start

    run = qjax.synchronous.sweep if synchronous else qjax.sweep
    results = run(problem, **settings)
    print(describing.summary(results))
    if options.out:
        print(f"Stored in {options.out}. For figures and tables, run qjax report on that folder.")


def inspect(options: Namespace) -> None:
    if options.problem not in BUILT_IN and Path(options.problem).is_dir():
        print(describing.stored(qjax.load(options.problem)))
        return
    problem = _problem(options)
    gammas = checks.distinct_axis("gamma", options.gamma, checks.discounts).tolist()
    models = (
        [qjax.exact.Model(problem(gamma)) for gamma in gammas]
        if callable(problem)
        else [qjax.exact.Model(problem)] * len(gammas)
    )
    print(describing.model(models[0]))
    for model, gamma in zip(models, gammas, strict=True):
        print(describing.at_discount(model, gamma, options.stepsize, options.K))


def report(options: Namespace) -> None:
    results = qjax.load(options.folder)
    for path in qjax.report(results, options.out or options.folder / "report", eps=options.eps):
        print(path)


def _problem(options: Namespace) -> Any:
    """A Problem, or a function of γ."""
    name = options.problem
    tables = {table: getattr(options, table) for table in ("features", "behavior", "initial", "action_axis")}
    if name not in BUILT_IN and (Path(name).suffix or Path(name).is_file()):
        return qjax.Problem.load(name, **tables)
    if given := [table for table, value in tables.items() if value is not None]:
        raise ValueError(f"--{given[0].replace('_', '-')} is for a problem in a file, not {name}")
    if name in BUILT_IN:
        make = getattr(qjax.problems, name)
        return make() if checks.takes(make, 0) else make
    # Gymnasium would import the module before a colon.
    if "-v" not in name or ":" in name:
        raise ValueError(
            f"the problem {name!r} is not a file, a Gymnasium id or one of {', '.join(BUILT_IN)}"
        )
    return qjax.Problem.from_gymnasium(name)
