"""This module keeps what was computed from a sweep's records until those records change."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class Memo:
    """A Memo keeps the latest result of a pure function for each of many things, such as trials.

    A sweep has thousands of records, of which few change between two computations. The arguments
    need not be hashable, but must never be changed in place.
    """

    def __init__(self) -> None:
        self._latest: dict[tuple[Callable[..., Any], Hashable], tuple[tuple[Any, ...], Any]] = {}

    def call(self, key: Hashable, function: Callable[..., _Value], *arguments: Any) -> _Value:
        """Return `function(*arguments)`, computed only if they differ from the last under `key`."""
        latest = self._latest.get((function, key))
        if latest is None or latest[0] != arguments:  # Tuples first compare by identity.
            latest = self._latest[function, key] = arguments, function(*arguments)
        return latest[1]
