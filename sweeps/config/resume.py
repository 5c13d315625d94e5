"""Going on with a sweep under the defaults that it was begun with."""

import dataclasses
import importlib.resources
import json
from typing import Any

from sweeps.config.keys import as_flat, with_values
from sweeps.config.sweep_config import Definition, Given
from sweeps.errors import BadInput

_WHOLE_SPACE = "search.space"


def as_begun(wanted: Definition, begun: Definition) -> Definition:
    """`wanted`, with `begun`'s value wherever the user wrote none, neither then nor now.

    What then still differs between the two, the user has changed.
    """
    # The order of the keys numbers a grid's trials.
    ordered = {
        key: wanted.space[key] for key in (*begun.space, *wanted.space) if key in wanted.space
    }
    wanted = dataclasses.replace(wanted, space=ordered)
    same_kind = wanted.config.scenario.kind == begun.config.scenario.kind
    if not same_kind or wanted.given.options != begun.given.options:
        return wanted
    given = {*wanted.given.keys, *begun.given.keys}

    def merged(then: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
        sources = {key: now if _is_among(key, given) else then for key in (*then, *now)}
        return {key: source[key] for key, source in sources.items() if key in source}

    try:
        config = with_values(wanted.config, merged(as_flat(begun.config), as_flat(wanted.config)))
    except BadInput:  # The user's new values do not go with the old defaults.
        return wanted
    presets = {
        group: {
            option: merged(begun.presets.get(group, {}).get(option, values), values)
            for option, values in options.items()
        }
        for group, options in wanted.presets.items()
    }
    space = wanted.space if _WHOLE_SPACE in given else merged(begun.space, wanted.space)
    return dataclasses.replace(wanted, config=config, space=space, presets=presets)


def kept_defaults(wanted: Definition, continued: Definition) -> list[str]:
    """A warning, if `as_begun` has kept any value that a new sweep would not have."""

    def values(definition: Definition) -> dict[str, Any]:
        flat = {key: value for key, value in as_flat(definition.config).items() if key != "name"}
        ranges = {f"the range of {key}": str(each) for key, each in definition.space.items()}
        return flat | ranges | {f"{group}'s presets": p for group, p in definition.presets.items()}

    now, then = values(wanted), values(continued)
    if not (kept := [key for key in now | then if now.get(key) != then.get(key)]):
        return []
    return [
        f"The shipped defaults have changed since this sweep was begun, in {', '.join(kept)}. It "
        "goes on under the earlier ones. For the present ones, give it another name."
    ]


def given_in_format_1(begun: Definition, options: dict[str, str]) -> Given:
    """Format 1 does not say what the user wrote: take all that its release would not have set.

    `options` are the config groups' options that the present command chooses.
    """
    table = importlib.resources.files(__package__).joinpath("format_1_defaults.json")
    shipped = json.loads(table.read_bytes())
    chosen = {"schema", *(f"{group}={option}" for group, option in options.items())}
    defaults = {
        k: v for name, values in shipped.items() if name in chosen for k, v in values.items()
    }
    stored = begun.to_json()
    space = defaults.pop(_WHOLE_SPACE)
    keys = {key for key, value in defaults.items() if stored["config"].get(key, value) != value}
    keys |= {key for key in (*space, *begun.space) if space.get(key) != stored["space"].get(key)}
    return Given(options, tuple(sorted(keys)))


def _is_among(key: str, given: set[str]) -> bool:
    """A mapping such as `model.args` and the keys within it are given together."""
    return any(
        key == other
        or other.startswith(f"{key}.")
        or (key.startswith(f"{other}.") and "." in other)
        for other in given
    )
