"""This module reads and writes `scores.json`, and the file of each tuned baseline.

An episode's measures are keyed by all that determines them: the controller, the rules and the
traffic. So no episode is run twice, or mistaken for another.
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
"""The format of `scores.json`."""
TUNED = "tuned."
"""The prefix of the tuned values in the `settings` of a `ControllerKey`."""
CODE = "code"
"""The entry of those `settings` that identifies the code of a baseline that the user wrote."""


class ConfigValues:
    """A ConfigValues holds config values in a hashable form, as part of a score's key.

    A missing value counts as its default, so that adding a config key invalidates no stored score.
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
    """A ControllerKey identifies the controller that drove an episode stored in `scores.json`.

    It holds a baseline's name or the digest of a policy's weights, and the settings that the
    controller ran with, such as a baseline's tuned parameters or a policy's `model` keys.
    """

    baseline: str | None
    weights: str | None
    settings: ConfigValues

    @property
    def tuned(self) -> dict[str, Any]:
        """Return a baseline's tuned parameters, or the offsets that fine-tuning adds to weights."""
        values = self.settings.values
        return {k.removeprefix(TUNED): v for k, v in sorted(values.items()) if k.startswith(TUNED)}

    @property
    def untuned(self) -> "ControllerKey":
        """Return the key of the same controller without its tuned values."""
        values = {k: v for k, v in self.settings.values.items() if not k.startswith(TUNED)}
        return ControllerKey(self.baseline, self.weights, ConfigValues(values))


@dataclass(frozen=True)
class EpisodeKey:
    """An EpisodeKey identifies an episode's traffic by scenario digest, config values and seed."""

    scenario: str
    """The digest of the scenario's files."""
    traffic: ConfigValues
    seed: int


class ScoreKey(NamedTuple):
    """A ScoreKey is the key under which one episode's measures are stored in `scores.json`.

    It identifies the controller, the rules (config values that constrain all controllers alike) and
    the traffic.
    """

    controller: ControllerKey
    rules: ConfigValues
    episode_key: EpisodeKey


@dataclass(frozen=True)
class BaselineFile:
    """A BaselineFile holds a tuned baseline's parameters, as `baselines/NAME.json` stores them."""

    controller: str
    tuned: Params
    rules: Params
    """The rules under which the baseline was tuned and scored."""
    details: dict[str, Any] = field(default_factory=dict)
    priority: dict[str, float] = field(default_factory=dict)
    """The value of `scenario.priority` with which it was tuned."""
    code: str | None = None
    """This holds a user's controller's `module:name` and a hash of its files, to detect edits."""

    def save(self, path: Path) -> None:
        """Write the baseline to a JSON file, atomically."""
        write_json(path, asdict(self), indent=2)

    @classmethod
    def load(cls, path: Path) -> "BaselineFile":
        """Read a baseline's JSON file. Raise `DamagedFile` if it holds something else."""
        try:
            return TypeAdapter(cls).validate_python(read_json(path))
        except ValidationError:
            raise DamagedFile(
                f"{path} is not a baseline's file. Pass one from a sweep's baselines/ folder."
            ) from None


def read_scores(path: Path) -> dict[ScoreKey, Scores]:
    """Return the measures of each episode in a `scores.json`, by the episode's key."""
    try:
        episodes = read_json(path, FORMAT)["episodes"]
        return {_key_from_json(entry): entry["measures"] for entry in episodes}
    except (KeyError, TypeError):
        raise DamagedFile(f"{path} is damaged: it does not hold scores.") from None


def write_scores(path: Path, scores: Mapping[ScoreKey, Scores]) -> None:
    """Write the measures of all these episodes to a `scores.json`, atomically."""
    episodes = [{**_key_to_json(key), "measures": measures} for key, measures in scores.items()]
    write_json(path, {"format": FORMAT, "episodes": episodes})


def has_all_scores(path: Path, of: Path) -> bool:
    """Return whether the `scores.json` at `path` holds all the episodes of the one at `of`."""
    files = [read_json(each, FORMAT) for each in (path, of)]
    if files[0]["format"] == FORMAT > files[1]["format"]:  # An upgrade leaves out wrong scores.
        return True
    labelled = [old_formats.labelled_scores(file) for file in files]
    if labelled == [None, None]:
        return read_scores(path).keys() >= read_scores(of).keys()
    # An old file's labels do not identify its episodes, so only the counts can be compared.
    held, wanted = (
        len(file["episodes"] if each is None else each)
        for each, file in zip(labelled, files, strict=True)
    )
    return held >= wanted


def _key_to_json(key: ScoreKey) -> dict[str, Any]:
    """Return a score's key as the JSON fields of its entry in `scores.json`."""
    controller, rules, episode_key = key
    return {
        "contender": {**vars(controller), "settings": controller.settings.values},
        "rules": rules.values,
        "case": {**vars(episode_key), "traffic": episode_key.traffic.values},
    }


def _key_from_json(entry: dict[str, Any]) -> ScoreKey:
    """Return the key of an entry in `scores.json`, with any secrets in it concealed."""
    controller, episode_key = entry["contender"], entry["case"]
    settings, rules, traffic = (
        ConfigValues(concealed(each)[0])
        for each in (controller["settings"], entry["rules"], episode_key["traffic"])
    )
    return ScoreKey(
        ControllerKey(controller["baseline"], controller["weights"], settings),
        rules,
        EpisodeKey(episode_key["scenario"], traffic, episode_key["seed"]),
    )
