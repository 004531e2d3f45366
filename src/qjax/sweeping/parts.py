"""Split a sweep into parts that fit memory and give every worker something to do."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qjax import checks
from qjax.engine import arguments, parallel, seeds, slices
from qjax.engine.job import Job
from qjax.engine.seeds import evenly
from qjax.pytrees import size_in_bytes

_PART_BYTES = 2**26  # on a CPU; an accelerator gets 32 times that
_STEP_BYTES = 64  # of a block on an accelerator: the draws, the path and the walks that find it
_CPU_LANES = 64  # more would push θ out of the first-level cache
_CPU_SLOTS = 32
_SLOTS_BYTES = 2**21  # every slot is set up, used or not
# Seeds side by side compile anew for each number of them. That pays for many inner loops, if they are short.
_MANY_LOOPS, _SHORT_LOOP = 2048, 8192


class Layout(NamedTuple):
    """The shape that a part is compiled for. It may leave some of the slots and lanes empty."""

    slots: int
    width: int
    side_by_side: bool  # whether its seeds run in lanes of their own

    @property
    def together(self) -> int:
        return self.slots if self.side_by_side else 1


class Part(NamedTuple):
    K: int  # its place on the K axis
    seeds: np.ndarray
    lanes: np.ndarray  # of the job
    layout: Layout


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every part has one layout, so they share one compilation."""

    layout: Layout
    sharers: int  # the workers for which the last parts are made small; 0 where empty slots cost time

    def parts(self, seeds: np.ndarray, missing: np.ndarray, steps: list[int]) -> Iterator[Part]:
        """Parts for the `missing` runs [seed, lane, K], whose `steps` are by K.

        The longest come first and the last are small, so that the workers finish together.
        """
        groups = [
            (k, seeds[chosen], lanes[i : i + self.layout.width])
            for k in sorted(range(len(steps)), key=lambda k: -steps[k])
            for chosen, lanes in _rectangles(missing[:, :, k])
            for i in range(0, len(lanes), self.layout.width)
        ]
        left = sum(len(group) * steps[k] for k, group, _ in groups)
        least = left / 8  # each part costs the host a millisecond or two
        for k, group, lanes in groups:
            while len(group):
                count = self.layout.slots
                if self.sharers > 1 and steps[k]:
                    count = min(
                        count, len(group), math.ceil(max(left, least) / (2 * self.sharers * steps[k]))
                    )
                yield Part(k, group[:count], lanes, self.layout)
                group, left = group[count:], left - count * steps[k]


def _rectangles(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Seeds that lack the same lanes, and those lanes."""
    rows = np.ascontiguousarray(np.packbits(missing, 1))
    _, firsts, kinds = np.unique(
        rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    for kind, first in enumerate(firsts):
        yield np.flatnonzero(kinds == kind), np.flatnonzero(missing[first]).astype(np.int64)


def _many_short(n_seeds: int, lengths: np.ndarray) -> bool:
    return n_seeds * lengths.size >= _MANY_LOOPS and lengths[:, 0].mean() < _SHORT_LOOP


def suited(job: Job, n_seeds: int, lengths: np.ndarray) -> Job:
    """The job in the blocks that suit it. `lengths` are those of the inner loops, as [K, t]."""
    return job.for_loops_up_to(lengths.max()) if _many_short(n_seeds, lengths) else job


def plan(job: Job, n_seeds: int, lengths: np.ndarray, workers: int) -> Plan:
    shapes = slices.one_run(job)
    carry, record = map(size_in_bytes, shapes)
    number, T = arguments.float_type().itemsize, lengths.shape[1]
    records = slices.most_loops(T) * record  # of one slice
    lane_bytes = 4 * carry + 8 * job.problem.allowed.size * number + 2 * records + T * record
    if job.backend == "parallel":
        lane_bytes += parallel.lane_size(job) * number

    # The runs of a large problem are large too, and a part of only one would walk the path for it alone.
    roomy = min(2 * size_in_bytes(job.problem), checks.total_memory() // (8 * workers))
    runs = max(1, (max(_PART_BYTES, roomy) if job.on_cpu else 32 * _PART_BYTES) // lane_bytes)
    widest = min(runs, _CPU_LANES if job.on_cpu else runs) if job.shares_paths else 1
    width = evenly(job.n_lanes, widest)

    def equal_parts(most: int) -> int:
        """The slots that give every worker as many parts."""
        return evenly(n_seeds, most, workers // math.gcd(workers, math.ceil(job.n_lanes / width)))

    if not job.on_cpu:  # every slot's block of the path is held at once
        slots = equal_parts(runs * lane_bytes // (width * lane_bytes + _STEP_BYTES * job.block))
        return Plan(Layout(slots, width, False), 0)
    state = shapes[0].carries.state.value
    together = seeds.side_by_side(job, state, lambda lanes: equal_parts(min(runs, lanes) // width))
    if together > 1 and (job.synchronous or job.walk_together or _many_short(n_seeds, lengths)):
        chosen = Plan(Layout(together, width, True), 0)
    else:
        slots = min(runs // width, _CPU_SLOTS, _SLOTS_BYTES // ((carry + records) * width))
        chosen = Plan(Layout(max(1, slots), width, False), workers)
    size = min(workers, n_seeds * job.n_lanes) * chosen.layout.slots * width * lane_bytes
    checks.fits_in_memory(f"running the rule {job.rule.name}", size, "use fewer features or workers")
    return chosen
