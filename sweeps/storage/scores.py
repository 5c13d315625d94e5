"""Scored episodes, filed under what they are, so that none is run twice or taken for another.

What a run folder holds of each baseline that can be tuned.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from sweeps.config.keys import DEFAULTS, concealed
from sweeps.config.search_space import Params
from sweeps.config.secrets import without_secret_keys
from sweeps.problems import Scores
from sweeps.storage import old_formats
from sweeps.storage.files import DamagedFile, read_json, write_json

FORMAT = 3
TUNED = "tuned."


class ConfigValues:
    """Config values as part of a key.

    One that is missing counts as its default, so a key that a later release adds loses no score.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        public = without_secret_keys(self.values)
        chosen = {k: v for k, v in public.items() if k not in DEFAULTS or v != DEFAULTS[k]}
        self._identity = json.dumps(chosen, sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConfigValues) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"Values({self._identity})"


@dataclass(frozen=True)
class ControllerKey:
    """A baseline by its name, or trained weights by their digest, with its own settings."""

    baseline: str | None
    weights: str | None
    settings: ConfigValues

    @property
    def tuned(self) -> dict[str, Any]:
        """The values of a baseline's knobs. Empty for one that is untuned."""
        values = self.settings.values
        return {k.removeprefix(TUNED): v for k, v in sorted(values.items()) if k.startswith(TUNED)}


@dataclass(frozen=True)
class EpisodeKey:
    """The traffic of one episode."""

    scenario: str
    """The digest of its files."""
    traffic: ConfigValues
    seed: int


class ScoreKey(NamedTuple):
    controller_key: ControllerKey
    rules: ConfigValues
    case: EpisodeKey


def read_scores(path: Path) -> dict[ScoreKey, Scores]:
    try:
        return {_key(entry): entry["measures"] for entry in read_json(path, FORMAT)["episodes"]}
    except (KeyError, TypeError):
        raise DamagedFile(f"{path} is damaged: it does not hold scores.") from None


def write_scores(path: Path, scores: Mapping[ScoreKey, Scores]) -> None:
    episodes = [{**_entry(key), "measures": measures} for key, measures in scores.items()]
    write_json(path, {"format": FORMAT, "episodes": episodes})


def has_all_scores(path: Path, of: Path) -> bool:
    """Return whether the file at `path` holds all the episodes of the other."""
    files = [read_json(each, FORMAT) for each in (path, of)]
    if files[0]["format"] == FORMAT > files[1]["format"]:  # An upgrade leaves out wrong scores.
        return True
    labelled = [old_formats.labelled_scores(file) for file in files]
    if labelled == [None, None]:
        return read_scores(path).keys() >= read_scores(of).keys()
    # A label does not say what an episode is, so only their number can tell.
    held, wanted = (
        len(file["episodes"] if each is None else each)
        for each, file in zip(labelled, files, strict=True)
    )
    return held >= wanted


def _entry(key: ScoreKey) -> dict[str, Any]:
    controller_key, rules, case = key
    return {
        "contender": {**vars(controller_key), "settings": controller_key.settings.values},
        "rules": rules.values,
        "case": {**vars(case), "traffic": case.traffic.values},
    }


def _key(entry: dict[str, Any]) -> ScoreKey:
    controller_key, case = entry["contender"], entry["case"]
    settings, rules, traffic = (
        ConfigValues(concealed(each)[0])
        for each in (controller_key["settings"], entry["rules"], case["traffic"])
    )
    return ScoreKey(
        ControllerKey(controller_key["baseline"], controller_key["weights"], settings),
        rules,
        EpisodeKey(case["scenario"], traffic, case["seed"]),
    )


@dataclass(frozen=True)
class BaselineFile:
    controller: str
    tuned: Params
    rules: Params
    """Those that it was tuned and scored under."""
    details: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        write_json(path, asdict(self), indent=2)

    @classmethod
    def load(cls, path: Path) -> "BaselineFile":
        try:
            return TypeAdapter(cls).validate_python(read_json(path))
        except ValidationError:
            raise DamagedFile(
                f"{path} is not a baseline's file. Pass one from a sweep's baselines/ folder."
            ) from None
