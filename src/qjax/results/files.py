"""The netCDF files of a stored sweep. Each has the format's version and the sweep's settings."""

from __future__ import annotations

import contextlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr

from qjax import atomic
from qjax.results.tables import TIMES, Table

FORMAT = 1


class Damaged(OSError):
    """A file that was cut short or has been corrupted."""


class Header(NamedTuple):
    settings: dict[str, str]
    details: dict[str, Any]


def is_free(name: str) -> bool:
    """Whether a variable of that name can be stored."""
    return bool(name) and not re.fullmatch(
        r"run|seeds|finished|step|state\d+(_\d+)?|\.|.*/.*", name, re.DOTALL
    )


def write(path: Path, ds: xr.Dataset, header: Header) -> None:
    """All or nothing, even if the process is killed or the disk is full."""
    attrs = {"qjax_format": FORMAT, **{f"qjax_{name}": json.dumps(x) for name, x in header._asdict().items()}}
    checked = {
        name: {"fletcher32": True}
        for name, x in ds.variables.items()
        if x.dtype.kind in "biuf" and x.ndim and x.size
    }
    # HDF5 does not recover from a failed write, so it writes to memory. That needs no lock, and the one
    # that `to_netcdf` takes would be on the user's Dask scheduler.
    with xr.backends.H5NetCDFStore.open(contents := io.BytesIO(), "w", lock=False) as store:
        ds.assign_attrs(attrs).dump_to_store(store, encoding=checked)
    try:
        path.parent.mkdir(exist_ok=True)
        with atomic.replacing(path) as draft:
            draft.write_bytes(contents.getbuffer())
    except OSError as error:
        advice = f"{error.strerror}. What is stored is whole: run the sweep again to resume it"
        raise OSError(error.errno, advice, str(path)) from None


def write_table(path: Path, table: Table, header: Header, state: Mapping[str, np.ndarray] = {}) -> None:
    variables = {name: (("run", *dims), table.values[name]) for name, dims in table.dims.items()}
    variables |= {name: ([f"{name}_{i}" for i in range(x.ndim)], x) for name, x in state.items()}  # type: ignore[misc]
    coords = {dim: (("run",) * labels.ndim, labels) for dim, labels in table.labels.items()}
    time = table.dims["error"][0]
    details = header.details | {"dims": table.dims, "labels": list(table.labels)}
    write(
        path, xr.Dataset(variables, coords | {time: ((time,), table.time)}), Header(header.settings, details)
    )


def read(path: Path) -> tuple[xr.Dataset, Header]:
    with _opened(path) as file:
        header = _header(path, file)
        ds = xr.load_dataset(path, engine="h5netcdf")
    ds.attrs = {
        name: x
        for name, x in ds.attrs.items()
        if name not in ("qjax_format", "qjax_settings", "qjax_details")
    }
    return ds.drop_encoding(), header


def read_table(path: Path) -> tuple[Table, Header]:
    """Its labels. Its values stay on disk. It is read with h5py, which opens a file ten times faster."""
    with _opened(path) as file:
        header = _header(path, file)
        dims = {name: tuple(dims) for name, dims in header.details["dims"].items()}
        labels = {dim: _labels(file[dim]) for dim in header.details["labels"]}
        time = next(file[dim][()] for dim in dims["error"] if dim in TIMES)
    return Table(labels, time, dims, {name: _Column(path.resolve(), name) for name in dims}), header


class _Column(NamedTuple):
    path: Path
    name: str

    def __getitem__(self, rows: Any) -> np.ndarray:  # type: ignore[override]
        with _opened(self.path) as file:
            return file[self.name][rows]


def _labels(variable: h5py.Dataset) -> np.ndarray:
    return np.asarray(variable.asstr()[()] if variable.dtype.kind == "O" else variable[()])


def _header(path: Path, file: h5py.File) -> Header:
    if "qjax_format" not in file.attrs:
        raise ValueError(f"{path} was not written by qjax; move it, or use another folder")
    if (version := int(np.ravel(file.attrs["qjax_format"])[0])) > FORMAT:
        raise ValueError(f"{path} has format {version}, and this qjax reads up to {FORMAT}; upgrade qjax")
    return Header(*(json.loads(file.attrs[f"qjax_{name}"]) for name in Header._fields))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    with path.open("rb") as raw:  # a missing file or a lack of permission is not damage
        try:
            with h5py.File(raw) as file:
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise Damaged(f"{path} is damaged ({error}); run the sweep again to replace it") from None
