"""This module saves and reads trained policies, and the initial policies of `model.init`.

A run folder keeps its own copy of each initial policy.
"""

import hashlib
import io
import os
import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.config.keys import as_flat, concealed, marked, require_key, with_values
from sweeps.config.schema import INIT_FROM_BASELINE, PRETRAINED, Config, Role, Trait
from sweeps.config.search_space import Params
from sweeps.config.sweep_config import setting_of, slug
from sweeps.errors import BadInput
from sweeps.problems.user_code.working_dir import UserFiles
from sweeps.storage import old_formats
from sweeps.storage.checkpoints import ScoredWeights, Weights
from sweeps.storage.files import DamagedFile, read_arrays, write_arrays, write_json
from sweeps.storage.records import FINALS, TrialRecord
from traffic_env.signals.observations import split_observation

FILE = "policy.safetensors"
RLLIB_KIND, RLLIB_ACTING, RLLIB_ARCHIVE = "rllib", "acting", "rllib_checkpoint"
"""These are the kind of weights that stock RLlib trains, and the names of their two arrays.

The second array is a zip archive, which a saved policy also has as a folder of that name.
"""
SHIPPED = Path(__file__).with_name(PRETRAINED)
"""The folder of the pretrained policy that comes with the package."""


@dataclass(frozen=True)
class Origin:
    """An Origin records the sweep and the training run that a policy's weights come from."""

    sweep: str
    scenario: str
    run: str
    """The label of the training run, such as "trial 3" or "final 0"."""
    finals: bool
    params: Params
    steps: int
    network: str | None = None
    """The digest of the road network, or None if the stored file has none."""
    rules: Params = field(default_factory=dict)
    """The rules that the policy was trained under but does not carry, as they fit one network."""
    evaluation: dict[str, Any] = field(default_factory=dict)
    """The score on the search's seeds, under the metric's name, and any `disqualified`."""
    features_code: str | None = None
    """A hash of the file that defined the user's own features, if the policy has any."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a flat dict, with the entries of `evaluation` at the top level."""
        fields = {name: value for name, value in vars(self).items() if name != "evaluation"}
        return fields | {key: value for key, value in self.evaluation.items() if key not in fields}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Origin":
        """Read what `to_json` returned. Every key that is not a field goes into `evaluation`."""
        names = cls.__dataclass_fields__.keys() - {"evaluation"}
        fields = {key: value for key, value in data.items() if key in names}
        return cls(**fields, evaluation={k: v for k, v in data.items() if k not in fields})


class SavedPolicy(NamedTuple):
    """A SavedPolicy holds trained weights, the config values that they need, and their origin."""

    weights: Weights
    settings: dict[str, Any]
    """The config values that the weights were trained with, and need in order to run."""
    origin: Origin

    @property
    def config(self) -> Config:
        """Return the default config with the policy's stored values applied."""
        return with_values(Config(), self.settings)

    def changed_features_warnings(self, code: str | None) -> list[str]:
        """Return a warning if `code`, the hash of the features' file, is not that of training."""
        if None in (code, self.origin.features_code) or code == self.origin.features_code:
            return []
        return [
            f"The file of {self.settings['scenario.observation']} has changed since this policy "
            "was trained. Unless the features and their order are the same, the policy will act "
            "badly. If they differ, restore the file or train again."
        ]

    def is_same_policy(self, other: "SavedPolicy") -> bool:
        """Return whether two policies have the same weights, source run and evaluation.

        The other fields are ignored, since they depend on the release that wrote them.
        """
        fields = ("sweep", "run", "finals", "evaluation")
        same = all(getattr(self.origin, name) == getattr(other.origin, name) for name in fields)
        return same and self.weights.digest() == other.weights.digest()


def policy_of(
    record: TrialRecord,
    best: ScoredWeights,
    config: Config,
    *,
    sweep: str,
    scenario: str,
    network: str | None,
    code: str | None,
    metric: str = "objective",
    finals: bool = False,
) -> SavedPolicy:
    """Return the weights `best` of the training run `record` as a policy that can be saved.

    `config` is the one that the run was trained with. The keyword arguments go into the policy's
    `Origin`: the names of the sweep and the scenario, the road network's digest, the
    `features_code`, the name of the score, and whether the setting won the finals.
    """
    weights, evaluated = best
    rules = uncarried_rules(config)
    evaluation: dict[str, Any] = {metric: evaluated.objective}
    if violation := evaluated.disqualified or (not finals and record.disqualified):
        evaluation["disqualified"] = violation
    params = setting_of(record.params) if record.stage == FINALS else record.params
    steps = evaluated.steps
    origin = Origin(
        sweep, scenario, record.label, finals, params, steps, network, rules, evaluation, code
    )
    return SavedPolicy(weights, marked(config, Trait.CARRIED), origin)


