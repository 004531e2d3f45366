"""The folder that a sweep writes to. No finished run in it is ever changed or removed."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import xarray as xr

from qjax import atomic
from qjax.results import files, loading
from qjax.results.files import Header
from qjax.results.tables import Table


@contextlib.contextmanager
def writing(path: str | os.PathLike[str] | None) -> Iterator[Folder | None]:
    """The folder, with no other writer. The system releases the lock when a process dies."""
    if path is None:
        yield None
        return
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"out must be the path of a folder, not {path!r:.80}")
    path = Path(path).expanduser()
    if path.exists() and not path.is_dir():
        raise ValueError(f"out is {path}, which is a file; it must be a folder")
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"another sweep is writing to {path}; wait for it, or use another folder") from None
    try:
        yield Folder(path)
    finally:
        lock.release()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: list[Path] = []
        self._frames = loading.read_all(path / "frames", files.read, self._damaged)
        parts = loading.read_all(path / "parts", _verified, self._damaged)
        self.finished = [table for table, _ in parts.values()]
        self.unfinished = loading.read_all(path / "unfinished", _verified, self._damaged)
        self._stored = [header.settings for _, header in (*parts.values(), *self.unfinished.values())]
        # Frames that no run was stored under bind nothing: their sweep was stopped at once.
        self._abandoned = [] if self._stored else list(self._frames)
        self._stored += [
            header.settings for path, (_, header) in self._frames.items() if path not in self._abandoned
        ]
        self.settings = loading.agreed(path, self._stored)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.path.glob("parts/*.nc"))

    def require(self, settings: dict[str, str]) -> None:
        """Refuse settings other than those stored."""
        loading.agreed(self.path, self._stored, settings)

    def begin(
        self,
        settings: dict[str, str],
        frames: list[xr.Dataset],
        seeds: np.ndarray,
        problems: Mapping[str, xr.Dataset],
    ) -> None:
        """Record what a sweep is to compute."""
        self.settings = settings
        for path in self._damaged:
            path.replace(path.with_name(f"{path.stem}-{uuid.uuid4().hex[:8]}.damaged"))
        for path in (*self._abandoned, *self.path.glob(f"*/{atomic.DRAFTS}")):
            path.unlink()
            self._frames.pop(path, None)
        for name, problem in problems.items():
            files.write(self.path / "problems" / f"{name}.nc", problem, Header({}, {}))

        sweep = 1 + max((header.details["sweep"] for _, header in self._frames.values()), default=0)
        for place, frame in enumerate(frames):
            frame = frame.assign_coords(seeds=seeds)
            header = Header(settings, {"sweep": sweep, "place": place})
            files.write(self.path / "frames" / f"{sweep:04}-{place}.nc", frame, header)
            for path, (earlier, _) in self._frames.items():
                if earlier.coords.equals(frame.coords):
                    path.unlink()

    def add(self, table: Table) -> None:
        path = self.path / "parts" / f"{uuid.uuid4().hex}.nc"
        files.write_table(path, table, Header(self.settings, {}))
        self.finished.append(files.read_table(path)[0])

    def new_checkpoint(self) -> Path:
        return self.path / "unfinished" / f"{uuid.uuid4().hex}.nc"

    def save(self, checkpoint: Path, table: Table, state: list[np.ndarray], details: dict[str, Any]) -> None:
        """Runs that are under way, with what they need to go on."""
        leaves = {f"state{i}": leaf for i, leaf in enumerate(state)}
        files.write_table(
            checkpoint, table, Header(self.settings, details | {"leaves": list(leaves)}), leaves
        )

    @staticmethod
    def state(checkpoint: Path) -> list[np.ndarray]:
        ds, header = files.read(checkpoint)
        return [ds[name].values for name in header.details["leaves"]]


def _verified(path: Path) -> tuple[Table, Header]:
    """Reading every value checks its checksum."""
    table, header = files.read_table(path)
    for values in table.values.values():
        values[:]
    return table, header
