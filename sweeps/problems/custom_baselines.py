"""This module describes the user's own controllers, which `baselines.custom` adds as baselines."""

import functools
import inspect
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.config.search_space import Choice, Dimension, Params, Range, Space
from sweeps.problems.base import BaselineSpace
from sweeps.problems.user_code.isolation import run_in_subprocess
from sweeps.problems.user_code.working_dir import UserCodeError, UserFiles
from traffic_env.errors import did_you_mean

_SCALARS = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class CustomBaseline:
    """A CustomBaseline holds the name and the files of a controller that the user wrote."""

    target: str
    """The controller as `module:name`."""
    files: UserFiles = field(repr=False)

    @classmethod
    def collect(cls, target: str, folder: Path, listed: list[str]) -> "CustomBaseline":
        """Read the controller's files from `folder`, with those `listed` in `scenario.files`."""
        return cls(target, UserFiles.collect(folder, [target], listed))

    @property
    def code(self) -> str:
        """Return a text that changes whenever the controller's name or files do."""
        return f"{self.target} {self.files.digest('')[:16]}".strip()

    @functools.cached_property
    def space(self) -> BaselineSpace | None:
        """Return the ranges that the controller declares, or None if it declares none.

        The controller is imported in a subprocess for that.
        """
        space, defaults = run_in_subprocess(_read_ranges, self.files, self.target)
        return BaselineSpace(space, defaults) if space else None


def _read_ranges(files: UserFiles, target: str) -> tuple[Space, Params]:
    """Return the search space in a controller's `ranges`, and its defaults for those parameters."""
    controller = files.find(target)
    ranges = getattr(controller, "ranges", {})
    if not isinstance(ranges, Mapping):
        raise UserCodeError(
            f'The ranges of {target} must be a dict, such as {{"gap_s": (1.0, 4.0)}}.'
        )
    parameters = inspect.signature(controller).parameters if ranges else {}
    if unknown := [name for name in ranges if name not in parameters]:
        raise UserCodeError(
            f"{target} has a range for {unknown[0]}, which is none of its parameters."
            f"{did_you_mean(str(unknown[0]), parameters)}"
        )
    defaults = {name: parameters[name].default for name in ranges}
    for name, default in defaults.items():
        if not isinstance(default, _SCALARS):
            raise UserCodeError(
                f"{target} has a range for {name}, so give that parameter a default: "
                "a number, text, True, False or None. The untuned controller runs with that."
            )
    space = {name: _dimension(target, name, ranges[name], defaults[name]) for name in ranges}
    return space, defaults


def _dimension(target: str, name: str, declared: Any, default: Any) -> Dimension:
    """Return the dimension for one entry of `ranges`: a list of choices, or a pair of bounds."""
    if isinstance(declared, list) and declared and all(isinstance(v, _SCALARS) for v in declared):
        return Choice(declared)
    if isinstance(declared, tuple) and len(declared) == 2:
        low, high = declared
        are_numbers = all(isinstance(each, numbers.Real) for each in (low, high, default))
        if are_numbers and -math.inf < low < high < math.inf:
            is_whole = all(type(each) is int for each in (low, high, default))
            return Range(float(low), float(high), integer=is_whole)
    raise UserCodeError(
        f"{target} has the range {declared!r} for {name}, whose default is {default!r}. Write "
        "(LOW, HIGH) for a number, with LOW below HIGH, or a list of choices."
    )
