"""This module defines search spaces, and reads them from Hydra's sweep syntax.

A `Space` maps each searched key to a *dimension*, which is a `Range` or a `Choice`. `Params` maps
each searched key to its value in one trial. Sweep files and the command line use the same syntax.
"""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException

from sweeps.config.formatting import as_written
from sweeps.config.hydra_internals import override_parser, plain_value
from sweeps.config.keys import checked, require_key
from sweeps.errors import BadInput

IN_THE_SPACE = "search.space."
MAX_GRID_POINTS = 10_000
_EXAMPLES = (
    "interval(0.1, 0.3), tag(log, interval(1e-5, 1e-2)), int(interval(1, 8)) or choice(a, b)"
)
_CONDITIONAL = re.compile(r"(.*\S)\s+if\s+([\w.]+)\s*=\s*(.+)", re.DOTALL)
_MIN_STEPPED_VALUES = 4


@dataclass(frozen=True)
class ParentCondition:
    """A ParentCondition searches a dimension only in trials where `key` has one of `values`."""

    key: str
    values: list[Any]

    def __str__(self) -> str:
        return f" if {self.key}={','.join(map(as_written, self.values))}"


@dataclass(frozen=True)
class Range:
    """A Range is a dimension that takes any number from `low` to `high`, both included."""

    low: float
    high: float
    log: bool = False
    integer: bool = False
    condition: ParentCondition | None = None

    def __contains__(self, value: Any) -> bool:
        numeric = isinstance(value, int | float) and self.low <= value <= self.high
        return numeric and (not self.integer or value == int(value))

    def __str__(self) -> str:
        text = f"{self.low:g} to {self.high:g}"
        if self.log:
            text += " (log)"
        if self.integer:
            text += " (whole)"
        return f"{text}{self.condition or ''}"

    def typical(self) -> float:
        """Return the middle of the range, which is the geometric mean for a log range."""
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return round(middle) if self.integer else middle

    def written(self) -> Any:
        """Return the range in Hydra's sweep syntax, such as `tag(log, interval(0.1, 1.0))`."""
        text = f"interval({self.low}, {self.high})"
        text = f"int({text})" if self.integer else text
        text = f"tag(log, {text})" if self.log else text
        return f"{text}{self.condition or ''}"


@dataclass(frozen=True)
class Choice:
    """A Choice is a dimension that takes one of a list of values."""

    values: list[Any]
    condition: ParentCondition | None = None

    @property
    def is_numeric(self) -> bool:
        """Return whether all the values are numbers."""
        return all(type(value) in (int, float) for value in self.values)

    @property
    def step(self) -> float | None:
        """Return the gap between the values if four or more are evenly spaced, or else None."""
        if not self.is_numeric or len(self.values) < _MIN_STEPPED_VALUES:
            return None
        first, *others = (b - a for a, b in itertools.pairwise(sorted(self.values)))
        return first if all(math.isclose(gap, first, rel_tol=1e-6) for gap in others) else None

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        text = ", ".join("null" if value is None else str(value) for value in self.values)
        if self.step:
            text = f"{min(self.values):g} to {max(self.values):g} in steps of {self.step:g}"
        return f"{text}{self.condition or ''}"

    def typical(self) -> Any:
        """Return the first value, which stands in where any one value is needed."""
        return self.values[0]

    def written(self) -> Any:
        """Return the choice as it is written in `search.space`: a list, or text if conditional."""
        if self.condition:
            return f"choice({','.join(map(as_written, self.values))}){self.condition}"
        return self.values


Dimension = Range | Choice
Space = dict[str, Dimension]
Params = dict[str, Any]


def read_dimension(key: str, written: Any) -> Dimension:
    """Parse an entry of `search.space`, which is in Hydra's sweep syntax or is a list of choices.

    The text may end in a condition, such as `if ppo.use_kl_loss=true`.
    """
    require_key(key)
    if isinstance(written, list):
        return choice(key, written)
    if isinstance(written, str) and (parts := _CONDITIONAL.fullmatch(written.strip())):
        values = read_dimension(parts[2], f"choice({parts[3]})")
        assert isinstance(values, Choice)
        condition = ParentCondition(parts[2], values.values)
        return dataclasses.replace(read_dimension(key, parts[1]), condition=condition)
    if isinstance(written, str):
        try:
            override = override_parser().parse_override(f"{key}={' '.join(written.split())}")
        except HydraException:
            pass
        else:
            if override.is_sweep_override():
                return from_override(override)
    raise BadInput(f"The space of {key} is {written!r}. Write a form such as {_EXAMPLES}.")


def as_json(dimension: Dimension) -> dict[str, Any]:
    """Return a dimension as JSON data.

    An absent condition is left out. The data is hashed into sweep names, so it must stay as it is.
    """
    return {k: value for k, value in dataclasses.asdict(dimension).items() if value is not None}


def from_json(fields: dict[str, Any]) -> Dimension:
    """Rebuild a dimension from the data that `as_json` returned."""
    condition = ParentCondition(**fields["condition"]) if "condition" in fields else None
    fields = fields | {"condition": condition}
    return Choice(**fields) if "values" in fields else Range(**fields)


