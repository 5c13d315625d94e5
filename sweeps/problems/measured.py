"""The objective and the limits that a SUMO scenario's config names among its measures."""

import dataclasses
from collections.abc import Iterator

from sweeps.config.schema import HighwayConfig, SignalsConfig
from sweeps.errors import BadInput
from sweeps.problems.base import EXISTING
from sweeps.problems.objective import Limit, Objective
from traffic_env.errors import nearest
from traffic_env.trips import Measures

_MORE_IS_BETTER = ("arrived", "throughput_per_hour")
_NO_OBJECTIVES = ("vehicles", "walkers", "class_delay_s")
"""No controller changes the first two, and the last is not one number."""


def objective_of(config: SignalsConfig | HighwayConfig, measures: type[Measures]) -> Objective:
    known = [f.name for f in dataclasses.fields(measures) if f.name not in _NO_OBJECTIVES]
    metric = _known("scenario.objective", config.objective or "delay_s", known)
    return Objective(metric, _direction(metric), tuple(_limits(config, known)), floor=0.0)


def _limits(config: SignalsConfig | HighwayConfig, known: list[str]) -> Iterator[Limit]:
    for name, bound in config.limits.items():
        measure = _known("scenario.limits", name, known)
        if bound == EXISTING:
            yield Limit(measure, None, _direction(measure))
        elif type(bound) in (int, float) and bound >= 0:
            yield Limit(measure, float(bound), _direction(measure))
        elif bound is not None:
            raise BadInput(
                f"scenario.limits.{name} is {bound!r}, but must be a number of at least 0, or "
                f"{EXISTING} for what runs today."
            )


def _known(key: str, measure: str, known: list[str]) -> str:
    if measure not in known:
        raise BadInput(
            f"{key} names {measure}, which is no measure of this scenario."
            f"{nearest(measure, known)} Choose from {', '.join(known)}."
        )
    return measure


def _direction(measure: str) -> str:
    return "max" if measure in _MORE_IS_BETTER else "min"
