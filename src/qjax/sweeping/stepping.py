"""Advance one part of a job, in short compiled calls. This is all that a worker does, here or remotely."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import threading
import time
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, Primitive

from qjax import devices
from qjax.engine import native, slices
from qjax.engine.job import Job, Length
from qjax.engine.slices import Slice
from qjax.exact import Reference
from qjax.pytrees import size_in_bytes
from qjax.sampling.draws import is_key
from qjax.sweeping.parts import Layout, Part

_SLICE_SECONDS = 0.2
_SLICE_BYTES = 2**24  # on a CPU a larger batch gets longer slices, since each copies it to fresh memory
_SMALL = 2**15  # entries
_ALL_BLOCKS = 2**31 - 1
_using_lapack = threading.Lock()


class Progress(NamedTuple):
    part: Part
    t: int = 0  # inner loops ended
    first: int = 0  # blocks run since
    state: list[Any] | None = None  # the batch's leaves, once it has started


class Turn(NamedTuple):
    progress: Progress
    steps: int  # taken by each run
    records: list[dict[str, np.ndarray]]  # the new ones, in pieces [seed, lane, t]
    weights: np.ndarray | None  # [seed, lane, d], once the part is finished


class Stepper:
    def __init__(self, job: Job, timeline: Any) -> None:
        self.job, self.timeline = job, timeline
        self._most_loops = slices.most_loops(timeline.T)
        self._lock = threading.Lock()
        self._shared: dict[Any, Job] = {}  # on each device, what all lanes share
        self._programs: dict[tuple[Layout, Any], tuple[Any, Any]] = {}
        self._selected = functools.lru_cache(64)(self._select)
        # For each K and layout, the steps that fit in a slice, over its seeds.
        self._pace: dict[tuple[int, Layout], float] = {}

    def turn(self, progress: Progress, seconds: float = 0) -> Turn:
        """One slice, or as many as that many seconds take."""
        (part, t, first, state), deadline = progress, time.monotonic() + seconds
        job, like, guard = self._prepared(part)
        lengths, block = self.timeline.lengths[part.K], self.job.block
        n_seeds, n_lanes, records, taken = len(part.seeds), len(part.lanes), [], 0
        aim = _SLICE_SECONDS * (max(1, size_in_bytes(like) / _SLICE_BYTES) if job.on_cpu else 1)
        with guard:
            if state is None:
                batch, record = _start(job, part)
                shape = n_seeds, n_lanes, 1
                records.append(
                    {k: np.broadcast_to(np.asarray(x)[:n_lanes, None], shape) for k, x in record.items()}
                )
            else:
                batch = _restored(like, state)

        while t < len(lengths) and (not taken or time.monotonic() < deadline):
            pace = self._pace.get((part.K, part.layout)) or self._cautious_pace(part.layout)
            ahead, budget = lengths[t : t + self._most_loops], pace / n_seeds
            loops = int(ahead.cumsum().searchsorted(budget, "right")) if first == 0 else 0
            if loops:
                stop, steps, ended = _ALL_BLOCKS, int(ahead[:loops].sum()), True
            else:
                loops, stop = 1, min(first + max(1, int(budget / block)), _ALL_BLOCKS)
                steps, ended = min(stop * block, int(ahead[0])) - first * block, stop * block >= ahead[0]
            with guard:
                began = time.perf_counter()
                batch, fields = slices.advance(job)(job, batch, self._slice(ahead, loops, first, stop))
                fields = jax.device_get(fields)
            self._pace[part.K, part.layout] = n_seeds * steps * aim / (time.perf_counter() - began)
            taken, first = taken + steps, 0 if ended else stop
            if ended:
                records.append(
                    {k: x[:n_seeds, :loops, :n_lanes].swapaxes(1, 2).copy() for k, x in fields.items()}
                )
                t += loops

        if t < len(lengths):
            return Turn(Progress(part, t, first, _plain(batch)), taken, records, None)
        return Turn(
            Progress(part, t),
            taken,
            records,
            slices.weights(job, batch)[:n_seeds, :, :n_lanes].swapaxes(1, 2),
        )

    def steps_left(self, progress: Progress) -> int:
        """Of all the part's runs."""
        part, t, first, _ = progress
        steps = int(self.timeline.lengths[part.K, t:].sum()) - first * self.job.block
        return steps * len(part.seeds) * len(part.lanes)

    def state_shapes(self, layout: Layout) -> list[tuple[int, ...]]:
        job = self.job.select(np.zeros(layout.width, int), layout.together)
        return [leaf.shape for leaf in jax.eval_shape(_plain, _shapes(job, layout))]

    def _slice(self, ahead: np.ndarray, loops: int, first: int, stop: int) -> Slice:
        lengths = Length.of(np.pad(ahead, (0, self._most_loops - len(ahead))), self.job.block)
        return Slice(lengths, *np.array([loops, first, stop], np.int32))

    def _cautious_pace(self, layout: Layout) -> float:
        pairs = self.job.problem.allowed.size
        cost = pairs * 16 if self.job.synchronous else self.job.problem.features.width + 8 + pairs / 128
        return 5e8 / (cost * (layout.width + 8))

    def _prepared(self, part: Part) -> tuple[Job, Any, Any]:
        """On this thread's device: the job of the part's lanes, the batch's shapes, and a guard for calls."""
        device = devices.in_use()[0]
        with self._lock:
            job = self._selected(part.layout, part.lanes.tobytes(), device)
            if (part.layout, device) not in self._programs:
                self._programs[part.layout, device] = self._compiled(job, part, device)
        return job, *self._programs[part.layout, device]

    def _compiled(self, job: Job, part: Part, device: Any) -> tuple[Any, Any]:
        like, nothing = _shapes(job, part.layout), self._slice(np.zeros(0, int), 0, 0, 0)
        program = slices.advance(job).trace(job, like, nothing).jaxpr.jaxpr
        with (compiled := _compilation(program, device)).lock:  # or every worker would compile it
            if not compiled.done:
                slices.advance(job)(job, _start(job, part._replace(seeds=part.seeds[:0]))[0], nothing)
                compiled.done = True
        return like, _using_lapack if job.on_cpu and _batches_lapack(program) else contextlib.nullcontext()

    def _select(self, layout: Layout, lanes: bytes, device: Any) -> Job:
        if device not in self._shared:
            self._shared[device] = _placed(native.requested(self.job, in_own_jit=True))
        return _with_lanes(self.job, self._shared[device], np.frombuffer(lanes, np.int64), layout)


