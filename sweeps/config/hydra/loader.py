"""This module finds the config files that Hydra can choose from, and has Hydra load them.

The files are those shipped with the package and those in the user's config folders. The *primary*
config is the file that Hydra starts from, and whose defaults list names the others.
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
    from sweeps.config.rllib_script import RLlibScript
    from sweeps.config.sweep_config import SweepConfig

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
"""The values in these files count as defaults. Any other file is the user's, even in our conf/."""
_OUR_PROVIDER, _USER_PROVIDER = "main", "command-line"
"""These are Hydra's provider names for the shipped config folder and for the user's files."""
_PRIMARY = "config"
_WRAPPER_PRIMARY = "traffic_sweeps_primary"


class ConfigSources(NamedTuple):
    """ConfigSources says where a sweep's definition comes from, apart from its overrides.

    It names the user's config folders and the file that Hydra starts from. It may also hold
    functions that read a parent sweep and an RLlib config, and `scenario` values to start from.
    """

    config_dir: str | None = None
    """This folder adds options and groups to the shipped ones. The default is ./conf, if any."""
    config_path: str | None = None
    """This is like `config_dir`, but is searched first, and its config.yaml is the primary."""
    config_name: str | None = None
    """This names the primary config file to read in place of config.yaml."""
    read_parent: "Callable[[str, str, str | None, tuple[str, ...]], SweepConfig] | None" = None
    """This reads the sweep that `extends` names. See `storage.definition.parent_definition`."""
    read_script: "Callable[[str, Sequence[str]], RLlibScript] | None" = None
    """This reads the config that `rllib.config` names, given `scenario.files`, and so runs it."""
    scenario: dict[str, Any] | None = None
    """These are the `scenario` values to start from, unless the command names a scenario."""


DEFAULT_SOURCES = ConfigSources()


class ConfigFile(NamedTuple):
    """A ConfigFile is one of the files that Hydra merges into a config."""

    name: str
    package: str
    """This is the section under which the file's keys are placed, or empty for the top level."""
    file: ConfigResult
    users_path: Path | None
    """This is the path of a user's file, or None if the file is shipped or is Hydra's own."""


