"""Hydra's composition, with its errors told in the user's terms."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import sweeps_conf
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import GroupDefault
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sweeps.config.keys import (
    DEFAULTS,
    KEYS,
    OPEN_KEYS,
    flatten,
    is_users,
    nested,
    require_key,
    with_values,
)
from sweeps.config.schema import Config
from sweeps.config.secrets import without_secrets
from sweeps.config.spelling import quoted
from sweeps.errors import BadInput
from traffic_env.errors import nearest

GROUPS = ("sweep", "scenario", "ppo", "model", "search", "cluster", "tracking")
_BUILT_IN = Path(sweeps_conf.__file__).parent
SHIPPED = {
    *("config", "cluster/auto", "tracking/mlflow", "model/custom", "model/default"),
    *("ppo/default", "ppo/flow_highway", "ppo/large_batch"),
    *("scenario/arterial", "scenario/gym", "scenario/highway"),
    *("search/cmaes", "search/gp", "search/grid", "search/qmc", "search/random", "search/tpe"),
    *("sweep/city", "sweep/highway", "sweep/lr_entropy", "sweep/ppo_full", "sweep/smoke"),
}
"""The files whose values are defaults. Any other is the user's, even in a checkout's conf/."""
_CONFIG_DIR = "command-line"
_LISTS_OF_TEXT = ("scenario.lights", "scenario.files", "scenario.also")
# Hydra's grammar would refuse accents and brackets in these, and read the id 1_2 as 12.
_TEXT_KEYS = {
    *(
        "name",
        "output_dir",
        "scenario.sumocfg",
        "scenario.env",
        "scenario.objective",
        "model.module",
        "model.init",
    ),
    *_LISTS_OF_TEXT,
    *("budget.deadline", "cluster.address", "tracking.uri", *GROUPS),
}


class Composer:
    def __init__(self, config_dir: str | None = None) -> None:
        self._config_dir = Path(os.path.expanduser(config_dir)).absolute() if config_dir else None
        Plugins.instance()
        setup_globals()
        # Untyped here, so that one check, with one kind of message, covers files and overrides.
        ConfigStore.instance().store("schema", nested(DEFAULTS))
        search_path = ConfigSearchPathImpl()
        search_path.append("hydra", "pkg://hydra.conf")
        search_path.append("main", "pkg://sweeps_conf")
        if self._config_dir:
            if not self._config_dir.is_dir():
                raise BadInput(f"--config-dir {config_dir} is not a folder.")
            search_path.append(_CONFIG_DIR, f"file://{self._config_dir}")
        search_path.append("schema", "structured://")
        self._loader = ConfigLoaderImpl(search_path)

    def options(self, group: str) -> list[str]:
        return self._loader.get_group_options(group)

    def parse(self, argument: str, multirun: bool) -> Override:
        """One override from the command line, with its key checked."""
        key, equals, value = argument.partition("=")
        if not equals and not key.startswith("~"):
            raise BadInput(
                f"'{without_secrets(argument)}' is not an override. Write key=value, "
                "such as sweep=lr_entropy or scenario.sumocfg=osm.sumocfg."
            )
        name = key.lstrip("+~")
        if name not in GROUPS and not name.startswith("search.space"):
            require_key(name)
        if (name in OPEN_KEYS or is_users(name)) and not key.startswith("~"):
            key = f"++{name}"  # Hydra would want a + for each key that it has not seen.
            argument = f"{key}={value}"
        if equals and (name in _TEXT_KEYS or (is_users(name) and _can_only_be_text(value))):
            argument = f"{key}={_as_text(name, value, multirun)}"
        try:
            return OverridesParser.create(self._loader).parse_overrides([argument])[0]
        except HydraException as error:
            cause = str(error).splitlines()[0]
            raise BadInput(
                without_secrets(f"Cannot read the override {argument}: {cause}. ")
                + "Quote it for the shell, as in 'ppo.lr=interval(1e-4,1e-2)'."
            ) from None

    def compose(self, overrides: Sequence[Override]) -> Config:
        chosen = [file for override in overrides if (file := self._chosen_file(override))]
        files = ", ".join(str(file) for file in chosen if not file.is_relative_to(_BUILT_IN))
        composed = self._load(overrides, files)
        OmegaConf.set_struct(composed, False)
        del composed["hydra"]
        try:
            values = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
            return with_values(Config(), flatten(values))
        except OmegaConfBaseException as error:
            raise BadInput(f"Cannot resolve the config: {_first_lines(error)}") from None
        except BadInput as error:
            typed = any(str(error).startswith(f"{o.key_or_group} ") for o in overrides)
            raise BadInput(f"{files}: {error}" if files and not typed else str(error)) from None

    def written(self, overrides: Sequence[Override]) -> tuple[dict[str, str], set[str]]:
        """The groups' options and the keys that these overrides and the user's files name."""
        options = {o.key_or_group: str(o.value()) for o in overrides if o.key_or_group in GROUPS}
        keys = {override.key_or_group for override in overrides} - set(GROUPS)
        for package, file in self._users_files(overrides):
            values = cast(dict[str, Any], OmegaConf.to_container(file.config))
            prefix = f"{package}." if package else ""
            keys |= set(flatten(values, prefix, whole=KEYS.keys() - {"search.space"}))
            for chosen in file.defaults_list or ():
                if isinstance(chosen, GroupDefault):
                    options.setdefault(str(chosen.group).lstrip("/"), str(chosen.value))
                elif not chosen.is_self():
                    options[f"file {chosen.get_name()}"] = "included"
        return options, {key.removeprefix("search.space.") for key in keys}

    def hydra_config(self) -> DictConfig:
        return cast(DictConfig, self._load([], "").hydra)

    def _users_files(self, overrides: Sequence[Override]) -> list[tuple[str | None, ConfigResult]]:
        """Those that the composition uses, each with the package that it lands in."""
        chosen = (f"{o.key_or_group}/{o.value()}" for o in overrides if o.key_or_group in GROUPS)
        if self._config_dir is None and SHIPPED.issuperset(chosen):
            return []
        with warnings.catch_warnings(action="ignore"):
            used = self._loader.compute_defaults_list("config", _lines(overrides), RunMode.RUN)
            load = self._loader.repository.load_config
            files = [
                (entry.package, load(path))
                for entry in used.defaults
                if (path := str(entry.config_path)).removesuffix(".yaml") not in SHIPPED
            ]
        return [(package, f) for package, f in files if f and f.provider in ("main", _CONFIG_DIR)]

    def _load(self, overrides: Sequence[Override], files: str) -> DictConfig:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._loader.load_configuration("config", _lines(overrides), RunMode.RUN)
        except UnicodeError:
            raise BadInput(f"{files} is not UTF-8 text. Save it as UTF-8.") from None
        except yaml.YAMLError as error:
            raise BadInput(f"{files} is not valid YAML: {' '.join(str(error).split())}") from None
        except (HydraException, OSError, ValueError, AssertionError) as error:
            cause = f" ({_first_lines(error.__cause__)})" if error.__cause__ else ""
            where = f" from {files}" if files else ""
            message = f"Cannot compose the config{where}: {_first_lines(error)}{cause}"
            raise BadInput(without_secrets(message)) from None

    def _chosen_file(self, override: Override) -> Path | None:
        """The file that a group override selects."""
        group, option = override.key_or_group, override.value()
        if group not in GROUPS or not isinstance(option, str):
            return None
        folders = [_BUILT_IN, *([self._config_dir] if self._config_dir else [])]
        name = option.removesuffix(".yaml")
        found = [path for folder in folders if (path := folder / group / f"{name}.yaml").is_file()]
        if not found:
            known = self.options(group)
            way_out = (
                "For a network, write scenario.sumocfg=PATH."
                if group == "scenario"
                else (f"Your own go in DIR/{group}/NAME.yaml, with --config-dir DIR.")
            )
            raise BadInput(
                f"There is no {group} called '{option}'.{nearest(option, known)} "
                f"Known: {', '.join(known)}. {way_out}"
            )
        if found[0].read_bytes() != found[-1].read_bytes():
            raise BadInput(
                f"{found[-1]} has the name of a built-in {group}, so Hydra would ignore it. "
                "Rename the file."
            )
        return found[0]


def _lines(overrides: Sequence[Override]) -> list[str]:
    # A sweep file may set any key, with or without Hydra's `@package _global_` header.
    return [re.sub(r"^\+*sweep=", "sweep@_global_=", o.input_line or "") for o in overrides]


def _can_only_be_text(value: str) -> bool:
    is_path = "(" in value and os.path.exists(value)
    return is_path or not (value.isascii() or value.startswith(("[", "{")))


def _as_text(key: str, value: str, multirun: bool) -> str:
    if value == "null" or value.startswith(("'", '"', "${", "choice(", "glob(")):
        return value

    if key in _LISTS_OF_TEXT:
        if "'" in value or '"' in value:
            return value
        lists = re.findall(r"\[([^\]]*)\]", value) or [value]
        entries = ([quoted(id_.strip()) for id_ in ids.split(",") if id_.strip()] for ids in lists)
        return ",".join(f"[{','.join(ids)}]" for ids in entries)
    if (multirun or key in GROUPS) and not os.path.exists(value):
        return ",".join(each if each == "null" else quoted(each) for each in value.split(","))
    return quoted(value)


def _first_lines(error: BaseException) -> str:
    return " ".join(str(error).strip().split("\n\n")[0].split()) or type(error).__name__
