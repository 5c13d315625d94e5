"""Where a sweep's definition comes from, beside its overrides."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from sweeps.config.sweep_config import Definition


class Sources(NamedTuple):
    config_dir: str | None = None
    """Adds options and groups to the shipped ones. By default ./conf, if there is one."""
    config_path: str | None = None
    """The same, but its files come before the shipped ones, and its config.yaml is read."""
    config_name: str | None = None
    """A file in that folder that is read in place of config.yaml."""
    earlier: "Callable[[str, str, str | None, tuple[str, ...]], Definition] | None" = None
    """Reads the sweep that `extends` names. See `sweeps.store.ancestry.earlier_definition`."""
    scenario: dict[str, Any] | None = None
    """The values of the scenario's keys to start from, unless the command names a scenario."""


USUAL_SOURCES = Sources()
