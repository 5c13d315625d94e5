"""The config files that Hydra chooses from, and its loading of them.

Where a sweep's definition comes from, beside its overrides.
"""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import sweeps_conf
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import GroupDefault, InputDefault
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeps.config.hydra import sweeper_keys
from sweeps.config.hydra_internals import create_loader
from sweeps.config.keys import DEFAULTS, nested
from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, first_lines
from traffic_env.errors import did_you_mean

if TYPE_CHECKING:
    from sweeps.config.sweep_config import SweepConfig


class ConfigSources(NamedTuple):
    config_dir: str | None = None
    """Adds options and groups to the shipped ones. By default ./conf, if there is one."""
    config_path: str | None = None
    """The same, but its files come before the shipped ones, and its config.yaml is read."""
    config_name: str | None = None
    """A file in that folder that is read in place of config.yaml."""
    earlier: "Callable[[str, str, str | None, tuple[str, ...]], SweepConfig] | None" = None
    """Reads the sweep that `extends` names. See `sweeps.store.ancestry.parent_definition`."""
    scenario: dict[str, Any] | None = None
    """The values of the scenario's keys to start from, unless the command names a scenario."""


DEFAULT_SOURCES = ConfigSources()


GROUPS = ("sweep", "scenario", "ppo", "model", "search", "cluster", "tracking")
BUILT_IN = Path(sweeps_conf.__file__).parent
SHIPPED = {
    *("config", "cluster/auto", "tracking/mlflow", "model/custom", "model/default"),
    *("ppo/default", "ppo/flow_highway", "ppo/large_batch"),
    *("scenario/arterial", "scenario/gym", "scenario/highway", "scenario/merge"),
    *("search/cmaes", "search/gp", "search/grid", "search/qmc", "search/random", "search/tpe"),
    *("sweep/city", "sweep/highway", "sweep/lr_entropy", "sweep/merge", "sweep/ppo_full"),
    "sweep/smoke",
}
"""The files whose values are defaults. Any other is the user's, even in a checkout's conf/."""
_OURS, _USERS = "main", "command-line"
_PRIMARY = "config"
_AROUND_USERS_PRIMARY = "traffic_sweeps_primary"


class ConfigFile(NamedTuple):
    name: str
    package: str
    """Where its keys land."""
    file: ConfigResult
    users_path: Path | None
    """None if it is shipped, or Hydra's own."""


