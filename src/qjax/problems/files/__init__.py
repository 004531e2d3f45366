"""Problems in files: .npz archives and CSV tables."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qjax import atomic
from qjax.problems.files import csv_reading, csv_writing, flat, further, netcdf, npz, tables
from qjax.problems.files.flat import Parts

if TYPE_CHECKING:
    from qjax.problems.problem import Problem


def read(path: str | os.PathLike[str], action_axis: int | None, **given: Any) -> Parts:
    """What a file holds, with the features, behaviour or initial law that are `given` in place of its own."""
    path = _as_path(path)
    path.stat()  # a missing file is reported as missing, whatever its suffix
    if path.suffix.lower() in (".npz", ".nc"):
        arrays = (npz if path.suffix.lower() == ".npz" else netcdf).read(path)
        parts = flat.read(arrays if action_axis is None else arrays | {"action_axis": action_axis}, path.name)
    elif path.suffix.lower() not in tables.SUFFIXES:
        raise ValueError(f"{path.name} must end in .npz or .csv; save a spreadsheet as CSV UTF-8")
    elif action_axis is not None:
        raise ValueError(f"action_axis is for an array P, and {path.name} lists transitions")
    else:
        parts = csv_reading.read(path)
    return further.resolve(parts._replace(**{name: x for name, x in given.items() if x is not None}))


def write(problem: Problem, path: str | os.PathLike[str]) -> None:
    path = _as_path(path)
    writers = {".npz": npz.write, ".csv": csv_writing.write}
    if path.suffix.lower() not in writers:
        raise ValueError(f"{path.name} must end in .npz or .csv")
    arrays = flat.write(problem)
    with atomic.replacing(path.resolve()) as draft:
        writers[path.suffix.lower()](arrays, draft)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file's name, not {type(path).__name__}")
    return Path(path).expanduser()
