"""This module reads a policy from any folder that a user may give: a sweep's or a training's."""

import contextlib
import dataclasses
from pathlib import Path

from sweeps.config.keys import as_flat
from sweeps.config.schema import OBSERVATION
from sweeps.errors import BadInput
from sweeps.storage import policy
from sweeps.storage.definition import stored_definition
from sweeps.storage.policy import SavedPolicy, policy_of, read_policy, uncarried_rules
from sweeps.storage.records import FINALS, SEARCH
from sweeps.storage.run_folder import RunFolder


def read_saved_policy(folder: Path) -> SavedPolicy:
    """Read a policy from a `policy/` folder, a run folder, or the folder of a trial or a final."""
    folder = policy_folder(folder.resolve())
    if is_training_folder(folder):
        run = RunFolder(folder.parents[1])
        return _read_training_run(run, folder.parent.name, int(folder.name))
    saved = read_policy(folder)
    run = RunFolder(folder.parent if (folder / policy.FILE).exists() else folder)
    if saved.origin.network is None:  # A format 1 policy has its rules in the run folder.
        with contextlib.suppress(BadInput):
            rules = uncarried_rules(stored_definition(run).trial_config(saved.origin.params))
            return saved._replace(origin=dataclasses.replace(saved.origin, rules=rules))
    return saved


def policy_folder(path: Path) -> Path:
    """Return the `policy/` folder that holds `path` if it is RLlib's checkpoint, or else `path`."""
    return path.parent if path.name == policy.RLLIB_ARCHIVE else path


def is_training_folder(folder: Path) -> bool:
    return folder.parent.name in (SEARCH, FINALS) and folder.name.isdecimal()


def _read_training_run(run: RunFolder, stage: str, number: int) -> SavedPolicy:
    """Read the best weights of one trial or final, and return them as a policy.

    With several objectives, these are its last weights, whose scores place it on the Pareto front.
    """
    # This module is slow to import.
    from sweeps.search.trial_store import open_verified_storage, read_records

    definition, storage = stored_definition(run), open_verified_storage(run)
    files = run.trial(stage, number)
    takes_last = bool(definition.config.scenario.objectives[1:])
    best = (files.load_last() if takes_last else None) or files.load_best()
    if storage is None or best is None:
        raise BadInput(
            f"{files.best_path} is missing or damaged. A training run writes it at its first "
            "evaluation. Pass a run that got that far, or the sweep's policy/ folder."
        )
    record = next(record for record in read_records(storage, stage) if record.number == number)
    config = definition.trial_config(record.params, record.seed)
    observation = as_flat(config).get(OBSERVATION)
    scenario, network, code = "a network that its folder no longer names", None, None
    with contextlib.suppress(BadInput):
        origin = (won := read_policy(run.policy)).origin
        scenario, network = origin.scenario, origin.network
        code = origin.features_code if won.settings.get(OBSERVATION) == observation else None
    return policy_of(
        record, best, config, sweep=run.path.name, scenario=scenario, network=network, code=code
    )
