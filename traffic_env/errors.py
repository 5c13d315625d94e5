"""The one error that bad input raises."""

import difflib
from collections.abc import Iterable


class ScenarioError(ValueError):
    """A scenario or setting that cannot be used. The message names the cause and the way out."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known word most like `word`, or nothing."""
    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=0.65)
    return f" Did you mean {matches[0]}?" if matches else ""