def features_code(config: Config, files: UserFiles) -> str | None:
    """Return a hash of the user's file that defines the config's features, if there is one."""
    target = split_observation(as_flat(config).get("scenario.observation"))[1]
    return files.source_digest(str(target)) if target else None


def save_policy(folder: Path, policy: SavedPolicy) -> None:
    """Write a policy into a folder, as `policy.safetensors` and a readable `policy.json`.

    A policy that RLlib has trained also gets RLlib's own checkpoint, as a folder beside them.
    """
    about = {
        "model": policy.weights.kind,
        "settings": concealed(policy.settings)[0],  # Old formats may hold secrets.
        "origin": policy.origin.to_json(),
    }
    if policy.weights.kind == RLLIB_KIND:
        unpack_rllib_checkpoint(policy.weights, folder)
    # The safetensors file holds everything, so one atomic write replaces the whole policy.
    # The JSON is a copy of its description, for people to read.
    write_arrays(folder / FILE, policy.weights, about)
    write_json(folder / "policy.json", about, indent=2)


def unpack_rllib_checkpoint(weights: Weights, folder: Path) -> Path:
    """Write the RLlib checkpoint in these weights as a folder within `folder`, and return its path.

    The files are only copied, so none of their pickles is loaded.
    """
    checkpoint, partial = folder / RLLIB_ARCHIVE, folder / f".{RLLIB_ARCHIVE}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(weights[RLLIB_ARCHIVE].tobytes())) as archive:
        archive.extractall(partial)
    shutil.rmtree(checkpoint, ignore_errors=True)
    return partial.rename(checkpoint)


def read_policy(folder: Path) -> SavedPolicy:
    """Read a policy from a `policy/` folder, or from the run folder that holds one.

    Raises:
        BadInput: The folder holds no policy, or a damaged one.
    """
    for path in (folder / FILE, folder / "policy" / FILE):
        if path.is_file():
            arrays, about = read_arrays(path)
            if "settings" not in about:
                raise BadInput(f"{path} is not a policy. Pass a sweep's policy/ folder.")
            origin = Origin.from_json(about["origin"])
            stored = old_formats.complete_values(about["settings"], "scenario.")
            # A policy may come from anyone, so it must not set other keys, which may name code.
            settings = {k: v for k, v in stored.items() if Trait.CARRIED in require_key(k).traits}
            return SavedPolicy(Weights.stored(arrays, about), settings, origin)
    for run in (folder, folder.parent) if folder.name == "policy" else (folder,):
        if (run / "result.json").is_file():
            raise BadInput(
                f"The sweep in {run} has no policy: none of its trials is trained and within its "
                f"limits. To score one all the same: sweeps evaluate --controller {run}/trials/0"
            )
    raise BadInput(f"{folder} holds no {FILE}. Pass a sweep's policy/ folder.")


def uncarried_rules(config: Config) -> Params:
    """Return the config's rules that a saved policy does not apply when it is run elsewhere.

    Rules are the keys that constrain all controllers alike (`Role.RULES`). The result holds, by
    dotted key, the values of those that are not saved with a policy (`Trait.CARRIED`).
    """
    carried = marked(config, Trait.CARRIED)
    return {key: value for key, value in marked(config, Role.RULES).items() if key not in carried}


def read_initial_policy(init: str) -> SavedPolicy:
    """Read the policy that a value of `model.init` names, from its original folder.

    That is the folder that the value names, or the one shipped with the package, and not a run
    folder's copy. For `model.init=rival`, which imitates a baseline by behaviour cloning, this is
    the shipped pretrained policy from which the cloning starts.
    """
    if init in (PRETRAINED, INIT_FROM_BASELINE):
        return read_policy(SHIPPED)
    if not (folder := Path(os.path.expanduser(init))).is_dir():
        raise BadInput(
            f"model.init is {init}, which is no folder. Give a sweep's policy/ folder, "
            f"{PRETRAINED} or {INIT_FROM_BASELINE}."
        )
    return read_policy(folder)


def initial_policy_folder(init: str, root: Path) -> Path:
    """Return where the run folder `root` keeps its copy of the policy that `model.init` names."""
    if init in (PRETRAINED, INIT_FROM_BASELINE):
        return root / "starts" / init
    return root / "starts" / f"{slug(init)}-{hashlib.sha256(os.fsencode(init)).hexdigest()[:6]}"


def read_initial_policy_copy(init: str, root: Path) -> SavedPolicy | None:
    """Read the run folder's copy of an initial policy, or return None if it has no copy yet."""
    if not (initial_policy_folder(init, root) / FILE).exists():
        return None
    try:
        return read_policy(initial_policy_folder(init, root))
    except DamagedFile as error:
        raise DamagedFile(
            f"{error} Restore it, or remove it so that model.init={init} is loaded again."
        ) from None