def applies(dimension: Dimension, params: Params) -> bool:
    """Return whether a trial's values meet the dimension's condition, or it has no condition."""
    if (condition := dimension.condition) is None:
        return True
    return condition.key in params and params[condition.key] in condition.values


def applicable(space: Mapping[str, Dimension], params: Params) -> Params:
    """Return `params` without the keys whose conditions these values do not meet."""
    return {key: value for key, value in params.items() if applies(space[key], params)}


def from_override(override: Override) -> Dimension:
    """Return the checked `Range` or `Choice` that a Hydra sweep override describes.

    `a=interval(1,2)` gives a `Range`, and a list such as `a=1,2` gives a `Choice`.
    """
    key, sweep = override.key_or_group, override.value()
    if not isinstance(sweep, IntervalSweep):
        return choice(key, sweep_values(override))
    value_type = require_key(key).type
    assert sweep.start is not None and sweep.end is not None
    low, high = sweep.start, sweep.end
    if unknown := sweep.tags - {"log"}:
        raise BadInput(f"The range of {key} has the tag {min(unknown)}. The only tag is log.")
    if not value_type.takes_numbers:
        raise BadInput(f"{key} is not a number, so it has no range. List its values: choice(a, b).")
    if not low < high:
        raise BadInput(
            f"The range of {key} runs from {low:g} to {high:g}, which is reversed or empty. "
            "Write the lower end first."
        )
    if "log" in sweep.tags and low <= 0:
        raise BadInput(
            f"The log range of {key} starts at {low:g}, but a log range must be positive. "
            "Start above 0, or leave out the log tag."
        )
    integer = value_type.kind is int or isinstance(low, int)
    return Range(checked(key, low), checked(key, high), "log" in sweep.tags, integer)


def sweep_values(override: Override) -> list[Any]:
    """Return the values that a Hydra sweep override lists, as plain data."""
    try:
        values = list(itertools.islice(override.sweep_iterator(), MAX_GRID_POINTS + 1))
    except (HydraException, ValueError) as error:
        raise BadInput(f"Cannot list the values of {override.input_line}: {error}.") from None
    if len(values) > MAX_GRID_POINTS:
        raise BadInput(f"{override.input_line} has too many values. Use interval(low, high).")
    return [plain_value(value) for value in values]


def choice(key: str, values: list[Any]) -> Choice:
    """Return a `Choice` of these values, checked against the key's type and without duplicates."""
    if not values:
        raise BadInput(f"The space of {key} has no values. Give it at least one.")
    if linked := [value for value in values if "${" in str(value)]:
        raise BadInput(
            f"The space of {key} has the interpolation {linked[0]} among its values. List plain "
            f"values, or leave {key} out of the space and set it to the interpolation."
        )
    typed = [checked(key, _unquoted(key, value)) for value in values]
    return Choice(list({repr(value): value for value in typed}.values()))


def grid(space: Mapping[str, Dimension]) -> list[Params]:
    """Return every distinct combination of the space's values, with conditions applied.

    Raises:
        BadInput: A range is not of whole numbers, or the grid has more than `MAX_GRID_POINTS`.
    """
    axes: list[Any] = []
    for key, dimension in space.items():
        if isinstance(dimension, Choice):
            axes.append(dimension.values)
        elif dimension.integer:
            axes.append(range(int(dimension.low), int(dimension.high) + 1))
        else:
            raise BadInput(
                f"A grid needs a list of values for {key}, not the range {dimension}. "
                "Write choice(a, b, c), or set search.sampler=tpe."
            )
    if (size := math.prod(map(len, axes))) > MAX_GRID_POINTS:
        raise BadInput(
            f"The grid has {size:,} points, and the limit is {MAX_GRID_POINTS:,}. "
            "Set search.sampler=tpe and a budget.trials."
        )
    every = (dict(zip(space, point, strict=True)) for point in itertools.product(*axes))
    points = (applicable(space, point) for point in every)
    return list({repr(point): point for point in points}.values())


def extremes(space: Mapping[str, Dimension]) -> Iterator[Params]:
    """Yield `{key: value}` for every listed value and both ends of every range in a search space.

    For a key that is searched only under a condition, the mapping also sets the key that the
    condition tests, to a value that meets it.
    """
    for key, axis in space.items():
        ends = axis.values if isinstance(axis, Choice) else (axis.low, axis.high)
        parent = axis.condition
        met = {parent.key: parent.values[0]} if parent else {}
        yield from (met | {key: value} for value in ends)


def describe(params: Mapping[str, Any]) -> str:
    """Return searched values as short text such as `lr=0.001 gamma=0.9`, for names and tables."""
    return " ".join(f"{key.rpartition('.')[2]}={short(value)}" for key, value in params.items())


def short(value: Any) -> str:
    """Return a value as short text, with three significant digits for a float."""
    if value is None:
        return "null"
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace(", ", ",")


def _unquoted(key: str, value: Any) -> Any:
    """Parse a quoted list such as "[8, 8]" if the key holds a list. Return other values unchanged.

    Hydra's Optuna sweeper accepts a list as a choice only in quotes: `choice("[64]", "[8, 8]")`.
    """
    if require_key(key).type.is_list and isinstance(value, str) and value.startswith("["):
        with contextlib.suppress(HydraException):
            return override_parser().parse_override(f"{key}={value}").value()
    return value
