"""Where the user says that their own config files lie."""

from typing import NamedTuple


class Sources(NamedTuple):
    config_dir: str | None = None
    """Adds options and groups to the shipped ones. By default ./conf, if there is one."""
    config_path: str | None = None
    """The same, but its files come before the shipped ones, and its config.yaml is read."""
    config_name: str | None = None
    """A file in that folder that is read in place of config.yaml."""


USUAL_SOURCES = Sources()
