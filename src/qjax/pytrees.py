"""The one way qjax declares a pytree."""

import dataclasses
import functools
import itertools
from typing import Any, TypeVar, dataclass_transform

import jax

# On JAX 0.12 this import empties jit's cache. Left to the first `qjax.solve`, inside a user's jit, it would
# make that function compile twice.
import jax.extend

T = TypeVar("T")

# NumPy on the host, JAX inside a transformation: the same pytrees live in both places.
Array = Any


@dataclass_transform(frozen_default=True, eq_default=False)
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields JAX can trace."""
    dataclasses.dataclass(frozen=True, eq=False)(cls)

    # Not before its first use: a class that is sent to a worker gets its fields after it has been made.
    @functools.cache
    def names() -> tuple[list[str], list[str]]:
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        return fixed, [field.name for field in fields if not field.metadata.keys() & {"static", "host_only"}]

    # Not `register_dataclass`: under it, the structures of two classes with like fields compare equal, and
    # jit can then run one rule's compiled code for another. Here the class is part of the structure.
    def flatten(x: T) -> tuple[list[Any], tuple[Any, ...]]:
        fixed, traced = names()
        return [getattr(x, name) for name in traced], (cls, *(getattr(x, name) for name in fixed))

    def flatten_with_keys(x: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, structure = flatten(x)
        return list(zip(map(jax.tree_util.GetAttrKey, names()[1]), children, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], children: Any) -> T:
        x = object.__new__(cls)
        vars(x).update(zip(itertools.chain(*names()), (*structure[1:], *children), strict=True))
        return x

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def static(default: Any = dataclasses.MISSING, *, kw_only: bool = False) -> Any:
    """A field that is part of the pytree's structure: a new value compiles anew."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def host_only() -> Any:
    """A field that JAX never sees. It is None in whatever JAX rebuilds; `dataclasses.replace` keeps it."""
    return dataclasses.field(default=None, kw_only=True, metadata={"host_only": True})


def size_in_bytes(tree: Any) -> int:
    """Of its arrays, or of those that its shapes describe."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
