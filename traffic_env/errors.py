"""The one error that bad input raises."""

import difflib
from collections.abc import Iterable, Mapping


class ScenarioError(ValueError):
    """A scenario or setting that cannot be used. The message names the cause and the way out."""


def check_limits(settings: object, limits: Mapping[str, tuple[float, float]]) -> None:
    for key, (low, high) in limits.items():
        value = getattr(settings, key)
        if value is not None and not low <= value <= high:
            raise ScenarioError(f"{key} is {value}, but must be from {low} to {high}.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known word most like `word`, or nothing."""
    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=0.65)
    return f" Did you mean {matches[0]}?" if matches else ""
