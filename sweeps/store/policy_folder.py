"""A trained policy on disk."""

from pathlib import Path
from typing import Any, NamedTuple

from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.errors import BadInput
from sweeps.store.files import read_arrays, write_arrays, write_json
from traffic_env.arrays import Array

_FILE = "policy.safetensors"


class SavedPolicy(NamedTuple):
    weights: dict[str, Array]
    settings: dict[str, Any]
    """The config keys that the weights were trained for, and need in order to run."""
    origin: dict[str, Any]

    @property
    def config(self) -> Config:
        return with_values(Config(), self.settings)


def save_policy(folder: Path, policy: SavedPolicy) -> None:
    about = {"settings": policy.settings, "origin": policy.origin}
    # The one file describes itself, so it is replaced atomically. The JSON is a copy for people.
    write_arrays(folder / _FILE, policy.weights, about)
    write_json(folder / "policy.json", about, indent=2)


def read_policy(folder: Path) -> SavedPolicy:
    """From a `policy/` folder, or from the run folder that holds one."""
    for path in (folder / _FILE, folder / "policy" / _FILE):
        if path.is_file():
            weights, about = read_arrays(path)
            if "settings" not in about:
                raise BadInput(f"{path} is not a policy. Pass a sweep's policy/ folder.")
            return SavedPolicy(weights, about["settings"], about["origin"])
    raise BadInput(f"{folder} holds no {_FILE}. Pass a sweep's policy/ folder.")
