"""Threads that take a sweep's parts in turn, and see each through on a device or on an executor."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, ThreadPoolExecutor, wait
from typing import Any, TypeVar

import jax
import threadpoolctl

from qjax import checks, devices
from qjax.sweeping.ledger import Entry, Ledger
from qjax.sweeping.remote import Remote
from qjax.sweeping.stepping import Stepper

_REMOTE_WORKERS = 16
_HEAD_START = 0.012  # seconds for the workers to get going, before they share the interpreter
_LIBRARIES = threadpoolctl.ThreadpoolController()

Result = TypeVar("Result")


def count(workers: Any, executor: Any) -> int:
    """How many parts run at once: by default one for each core, or for each accelerator."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {executor!r:.80}; "
            "for a Dask client, pass client.get_executor()"
        )
    if workers is not None:
        return checks.count("workers", workers, 1, 4096)
    if executor is not None:
        return _REMOTE_WORKERS
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(len(devices.in_use()), cores if devices.on_cpu() else 1)


def run(
    entries: Iterator[Entry],
    steppers: list[Stepper],
    ledger: Ledger,
    workers: int,
    executor: Executor | None,
    meanwhile: Callable[[], Result],
) -> Result:
    """Run every part, and `meanwhile` on this thread. An error or Ctrl-C stops all within a slice."""
    stop, taking, x64, places = threading.Event(), threading.Lock(), jax.enable_x64.value, devices.in_use()
    takers: list[Any] = [Remote(each, executor, stop) for each in steppers] if executor else steppers

    def work(device: Any) -> None:
        with jax.enable_x64(x64), jax.default_device(device):  # these settings are per thread
            while not stop.is_set():
                with taking:
                    entry = next(entries, None)
                if entry is None:
                    return
                try:
                    while not entry.finished and not stop.is_set():
                        seconds, began = ledger.interval / 2 if executor else 0, time.monotonic()
                        ledger.note(entry, takers[entry.task].turn(entry.progress, seconds), began)
                finally:
                    ledger.save(entry)

    try:
        # The threads of NumPy's BLAS spin after each product, on cores that the workers need.
        with _LIBRARIES.limit(limits=1, user_api="blas"), ThreadPoolExecutor(workers, "qjax") as pool:
            try:
                pending = {pool.submit(work, places[i % len(places)]) for i in range(workers)}
                wait(pending, _HEAD_START)
                result = meanwhile()
                while pending:  # with a timeout, because not every platform interrupts a wait
                    done, pending = wait(pending, 0.2, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    ledger.flush(when_due=True)
            finally:
                stop.set()
    finally:
        ledger.flush()
    return result
