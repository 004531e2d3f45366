"""What a folder leaves to be done of a task."""

from __future__ import annotations

import numpy as np

from qjax.results.folder import Folder
from qjax.results.tables import places
from qjax.sweeping.ledger import Entry
from qjax.sweeping.parts import Layout, Part
from qjax.sweeping.stepping import Progress, Stepper
from qjax.sweeping.tasks import Task


def remaining(
    index: int, task: Task, stepper: Stepper, seeds: np.ndarray, folder: Folder | None
) -> tuple[np.ndarray, list[Entry]]:
    """Which runs [seed, lane, K] have not begun; and the parts that are under way."""
    axes = {"seed": seeds, **task.axes}
    missing = np.ones([len(axis) for axis in axes.values()], bool)
    shape = len(seeds), -1, len(task.timeline.totals)
    entries: list[Entry] = []
    if folder is None:
        return missing.reshape(shape), entries

    missing[places([table for table in folder.finished if table.has(task.names)], axes)[0]] = False
    for path, (table, (_, details)) in list(folder.unfinished.items()):
        if not table.has(task.names) or len((own := places([table], axes)[0])[0]) < len(table):
            continue  # another task may take it, or a later sweep
        del folder.unfinished[path]
        layout, (first, rest) = Layout(*details["layout"]), divmod(details["steps"], stepper.job.block)
        state = folder.state(path)
        if not missing[own].all() or rest or [leaf.shape for leaf in state] != stepper.state_shapes(layout):
            path.unlink()  # its runs were finished since, or this back end cannot go on from it
            continue
        missing[own] = False
        flat = np.ravel_multi_index(own, missing.shape).reshape(details["seeds"], -1)
        seed, lane, K = np.unravel_index(flat, missing.reshape(shape).shape)
        part = Part(int(K[0, 0]), seeds[seed[:, 0]], lane[0].astype(np.int64), layout)
        kinds = {name: bool if name == "diverged" else None for name in table.values}
        records = {
            name: np.asarray(x[:], kinds[name]).reshape(*flat.shape, -1) for name, x in table.values.items()
        }
        entries.append(Entry(index, Progress(part, len(table.time) - 1, first, state), [records], path))
    return missing.reshape(shape), entries
