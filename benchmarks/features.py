"""Time what is done with a result: loading it, statistics, figures and the commands."""

import contextlib
import functools
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
from timing import race, table

import qjax
from qjax import analysis, plot
from qjax.command import main

SIZES = {
    "small": {"seeds": 8, "gamma": [0.6, 0.9], "stepsize": [0.05, 0.2], "K": [20, 40], "T": 20},
    "large": {"seeds": 1000, "gamma": [0.6, 0.7, 0.8, 0.9], "stepsize": [0.05, 0.2], "K": [20, 40], "T": 200},
}


def command(*arguments: object) -> Callable[[], None]:
    """In this process, so Python's start and the imports are not counted."""

    def run() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            status = main(list(map(str, arguments)))
        if status:
            raise RuntimeError(errors.getvalue())

    return run


def calls(folder: Path, size: dict) -> dict[str, Callable[[], object]]:
    """Statistics and figures take the result in memory. `load` and the commands read its folder."""
    stored = folder / "runs"
    qjax.sweep(qjax.problems.garnet(10, 2), **size, out=stored, progress=False)
    ds, one = qjax.load(stored).compute(), {"gamma": 0.9, "stepsize": 0.2, "K": 40}
    eps = 1.1 * ds.error.isel(t=-1).mean("seed").max().item()

    def saved(draw: Callable[..., object], *arguments: object, **selection: object) -> Callable[[], None]:
        def run() -> None:
            plot.save(draw(ds, *arguments, **selection), folder / "figure.png")
            plt.close("all")

        return run

    problem = qjax.problems.garnet(10 if size is SIZES["small"] else 1000, 4, features=16)
    found = {
        "theory.bounds": functools.partial(qjax.theory.bounds, problem, **one, T=size["T"]),
        "load, and select a setting": lambda: qjax.load(stored).error.sel(one).values,
        "interval": functools.partial(analysis.interval, ds),
        "quantile": functools.partial(analysis.quantile, ds, 0.9),
        "samples_to": functools.partial(analysis.samples_to, ds, eps),
        "compare": functools.partial(analysis.compare, ds, 0.05, 0.2, dim="stepsize"),
        "tune": functools.partial(analysis.tune, ds, eps=eps),
        "rate_exponent": functools.partial(analysis.rate_exponent, ds),
        "horizon_exponent": functools.partial(analysis.horizon_exponent, ds, eps, strict=False),
        "plot.curves": saved(plot.curves),
        "plot.term_curves": saved(plot.term_curves, **one),
        "plot.terms": saved(plot.terms),
        "plot.looseness": saved(plot.looseness),
        "plot.heatmap": saved(plot.heatmap, "gamma", "stepsize", K=40),
        "qjax inspect DIR": command("inspect", stored),
        "qjax report": command("report", stored, "--eps", eps),
    }
    if size is SIZES["small"]:
        options = (f"--{name}={str(value).strip('[]')}" for name, value in size.items())
        found["qjax inspect garnet"] = command("inspect", "garnet")
        found["qjax sweep garnet"] = command("sweep", "garnet", *options)
    return found


def results() -> None:
    """Cold is a call's first time at that size, and warm is its second."""
    plt.switch_backend("agg")
    times: dict[str, list[str]] = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            for name, call in calls(Path(folder), size).items():
                (warm,), (extra,) = race(call, repeats=1, pause=0)
                times.setdefault(name, []).extend(f"{1e3 * t:,.0f} ms" for t in (warm + extra, warm))
    row = table("call", *(f"{size}, {state}" for size in SIZES for state in ("cold", "warm")))
    for name, cells in times.items():
        row(name, *cells, *[""] * (2 * len(SIZES) - len(cells)))