class HydraLoader:
    """A HydraLoader lists the config groups and their options, and loads configs with Hydra.

    Several methods take `lines`, which are overrides as text, and `files`, which names the user's
    files for an error message.
    """

    def __init__(self, sources: ConfigSources) -> None:
        Plugins.instance()
        setup_globals()
        # Hydra gets the schema without types, so that our one check, with one kind of message,
        # covers both files and overrides.
        ConfigStore.instance().store("schema", nested(DEFAULTS))
        sweeper_keys.store_sweepers()
        self.folders = _folders(sources)
        """These are the config folders, in the order in which Hydra searches them."""
        paths = [
            (_OUR_PROVIDER if f == BUILT_IN else _USER_PROVIDER, f"file://{f}")
            for f in self.folders
        ]
        self.config_loader = create_loader(
            [("hydra", "pkg://hydra.conf"), *paths, ("schema", "structured://")]
        )
        self._by_path: dict[str, Path] = {}
        self._used: dict[tuple[str, ...], list[ConfigFile]] = {}
        self.user_primary = self._find_primary(sources)
        self._primary = self._wrap_primary(self.user_primary) if self.user_primary else _PRIMARY

    def groups(self) -> list[str]:
        """Return the names of the built-in config groups, followed by the user's groups."""
        user_groups = set(self.config_loader.list_groups("")) - {*GROUPS, "hydra"}
        return [*GROUPS, *sorted(filter(self.options, user_groups))]

    def is_group(self, name: str) -> bool:
        """Return whether the name is a built-in or user's config group. Hydra's do not count."""
        if name.startswith("hydra/"):
            return False
        return name in GROUPS or any((folder / name).is_dir() for folder in self.folders)

    def options(self, group: str) -> list[str]:
        """Return the names of a config group's options."""
        return self.config_loader.get_group_options(group)

    def option_for(self, group: str, chosen: str) -> str:
        """Return the name under which Hydra finds the option that the user chose.

        The option of `sweep` may be the path of a file. That file is registered with Hydra under a
        generated name.
        """
        path = Path(os.path.expanduser(chosen))
        if self._find_files(group, chosen) or group != "sweep" or not path.is_file():
            return chosen
        if path not in self._by_path.values():
            name, store = str(len(self._by_path)), ConfigStore.instance().store
            with _as_bad_input(str(path)):
                store(name, OmegaConf.load(path), "sweep/by_path", provider=_USER_PROVIDER)
            self._by_path[f"by_path/{name}"] = path
        return next(name for name, known in self._by_path.items() if known == path)

    def file_of(self, group: str, option: str) -> Path:
        """Return the file of a group's option.

        Raises:
            BadInput: There is no such option, or a built-in file hides the user's file of that
                name.
        """
        if option in self._by_path:
            return self._by_path[option]
        if not (found := self._find_files(group, option)):
            known = self.options(group)
            hint = f"Your own go in conf/{group}/NAME.yaml."
            if group == "scenario":
                hint = "For a network, write scenario.sumocfg=PATH."
            raise BadInput(
                f"There is no {group} called '{option}'.{did_you_mean(option, known)} "
                f"Known: {', '.join(known)}. {hint}"
            )
        if found[0].is_relative_to(BUILT_IN) and found[0].read_bytes() != found[-1].read_bytes():
            raise BadInput(
                f"{found[-1]} has the name of a built-in {group}, so Hydra would ignore it. "
                "Rename the file."
            )
        return found[0]

    def load(self, lines: Sequence[str], files: str) -> DictConfig:
        """Return the config that Hydra composes from the overrides in `lines`.

        It is unresolved and unchecked. `files` names the user's config files for an error message.
        """
        with _as_bad_input(files):
            return self.config_loader.load_configuration(self._primary, list(lines), RunMode.RUN)

    def chosen_groups(self, lines: Sequence[str], files: str) -> set[str]:
        """Return the config groups that have an entry, even null, in Hydra's defaults list.

        `lines` are the overrides as text, and `files` names the user's files for an error message.
        """
        with _as_bad_input(files):
            used = self.config_loader.compute_defaults_list(self._primary, list(lines), RunMode.RUN)
        return set(used.overrides.known_choices)

    def used(self, lines: Sequence[str], files: str) -> list[ConfigFile]:
        """Return the config files that Hydra merges for the overrides in `lines`, in order.

        `files` names the user's files for an error message. The result is cached, because Hydra
        would read all the files again each time.
        """
        if (key := tuple(lines)) not in self._used:
            self._used[key] = self._read_used(lines, files)
        return self._used[key]

    def _read_used(self, lines: Sequence[str], files: str) -> list[ConfigFile]:
        """Read and return the config files that Hydra merges for the overrides in `lines`.

        `files` names the user's files for an error message.
        """
        with _as_bad_input(files):
            used = self.config_loader.compute_defaults_list(self._primary, list(lines), RunMode.RUN)
            load = self.config_loader.repository.load_config
            loaded = [(entry, load(str(entry.config_path))) for entry in used.defaults]
        named = [(str(entry.config_path).removesuffix(".yaml"), entry, f) for entry, f in loaded]
        return [
            ConfigFile(name, entry.package or "", file, self._users_path(name, file.provider))
            for name, entry, file in named
            if file
        ]

    def _users_path(self, name: str, provider: str) -> Path | None:
        """Return the path of the config file `name` if the user wrote it, or else None.

        `provider` is Hydra's label for the entry of its search path in which it found the file.
        """
        if provider == _USER_PROVIDER or (provider == _OUR_PROVIDER and name not in SHIPPED):
            return self._by_path.get(name.removeprefix("sweep/")) or self._find_files("", name)[0]
        return None

    def _find_files(self, group: str, option: str) -> list[Path]:
        """Return the option's file in each config folder that has one, in search order."""
        name = f"{option.removesuffix('.yaml')}.yaml"
        if os.path.isabs(name):
            return []
        return [path for folder in self.folders if (path := folder / group / name).is_file()]

    def _find_primary(self, sources: ConfigSources) -> Path | None:
        """Return the user's primary config, the file that Hydra starts composing from.

        Return None if the file that is shipped with the package is used.
        """
        if not (sources.config_name or sources.config_path):
            return None
        found = self._find_files("", sources.config_name or _PRIMARY)
        if not found:
            raise BadInput(
                f"There is no config called {sources.config_name} in {self.folders[0]}. "
                "Name its folder with --config-path DIR."
            )
        return None if found[0].samefile(BUILT_IN / f"{_PRIMARY}.yaml") else found[0]

    def _wrap_primary(self, primary: Path) -> str:
        """Register a primary config that wraps the user's, and return the name to load.

        The wrapper first chooses our default option for each group that the user's file leaves out.
        A file that includes our primary config itself needs no wrapper.
        """
        name = str(primary.relative_to(next(f for f in self.folders if primary.is_relative_to(f))))
        with _as_bad_input(str(primary)):
            file = self.config_loader.repository.load_config(name)
        chosen = {_entry_name(each) for each in (file and file.defaults_list) or ()}
        if _PRIMARY in chosen:
            return name
        shipped = yaml.safe_load((BUILT_IN / f"{_PRIMARY}.yaml").read_bytes())["defaults"]
        *first, sweep = (entry for entry in shipped if isinstance(entry, dict))
        defaults = ["schema", *(entry for entry in first if not entry.keys() & chosen)]
        defaults += [f"{name.removesuffix('.yaml')}@_global_"]
        defaults += [] if sweep.keys() & chosen else [sweep]
        ConfigStore.instance().store(_WRAPPER_PRIMARY, {"defaults": [*defaults, "_self_"]})
        return _WRAPPER_PRIMARY


