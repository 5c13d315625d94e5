"""Baselines that a sweep can tune, and what it hands over of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self

from sweeps.config.search_space import Params, Space
from sweeps.errors import BadInput


@dataclass(frozen=True, eq=False)
class Knobs:
    """What can be tuned about one baseline."""

    space: Space
    defaults: Params
    leads: tuple[Params, ...] = ()
    """Changes to the defaults that often help. They are tried before any suggestion."""
    programs_file: str | None = None
    """The name of the file with which the simulator runs it alone, if it can."""
    as_today: Params | None = None
    """The values that make it `existing`. They are a lead where the rules allow for that."""

    def admits(self, values: Params) -> bool:
        is_inside = all(value in self.space.get(key, ()) for key, value in values.items())
        return is_inside or values in (*self.leads, self.as_today)


@dataclass(frozen=True)
class Delivery:
    programs: bytes | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """For the report."""


class WithoutSignals:
    """For a problem whose baselines have no signal programs to read or to hand over."""

    def deliver(self, baseline: str) -> Delivery:
        return Delivery()

    def warnings_of(self, baseline: str) -> list[str]:
        return []

    def with_programs(self, path: Path) -> NoReturn:
        raise BadInput(f"{path} is no controller for this scenario, which has no signals to set.")


class NothingToTune(WithoutSignals):
    """For a problem whose baselines have no settings."""

    @property
    def knobs(self) -> Mapping[str, Knobs]:
        return {}

    def tuned(self, values: Params) -> Self:
        return self
