"""This module defines the error that bad input raises, and helps to word its messages."""

import difflib
from collections.abc import Iterable, Mapping


class ScenarioError(ValueError):
    """A ScenarioError reports a scenario or a setting that cannot be used.

    Its message names the cause and the way out.
    """


def check_limits(settings: object, limits: Mapping[str, tuple[float, float]]) -> None:
    """Raise a ScenarioError if a setting lies outside its (lowest, highest) pair in `limits`.

    `limits` is keyed by attribute name of `settings`. An attribute that is None passes.
    """
    for key, (low, high) in limits.items():
        value = getattr(settings, key)
        if value is not None and not low <= value <= high:
            raise ScenarioError(f"{key} is {value}, but must be from {low} to {high}.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known word closest to `word`, or "" if none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=0.65)
    return f" Did you mean {matches[0]}?" if matches else ""