def _shapes(job: Job, layout: Layout) -> slices.Batch:
    return slices.start.eval_shape(job, np.zeros(layout.slots, np.uint32), np.int32(0))[0]


def _with_lanes(job: Job, shared: Job, lanes: np.ndarray, layout: Layout) -> Job:
    """The job of these lanes, the last one repeated to fill the width. Only what differs is copied again."""
    width = layout.width
    job = job.select(np.pad(lanes, (0, width - len(lanes)), "edge"), layout.together)
    columns = {name: getattr(job.reference, name) for name in Reference.BY_GAMMA}
    reference = shared.reference and dataclasses.replace(shared.reference, **_placed(columns))
    # The lanes that a resumed sweep still needs may not come in the job's rows of one stepsize.
    in_rows = not np.ptp(job.lanes.stepsize.reshape(-1, math.gcd(job.alike, width)), axis=1).any()
    lanes_on_device, alike = _placed(job.lanes), job.alike if in_rows else 1
    return dataclasses.replace(
        shared, lanes=lanes_on_device, reference=reference, alike=alike, seeds=job.seeds
    )


def _placed(tree: Any) -> Any:
    """With its large arrays on the device. Sending a small one with every call is quicker than placing it."""
    return jax.tree.map(lambda x: jax.device_put(x) if np.size(x) > _SMALL else x, tree)


def _plain(batch: slices.Batch) -> list[Any]:
    """Its leaves as arrays that a file can hold. A rule may keep a key in its state."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(batch)]


def _restored(like: slices.Batch, state: list[Any]) -> slices.Batch:
    shapes, structure = jax.tree.flatten(like)
    leaves = [jax.random.wrap_key_data(x) if is_key(own) else x for own, x in zip(shapes, state, strict=True)]
    return jax.tree.unflatten(structure, leaves)


def _start(job: Job, part: Part) -> tuple[slices.Batch, dict[str, Any]]:
    slots = np.pad(part.seeds.astype(np.uint32), (0, part.layout.slots - len(part.seeds)))
    return slices.start(job, slots, np.int32(len(part.seeds)))


@functools.lru_cache(32)
def _compilation(program: Jaxpr, device: Any) -> SimpleNamespace:
    return SimpleNamespace(lock=threading.Lock(), done=False)


@functools.lru_cache(32)
def _batches_lapack(jaxpr: Jaxpr) -> bool:
    """JAX spreads a batch of factorisations over XLA's threads and blocks one of them until it is done.

    Several such calls at once can block them all, for ever. So they take turns.
    """
    linear_algebra = {p for p in vars(jax.lax.linalg).values() if isinstance(p, Primitive)}
    return any(
        equation.primitive in linear_algebra and max(native.ranks(equation)) > 2
        for equation in native.equations(jaxpr)
    )