def is_shipped(file: Path) -> bool:
    """Return whether the file is one of the group options that come with the package."""
    return file.is_relative_to(BUILT_IN) and f"{file.parent.name}/{file.stem}" in SHIPPED


def _folders(sources: ConfigSources) -> list[Path]:
    """Return the shipped and the user's config folders, in the order in which to search them."""
    flags = {"--config-path": sources.config_path, "--config-dir": sources.config_dir}
    given = {flag: Path(os.path.expanduser(path)) for flag, path in flags.items() if path}
    for flag, folder in given.items():
        if not folder.is_dir():
            raise BadInput(f"{flag} {flags[flag]} is not a folder.")
    folders = [*given.values()] or [folder for folder in [Path("conf")] if folder.is_dir()]
    user_folders = [folder.absolute() for folder in folders if not folder.samefile(BUILT_IN)]
    ahead = 1 if sources.config_path or sources.config_name else 0
    return [*user_folders[:ahead], BUILT_IN, *user_folders[ahead:]]


def _entry_name(entry: InputDefault) -> str | None:
    """Return the group or file that an entry of a defaults list adds, or None for an override."""
    if not isinstance(entry, GroupDefault):
        return entry.get_name()
    package = f"@{entry.package}" if entry.package else ""
    return None if entry.override else f"{str(entry.group).lstrip('/')}{package}"


@contextlib.contextmanager
def _as_bad_input(files: str) -> Iterator[None]:
    """Turn the errors of Hydra, OmegaConf and YAML into a `BadInput` that names `files`."""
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
            raise sweeper_keys.unsupported_key_error(missing.rpartition("/")[0]) from None
        cause = f" ({first_lines(error.__cause__)})" if error.__cause__ else ""
        where = f" from {files}" if files else ""
        message = f"Cannot compose the config{where}: {first_lines(error)}{cause}"
        raise BadInput(without_secrets(message)) from None
