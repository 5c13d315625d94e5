"""This module computes a user's own features, and checks their shape and their values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from traffic_env.arrays import Array
from traffic_env.signals.plugins import Plugin, Target, describe
from traffic_env.signals.view import LightView, LightViews


class OwnFeatures(Plugin):
    """OwnFeatures turns what an observation plug-in returns into an array for all lights.

    A plug-in is called for each light, and returns a dict of features. A class with `names` is
    called once for all lights instead, and returns the array itself.
    """

    def __init__(self, target: Target, args: Mapping[str, Any]) -> None:
        super().__init__("observation", target, args)
        self.names: tuple[str, ...] = ()
        """The features' names, which are known after the first call."""

    def __call__(self, lights: LightViews) -> Array:
        """Return the features by light, phase and name. Missing phases get zeros."""
        with np.errstate(over="ignore"):  # A number too large for float32 is reported below.
            is_batched = hasattr(self.definition, "names")
            rows = self._for_all(lights) if is_batched else self._for_each(lights)
        if not np.isfinite(rows).all():
            number, phase, column = np.argwhere(~np.isfinite(rows))[0]
            what = f"{rows[number, phase, column]} as '{self.names[column]}' for {lights[number]}"
            raise self.bad_result(what, "finite numbers")
        return rows

    def _for_each(self, lights: LightViews) -> Array:
        results, state = self.call(lights.each), lights.signal_state
        for light, result in zip(lights.each, results, strict=True):
            self._check_names(light, result)
        rows = np.zeros((len(lights), state.max_phases, len(self.names)), np.float32)
        for number, result in enumerate(results):
            phases = state.lights[number].num_phases
            for column, name in enumerate(self.names):
                values = _as_numbers(result[name])
                if values is None or values.shape not in ((), (phases,)):
                    raise self.bad_result(
                        f"{describe(result[name])} as '{name}' for {lights[number]}",
                        f"one number, or one for each of that light's {phases} phases",
                    )
                rows[number, :phases, column] = values
        return rows

    def _check_names(self, light: LightView, result: Any) -> None:
        if not (isinstance(result, Mapping) and result):
            raise self.bad_result(
                f"{describe(result)} for {light}",
                'a dict of features, such as {"queue": one value for each phase}',
            )
        self.names = self.names or tuple(result)
        if result.keys() != set(self.names):
            raise self.bad_result(
                f"the features {list(result)} for {light}, but {list(self.names)} before",
                "the same features for every light and at every decision",
            )

    def _for_all(self, lights: LightViews) -> Array:
        self.names = tuple(self.definition.names)  # type: ignore[attr-defined]
        shape = len(lights), lights.signal_state.max_phases, len(self.names)
        [result] = self.call([lights])
        if (rows := _as_numbers(result)) is None or rows.shape != shape:
            expected = f"an array by light, phase and feature, of the shape {shape}"
            raise self.bad_result(describe(result), expected)
        for number, light in enumerate(lights.signal_state.lights):
            rows[number, light.num_phases :] = 0
        return rows


def _as_numbers(value: Any) -> Array | None:
    try:
        return np.array(value, np.float32)
    except (TypeError, ValueError):
        return None
