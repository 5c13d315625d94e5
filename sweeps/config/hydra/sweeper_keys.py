"""What Hydra's own keys mean here, where Hydra composes a sweep but does not launch it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore

from sweeps.config.formatting import as_written
from sweeps.errors import BadInput

MODE, PARAMS = "hydra.mode", "hydra.sweeper.params"
GROUPS = ("hydra/sweeper", "hydra/sweeper/sampler", "hydra/launcher")
"""Those that have an option which works here."""
_RUN_DIR, _SWEEP_DIR = "hydra.run.dir", "hydra.sweep.dir"
_SWEEPER, _SAMPLER = "hydra.sweeper._target_", "hydra.sweeper.sampler._target_"
_DIRECTION, _TRIALS = "hydra.sweeper.direction", "hydra.sweeper.n_trials"
_BASIC = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
_OPTUNA = "hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper"
SAMPLERS = {
    "tpe": "optuna.samplers.TPESampler",
    "gp": "optuna.samplers.GPSampler",
    "cmaes": "optuna.samplers.CmaEsSampler",
    "qmc": "optuna.samplers.QMCSampler",
    "random": "optuna.samplers.RandomSampler",
    "grid": "optuna.samplers.GridSampler",
}
_SAME = {
    _TRIALS: "budget.trials",
    "hydra.sweeper.n_jobs": "cluster.concurrent_trials",
    "hydra.sweeper.max_batch_size": "cluster.concurrent_trials",
    "hydra.sweeper.study_name": "name",
    "hydra.sweeper.sampler.seed": "seed",
}
_HARMLESS = {
    "hydra.sweeper.sampler": "The sampler's own settings follow from the search space.",
    "hydra.sweeper.max_failure_rate": "A sweep goes on if some of its trials fail.",
    "hydra.sweep.subdir": "A trial's folder is named by its number.",
    "hydra.output_subdir": "The config is kept as config.yaml in the sweep's folder.",
    "hydra.job.name": "Set name.",
    **dict.fromkeys(
        ("hydra.verbose", "hydra.job_logging", "hydra.hydra_logging", "hydra.help"),
        "The whole log is sweep.log in the sweep's folder.",
    ),
}
"""These would change no result. In a file they get a note, so that it serves Hydra too."""
_INSTEAD = {
    **_HARMLESS,
    "hydra.launcher": (
        "Ray runs the trials at once: set cluster.concurrent_trials, or cluster.address for "
        "several machines. For Slurm, see docs/schedulers.md."
    ),
    "hydra.sweeper.storage": "The study is ledger.db in the sweep's folder. Set output_dir.",
    "hydra.sweeper": "Use the basic or the optuna sweeper with params, or search.space.",
    "hydra.job.chdir": "The working directory stays as it is. Set output_dir for the results.",
    "hydra.job": "Set environment variables in the shell, and name for the sweep.",
    "hydra.searchpath": "Use --config-dir DIR.",
    "hydra": "`sweeps run --cfg hydra` shows the keys that do.",
}


@dataclass
class Translation:
    overrides: list[str] = field(default_factory=list)
    """What the keys come to. Any that the user types on the same key outranks them."""
    notes: list[str] = field(default_factory=list)
    direction: str | None = None


def store_sweepers() -> None:
    """With open keys, and whether or not Hydra's Optuna plugin is installed."""
    store = ConfigStore.instance().store
    store("basic", {"_target_": _BASIC, "max_batch_size": None, "params": None}, "hydra/sweeper")
    optuna = {"defaults": [{"sampler": "tpe"}, "_self_"], "_target_": _OPTUNA, "params": None}
    store("optuna", optuna, "hydra/sweeper")
    for name, target in SAMPLERS.items():
        store(name, {"_target_": target}, "hydra/sweeper/sampler")


def refusal(key: str) -> BadInput:
    return BadInput(_no_effect(key))


def translate(
    values: Mapping[str, Any], typed: Collection[str], written: Collection[str], is_swept: bool
) -> Translation:
    """`values` are the keys of Hydra's that are set, and `written` all keys that the user wrote."""
    left = {key: value for key, value in values.items() if value not in (None, False, {}, [])}
    left |= {key: value for key, value in values.items() if type(value) is int}  # 0 == False
    left.pop(MODE, None)
    result = Translation(direction=_direction(left.pop(_DIRECTION, None)))
    params = {key[len(PARAMS) + 1 :]: left.pop(key) for key in [*left] if _within(key, PARAMS)}
    result.overrides += [f"{key}={_as_sweep(value)}" for key, value in params.items()]
    if sampler := _sampler(left, written):
        result.overrides.append(f"search={sampler}")
    folders = [left.pop(key, None) for key in (_RUN_DIR, _SWEEP_DIR)]
    if folder := next(filter(None, reversed(folders) if is_swept or params else folders), None):
        result.overrides.append(f"output_dir={as_written(folder)}")
    for key, value in left.items():
        if key in _SAME and (key in typed or _SAME[key] not in written):
            result.overrides.append(f"{_SAME[key]}={as_written(value)}")
        elif key in _SAME:
            if _SAME[key] not in typed:
                result.notes.append(f"{_SAME[key]} is set, so {key} is not used.")
        elif key not in typed and any(_within(key, harmless) for harmless in _HARMLESS):
            result.notes.append(_no_effect(key))
        else:
            raise refusal(key)
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _sampler(left: dict[str, Any], written: Collection[str]) -> str | None:
    """Takes the keys that tell it out of `left`."""
    sweeper, target = left.pop(_SWEEPER, _BASIC), left.pop(_SAMPLER, None)
    if sweeper not in (_BASIC, _OPTUNA):
        raise refusal("hydra.sweeper")
    if target is None or (target == SAMPLERS["tpe"] and "search.sampler" in written):
        is_optunas = sweeper == _OPTUNA or _TRIALS in left
        return "tpe" if is_optunas and "search.sampler" not in written else None
    if target not in SAMPLERS.values():
        raise BadInput(
            f"{_SAMPLER} is {target}, which is not offered. Set search.sampler to one of "
            f"{', '.join(SAMPLERS)}."
        )
    return next(name for name, known in SAMPLERS.items() if known == target)


def _direction(direction: Any) -> str | None:
    if direction not in (None, "minimize", "maximize"):
        raise BadInput(
            f"{_DIRECTION} is {direction}, but must be minimize or maximize. A sweep has one "
            "objective: bound the other measures with scenario.limits."
        )
    return direction[:3] if direction else None


def _as_sweep(value: Any) -> str:
    """A YAML list is a choice, as in `search.space`."""
    if isinstance(value, list):
        return f"choice({','.join(map(as_written, value))})"
    return " ".join(value.split()) if isinstance(value, str) else as_written(value)


def _no_effect(key: str) -> str:
    dotted = key.replace("/", ".")
    nearest = max((known for known in _INSTEAD if _within(dotted, known)), key=len)
    shown = nearest if nearest.endswith("logging") else key
    return f"{shown} has no effect here. {_INSTEAD[nearest]}"


def _within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")
