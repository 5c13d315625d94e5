"""A trained policy on disk.

The policies that `model.init` names. A run folder keeps its own copy of each.
"""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.config.keys import concealed, marked, with_values
from sweeps.config.schema import INIT_FROM_BASELINE, PRETRAINED, Config, Role, Trait
from sweeps.config.search_space import Params
from sweeps.config.sweep_config import setting_of, slug
from sweeps.errors import BadInput
from sweeps.storage import old_formats
from sweeps.storage.checkpoints import ScoredWeights, Weights
from sweeps.storage.files import DamagedFile, read_arrays, write_arrays, write_json
from sweeps.storage.records import FINALS, TrialRecord

FILE = "policy.safetensors"


@dataclass(frozen=True)
class Origin:
    """Where a policy's weights come from."""

    sweep: str
    scenario: str
    run: str
    """The label of the trial or final."""
    finals: bool
    params: Params
    steps: int
    network: str | None = None
    """The digest of the road network. Format 1 has none."""
    rules: Params = field(default_factory=dict)
    """Those that it was trained under but does not carry, since they belong to its network."""
    evaluation: dict[str, Any] = field(default_factory=dict)
    """The objective on the search's seeds, under the metric's name, and any `disqualified`."""

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "evaluation"}
        return fields | {key: value for key, value in self.evaluation.items() if key not in fields}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Origin":
        names = cls.__dataclass_fields__.keys() - {"evaluation"}
        fields = {key: value for key, value in data.items() if key in names}
        return cls(**fields, evaluation={k: v for k, v in data.items() if k not in fields})


class SavedPolicy(NamedTuple):
    weights: Weights
    settings: dict[str, Any]
    """The config keys that the weights were trained for, and need in order to run."""
    origin: Origin

    @property
    def config(self) -> Config:
        return with_values(Config(), self.settings)

    def is_like(self, other: "SavedPolicy") -> bool:
        """The same weights with the same standing, whichever release described them."""
        fields = ("sweep", "run", "finals", "evaluation")
        same = all(getattr(self.origin, name) == getattr(other.origin, name) for name in fields)
        return same and self.weights.digest() == other.weights.digest()


def uncarried_rules(config: Config) -> Params:
    carried = marked(config, Trait.CARRIED)
    return {key: value for key, value in marked(config, Role.RULES).items() if key not in carried}


def policy_of(
    record: TrialRecord,
    best: ScoredWeights,
    config: Config,
    *,
    sweep: str,
    scenario: str,
    network: str | None,
    metric: str = "objective",
    finals: bool = False,
) -> SavedPolicy:
    """A training's weights as a policy. `config` is the one that it was trained with."""
    weights, evaluated = best
    settings = marked(config, Trait.CARRIED)
    rules = uncarried_rules(config)
    evaluation: dict[str, Any] = {metric: evaluated.objective}
    if breach := evaluated.disqualified or (not finals and record.disqualified):
        evaluation["disqualified"] = breach
    params = setting_of(record.params) if record.stage == FINALS else record.params
    origin = Origin(
        sweep, scenario, record.label, finals, params, evaluated.steps, network, rules, evaluation
    )
    return SavedPolicy(weights, settings, origin)


def save_policy(folder: Path, policy: SavedPolicy) -> None:
    about = {
        "model": policy.weights.kind,
        "settings": concealed(policy.settings)[0],  # A policy of format 1 or 2 may hold secrets.
        "origin": policy.origin.to_json(),
    }
    # The one file describes itself, so it is replaced atomically. The JSON is a copy for people.
    write_arrays(folder / FILE, policy.weights, about)
    write_json(folder / "policy.json", about, indent=2)


def read_policy(folder: Path) -> SavedPolicy:
    """From a `policy/` folder, or from the run folder that holds one."""
    for path in (folder / FILE, folder / "policy" / FILE):
        if path.is_file():
            arrays, about = read_arrays(path)
            if "settings" not in about:
                raise BadInput(f"{path} is not a policy. Pass a sweep's policy/ folder.")
            origin = Origin.from_json(about["origin"])
            settings = old_formats.complete_values(about["settings"], "scenario.")
            return SavedPolicy(Weights.stored(arrays, about), settings, origin)
    for run in (folder, folder.parent) if folder.name == "policy" else (folder,):
        if (run / "result.json").is_file():
            raise BadInput(
                f"The sweep in {run} has no policy: none of its trials is trained and within its "
                f"limits. To score one all the same: sweeps evaluate --controller {run}/trials/0"
            )
    raise BadInput(f"{folder} holds no {FILE}. Pass a sweep's policy/ folder.")


SHIPPED = Path(__file__).with_name(PRETRAINED)


def initial_policy_folder(init: str, root: Path) -> Path:
    """The folder below `root` that holds the copy."""
    if init in (PRETRAINED, INIT_FROM_BASELINE):
        return root / "starts" / init
    return root / "starts" / f"{slug(init)}-{hashlib.sha256(os.fsencode(init)).hexdigest()[:6]}"


def read_initial_policy_copy(init: str, root: Path) -> SavedPolicy | None:
    if not (initial_policy_folder(init, root) / FILE).exists():
        return None
    try:
        return read_policy(initial_policy_folder(init, root))
    except DamagedFile as error:
        raise DamagedFile(
            f"{error} Restore it, or remove it to have model.init={init} taken afresh."
        ) from None


def read_initial_policy(init: str) -> SavedPolicy:
    """An imitation of a rival begins as the pretrained policy."""
    if init in (PRETRAINED, INIT_FROM_BASELINE):
        return read_policy(SHIPPED)
    if not (folder := Path(os.path.expanduser(init))).is_dir():
        raise BadInput(
            f"model.init is {init}, which is no folder. Give a sweep's policy/ folder, "
            f"{PRETRAINED} or {INIT_FROM_BASELINE}."
        )
    return read_policy(folder)
