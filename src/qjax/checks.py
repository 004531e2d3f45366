"""Argument checks. Every refusal names the argument, the index and the value."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

MAX_K = 10**12
MAX_T = 2**31 - 2
MAX_SEED = 2**32 - 1
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

Coordinates = tuple[np.ndarray, ...] | None


def is_traced(*trees: Any) -> bool:
    """Whether any value is being traced by JAX, so that only its shape is known."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def require(name: str, values: Any, ok: Any, expected: str, at: Coordinates = None) -> None:
    """Refuse the first value that is not `ok`. For a sparse array, `at` holds the values' coordinates."""
    ok = np.asarray(ok)
    if ok.all():
        return
    first = np.unravel_index(ok.argmin(), ok.shape)
    index = first if at is None else [axis[first] for axis in at]
    where = f"[{', '.join(map(str, index))}]" if index else ""
    raise ValueError(f"{name}{where} is {np.asarray(values)[first]:.12g}; it must be {expected}")


def numbers(name: str, value: Any) -> np.ndarray:
    """`value` as a new float64 array."""
    if is_traced(value):
        raise TypeError(f"{name} is traced by JAX, but a concrete value is needed here")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    huge_integers = array.dtype == object and all(isinstance(x, int | float) for x in array.flat)
    if array.dtype.kind not in "biuf" and not huge_integers:
        raise TypeError(f"{name} must hold real numbers, not {value!r:.80}")
    return array.astype(np.float64)


def finite(name: str, value: Any, at: Coordinates = None) -> np.ndarray:
    array = numbers(name, value)
    require(name, array, np.isfinite(array), "finite", at)
    return array


def whole(name: str, value: Any, low: int, high: int) -> np.ndarray:
    """Whole numbers in low..high, as int64. A float such as 1e6 counts."""
    array = numbers(name, value)
    ok = (array >= low) & (array <= high) & (array == np.floor(array))
    require(name, array, ok, f"a whole number from {low} to {high:,}")
    return array.astype(np.int64)


def flags(name: str, value: Any, at: Coordinates = None) -> np.ndarray:
    array = numbers(name, value)
    require(name, array, (array == 0) | (array == 1), "true or false", at)
    return array > 0


def discounts(name: str, value: Any) -> np.ndarray:
    array = numbers(name, value)
    require(name, array, (array >= 0) & (array < 1), "at least 0 and below 1")
    return array


def positive(name: str, value: Any) -> np.ndarray:
    array = numbers(name, value)
    require(name, array, (array > 0) & np.isfinite(array), "positive and finite")
    return array


def non_negative(name: str, value: Any) -> np.ndarray:
    array = finite(name, value)
    require(name, array, array >= 0, "at least 0")
    return array


def shares(name: str, value: Any) -> np.ndarray:
    array = numbers(name, value)
    require(name, array, (array >= 0) & (array <= 1), "from 0 to 1")
    return array


def radii(name: str, value: Any) -> np.ndarray:
    array = numbers(name, value)
    require(name, array, array > 0, "positive")
    return array


def inner_lengths(name: str, value: Any) -> np.ndarray:
    return whole(name, value, 1, MAX_K)


Check = Callable[[str, Any], Any]


def or_traced(check: Check) -> Check:
    """A check that lets a traced value through."""
    return lambda name, value: jax.numpy.asarray(value) if is_traced(value) else check(name, value)


def shaped(name: str, array: Any, *shapes: tuple[int, ...]) -> Any:
    if array.shape not in shapes:
        raise ValueError(f"{name} has shape {array.shape}; it must be {' or '.join(map(str, shapes))}")
    return array


def scalar(name: str, value: Any, check: Check) -> Any:
    array = check(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, not an array of shape {array.shape}")
    return array[()]


def count(name: str, value: Any, low: int, high: int) -> int:
    return int(scalar(name, value, lambda name, value: whole(name, value, low, high)))


def axis(name: str, value: Any, check: Check) -> Any:
    """One number or a sequence of them, as a vector."""
    array = check(name, value)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be a number or a non-empty sequence, not of shape {array.shape}")
    return array.reshape(-1)


def distinct_axis(name: str, value: Any, check: Check) -> np.ndarray:
    """An axis whose values can serve as labels."""
    values = axis(name, value, check)
    first = np.isin(np.arange(len(values)), np.unique(values, return_index=True)[1])
    require(name, values, first, "different from the values before it")
    return values


def takes(function: Any, arguments: int) -> bool:
    """Whether `function` can be called with that many positional arguments."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    return True


def total_memory() -> int:
    """The bytes of the machine, or of its container."""
    total = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(total, int(limit))
    return total


def fits_in_memory(what: str, size: float, advice: str) -> None:
    """Refuse a job of `size` bytes that the machine, or its container, cannot hold."""
    available = min(psutil.virtual_memory().available, total_memory())
    if size > available:
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB of memory, "
            f"and {available / 2**30:,.1f} GiB is available; {advice}"
        )
