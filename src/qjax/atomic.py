"""Write a file all or nothing, even if the process is killed or the disk is full."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

_SUFFIX = ".writing"
DRAFTS = "?" * 32 + _SUFFIX  # a glob for what a killed process leaves


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path`, and its permissions, only once it is whole."""
    path.parent.stat()  # so that the error names a missing folder, and not the draft
    draft = path.with_name(uuid.uuid4().hex + _SUFFIX)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # there is no older file, or the file system has no permissions
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