class HydraLoader:
    def __init__(self, sources: ConfigSources) -> None:
        Plugins.instance()
        setup_globals()
        # Untyped here, so that one check, with one kind of message, covers files and overrides.
        ConfigStore.instance().store("schema", nested(DEFAULTS))
        sweeper_keys.store_sweepers()
        self.folders = _folders(sources)
        """In the order in which they are searched."""
        paths = [(_OURS if f == BUILT_IN else _USERS, f"file://{f}") for f in self.folders]
        self.loader = create_loader(
            [("hydra", "pkg://hydra.conf"), *paths, ("schema", "structured://")]
        )
        self._by_path: dict[str, Path] = {}
        self._used: dict[tuple[str, ...], list[ConfigFile]] = {}
        self.users_primary = self._find_primary(sources)
        self._primary = self._store_around(self.users_primary) if self.users_primary else _PRIMARY

    def groups(self) -> list[str]:
        own = set(self.loader.list_groups("")) - {*GROUPS, "hydra"}
        return [*GROUPS, *sorted(filter(self.options, own))]

    def is_group(self, name: str) -> bool:
        if name.startswith("hydra/"):
            return False
        return name in GROUPS or any((folder / name).is_dir() for folder in self.folders)

    def options(self, group: str) -> list[str]:
        return self.loader.get_group_options(group)

    def option_for(self, group: str, chosen: str) -> str:
        """The name under which Hydra finds what the user chose, which for a sweep may be a path."""
        path = Path(os.path.expanduser(chosen))
        if self._found(group, chosen) or group != "sweep" or not path.is_file():
            return chosen
        if path not in self._by_path.values():
            name, store = str(len(self._by_path)), ConfigStore.instance().store
            with _explained(str(path)):
                store(name, OmegaConf.load(path), "sweep/by_path", provider=_USERS)
            self._by_path[f"by_path/{name}"] = path
        return next(name for name, known in self._by_path.items() if known == path)

    def file_of(self, group: str, option: str) -> Path:
        """The file that a group's override selects."""
        if option in self._by_path:
            return self._by_path[option]
        if not (found := self._found(group, option)):
            known = self.options(group)
            way_out = f"Your own go in conf/{group}/NAME.yaml."
            if group == "scenario":
                way_out = "For a network, write scenario.sumocfg=PATH."
            raise BadInput(
                f"There is no {group} called '{option}'.{did_you_mean(option, known)} "
                f"Known: {', '.join(known)}. {way_out}"
            )
        if found[0].is_relative_to(BUILT_IN) and found[0].read_bytes() != found[-1].read_bytes():
            raise BadInput(
                f"{found[-1]} has the name of a built-in {group}, so Hydra would ignore it. "
                "Rename the file."
            )
        return found[0]

    def load(self, lines: Sequence[str], files: str) -> DictConfig:
        """`files` are those to name if it fails."""
        with _explained(files):
            return self.loader.load_configuration(self._primary, list(lines), RunMode.RUN)

    def chosen_groups(self, lines: Sequence[str], files: str) -> set[str]:
        """Those that have a place in the defaults list, even an empty one."""
        with _explained(files):
            used = self.loader.compute_defaults_list(self._primary, list(lines), RunMode.RUN)
        return set(used.overrides.known_choices)

    def used(self, lines: Sequence[str], files: str) -> list[ConfigFile]:
        """What a composition merges, in order. Hydra would read all files again each time."""
        if (key := tuple(lines)) not in self._used:
            self._used[key] = self._read_used(lines, files)
        return self._used[key]

    def _read_used(self, lines: Sequence[str], files: str) -> list[ConfigFile]:
        with _explained(files):
            used = self.loader.compute_defaults_list(self._primary, list(lines), RunMode.RUN)
            load = self.loader.repository.load_config
            loaded = [(entry, load(str(entry.config_path))) for entry in used.defaults]
        named = [(str(entry.config_path).removesuffix(".yaml"), entry, f) for entry, f in loaded]
        return [
            ConfigFile(name, entry.package or "", file, self._users_path(name, file.provider))
            for name, entry, file in named
            if file
        ]

    def _users_path(self, name: str, provider: str) -> Path | None:
        if provider == _USERS or (provider == _OURS and name not in SHIPPED):
            return self._by_path.get(name.removeprefix("sweep/")) or self._found("", name)[0]
        return None

    def _found(self, group: str, option: str) -> list[Path]:
        name = f"{option.removesuffix('.yaml')}.yaml"
        if os.path.isabs(name):
            return []
        return [path for folder in self.folders if (path := folder / group / name).is_file()]

    def _find_primary(self, sources: ConfigSources) -> Path | None:
        if not (sources.config_name or sources.config_path):
            return None
        found = self._found("", sources.config_name or _PRIMARY)
        if not found:
            raise BadInput(
                f"There is no config called {sources.config_name} in {self.folders[0]}. "
                "Name its folder with --config-path DIR."
            )
        return None if found[0].samefile(BUILT_IN / f"{_PRIMARY}.yaml") else found[0]

    def _store_around(self, primary: Path) -> str:
        """A primary config that has the user's, after all of ours that theirs does not choose."""
        name = str(primary.relative_to(next(f for f in self.folders if primary.is_relative_to(f))))
        with _explained(str(primary)):
            file = self.loader.repository.load_config(name)
        theirs = {_place(each) for each in (file and file.defaults_list) or ()}
        if _PRIMARY in theirs:
            return name
        ours = yaml.safe_load((BUILT_IN / f"{_PRIMARY}.yaml").read_bytes())["defaults"]
        *first, sweep = (entry for entry in ours if isinstance(entry, dict))
        defaults = ["schema", *(entry for entry in first if not entry.keys() & theirs)]
        defaults += [f"{name.removesuffix('.yaml')}@_global_"]
        defaults += [] if sweep.keys() & theirs else [sweep]
        ConfigStore.instance().store(_AROUND_USERS_PRIMARY, {"defaults": [*defaults, "_self_"]})
        return _AROUND_USERS_PRIMARY


def is_shipped(file: Path) -> bool:
    return file.is_relative_to(BUILT_IN) and f"{file.parent.name}/{file.stem}" in SHIPPED


def _folders(sources: ConfigSources) -> list[Path]:
    flags = {"--config-path": sources.config_path, "--config-dir": sources.config_dir}
    given = {flag: Path(os.path.expanduser(path)) for flag, path in flags.items() if path}
    for flag, folder in given.items():
        if not folder.is_dir():
            raise BadInput(f"{flag} {flags[flag]} is not a folder.")
    folders = [*given.values()] or [folder for folder in [Path("conf")] if folder.is_dir()]
    users = [folder.absolute() for folder in folders if not folder.samefile(BUILT_IN)]
    ahead = 1 if sources.config_path or sources.config_name else 0
    return [*users[:ahead], BUILT_IN, *users[ahead:]]


def _place(entry: InputDefault) -> str | None:
    """The group that an entry of a defaults list adds, or the file."""
    if not isinstance(entry, GroupDefault):
        return entry.get_name()
    package = f"@{entry.package}" if entry.package else ""
    return None if entry.override else f"{str(entry.group).lstrip('/')}{package}"


@contextlib.contextmanager
def _explained(files: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnicodeError:
        raise BadInput(f"{files} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{files} is not valid YAML: {' '.join(str(error).split())}") from None
    except (HydraException, OmegaConfBaseException, OSError, ValueError, AssertionError) as error:
        missing = error.missing_cfg_file if isinstance(error, MissingConfigException) else None
        if missing and missing.startswith("hydra/"):
            raise sweeper_keys.refusal(missing.rpartition("/")[0]) from None
        cause = f" ({first_lines(error.__cause__)})" if error.__cause__ else ""
        where = f" from {files}" if files else ""
        message = f"Cannot compose the config{where}: {first_lines(error)}{cause}"
        raise BadInput(without_secrets(message)) from None
