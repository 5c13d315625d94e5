"""Search spaces. A sweep file and the command line share Hydra's sweep syntax."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import HydraException

from sweeps.config.keys import checked, require_key
from sweeps.errors import BadInput

MAX_GRID_POINTS = 10_000
_FORMS = "interval(0.1, 0.3), tag(log, interval(1e-5, 1e-2)), int(interval(1, 8)) or choice(a, b)"


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool = False
    integer: bool = False

    def __contains__(self, value: Any) -> bool:
        numeric = isinstance(value, int | float) and self.low <= value <= self.high
        return numeric and (not self.integer or value == int(value))

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + " (log)" * self.log + " (whole)" * self.integer

    def typical(self) -> float:
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return round(middle) if self.integer else middle

    def written(self) -> Any:
        text = f"interval({self.low}, {self.high})"
        text = f"int({text})" if self.integer else text
        return f"tag(log, {text})" if self.log else text


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))

    def typical(self) -> Any:
        return self.values[0]

    def written(self) -> Any:
        return self.values


Dimension = Interval | Choice
Space = dict[str, Dimension]
Params = dict[str, Any]


def read_dimension(key: str, written: Any) -> Dimension:
    """A dimension from an entry of `search.space`: Hydra's syntax, or a list of choices."""
    require_key(key)
    if isinstance(written, list):
        return choice(key, written)
    if isinstance(written, str):
        try:
            override = OverridesParser.create().parse_override(f"{key}={' '.join(written.split())}")
        except HydraException:
            pass
        else:
            if override.is_sweep_override():
                return from_override(override)
    raise BadInput(f"The space of {key} is {written!r}. Write a form such as {_FORMS}.")


def from_override(override: Override) -> Dimension:
    key, sweep = override.key_or_group, override.value()
    if not isinstance(sweep, IntervalSweep):
        return choice(key, sweep_values(override))
    spec = require_key(key)
    assert sweep.start is not None and sweep.end is not None
    low, high = sweep.start, sweep.end
    if unknown := sweep.tags - {"log"}:
        raise BadInput(f"The range of {key} has the tag {min(unknown)}. The only tag is log.")
    if spec.kind not in (int, float, object) or spec.many:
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
    integer = spec.kind is int or isinstance(low, int)
    return Interval(checked(key, low), checked(key, high), "log" in sweep.tags, integer)


def sweep_values(override: Override) -> list[Any]:
    try:
        values = list(itertools.islice(override.sweep_iterator(), MAX_GRID_POINTS + 1))
    except (HydraException, ValueError) as error:
        raise BadInput(f"Cannot list the values of {override.input_line}: {error}.") from None
    if len(values) > MAX_GRID_POINTS:
        raise BadInput(f"{override.input_line} has too many values. Use interval(low, high).")
    return [Override._convert_value(value) for value in values]


def choice(key: str, values: list[Any]) -> Choice:
    if not values:
        raise BadInput(f"The space of {key} has no values. Give it at least one.")
    typed = [checked(key, value) for value in values]
    return Choice(list({repr(value): value for value in typed}.values()))


def grid(space: Mapping[str, Dimension]) -> list[Params]:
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
    return [dict(zip(space, point, strict=True)) for point in itertools.product(*axes)]


def extremes(space: Mapping[str, Dimension]) -> Iterator[Params]:
    """Every listed value and both ends of every range, one key at a time."""
    for key, dimension in space.items():
        ends = (
            dimension.values if isinstance(dimension, Choice) else (dimension.low, dimension.high)
        )
        yield from ({key: value} for value in ends)


def describe(params: Mapping[str, Any]) -> str:
    """Searched values in short, for names and tables."""
    return " ".join(f"{key.rpartition('.')[2]}={short(value)}" for key, value in params.items())


def short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace(", ", ",")
