"""Read and write .npz archives. Nothing is decompressed before every array's header has passed."""

from __future__ import annotations

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

MAX_BYTES = 2**32  # unpacked, with every number counted as the float64 that it becomes
_HEADER_BYTES = 2**14
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
    tokenize.TokenError,
)
_DIRECTORY_ENTRY = b"PK\1\2"

Header = tuple[tuple[int, ...], np.dtype]


def read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            headers = {member: _header(archive, member) for member in _members(archive)}
        except _DAMAGE as error:
            raise _damaged(path, error) from None
        for member, (_, dtype) in headers.items():
            if dtype.hasobject:
                raise ValueError(
                    f"{path.name} holds pickled objects in {member.removesuffix('.npy')!r}, which qjax never "
                    "loads; save plain arrays of numbers or text, with no None, ragged list or sparse matrix"
                )
        require_fits(path.name, headers.values())
        try:
            return {member.removesuffix(".npy"): _array(archive, member) for member in headers}
        except _DAMAGE as error:
            raise _damaged(path, error) from None


def write(arrays: dict[str, Any], path: Path) -> None:
    require_fits("the file", [(x.shape, x.dtype) for x in arrays.values()])
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _members(archive: zipfile.ZipFile) -> list[str]:
    # The directory has no checksum. An entry whose length is damaged takes the later ones for its comment.
    if any(_DIRECTORY_ENTRY in entry.comment for entry in archive.infolist()):
        raise ValueError("its directory hides some of its arrays")
    return archive.namelist()


def _array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as stream:
        array = npy.read_array(stream, allow_pickle=False)
        if stream.read(1):  # the checksum is tested only at a member's end
            raise ValueError(f"{member} is longer than its header says")
    return array


def _header(archive: zipfile.ZipFile, member: str) -> Header:
    with archive.open(member) as stream:
        start = io.BytesIO(stream.read(_HEADER_BYTES))
    parse = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = parse(start)
    return shape, dtype


def require_fits(name: str, headers: Iterable[Header]) -> None:
    size = sum(abs(math.prod(shape)) * max(dtype.itemsize, 8) for shape, dtype in headers)
    if size > MAX_BYTES:
        raise ValueError(
            f"{name} is too large: its arrays take {size:,} bytes, over the limit of {MAX_BYTES:,}; "
            "a list of transitions and sparse features take less than dense arrays"
        )


def _damaged(path: Path, error: Exception) -> ValueError:
    reason = " ".join(str(error).split())
    return ValueError(f"{path.name} is damaged, or was not written by numpy.savez: {reason:.200}")
