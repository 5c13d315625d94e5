"""This module translates Hydra's own keys, such as `hydra.sweeper.n_trials`, into our keys.

Hydra composes a sweep's config here, but does not launch the sweep. So each `hydra.*` key that the
user sets is translated, ignored with a note, or refused with advice on what to set instead.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore

from sweeps.config.formatting import as_written
from sweeps.errors import BadInput

MODE, PARAMS = "hydra.mode", "hydra.sweeper.params"
GROUPS = ("hydra/sweeper", "hydra/sweeper/sampler", "hydra/launcher")
"""These are Hydra's config groups that have an option which works here."""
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
_EQUIVALENTS = {
    _TRIALS: "budget.trials",
    "hydra.sweeper.n_jobs": "cluster.concurrent_trials",
    "hydra.sweeper.max_batch_size": "cluster.concurrent_trials",
    "hydra.sweeper.study_name": "name",
    "hydra.sweeper.sampler.seed": "seed",
}
"""This maps each of Hydra's keys to our key with the same meaning."""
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
"""These keys would change no result.

In a file they get a note and not an error, so that the same file also works with plain Hydra.
"""
_ADVICE = {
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
    "hydra": "`sweeps run --cfg hydra` shows the keys that have an effect.",
}
"""This maps Hydra's keys and sections that have no effect here to advice for the user."""


@dataclass
class Translation:
    """A Translation holds the result of turning the user's `hydra.*` keys into our own keys.

    That is the equivalent overrides, notes to show the user, and whether `hydra.sweeper.direction`
    asks to minimise or to maximise.
    """

    overrides: list[str] = field(default_factory=list)
    """These set our keys. An override that the user types for the same key takes precedence."""
    notes: list[str] = field(default_factory=list)
    directions: tuple[str, ...] = ()


def store_sweepers() -> None:
    """Register the `basic` and `optuna` sweepers and Optuna's samplers as options with Hydra.

    The options have no schema, and work whether or not Hydra's Optuna plugin is installed.
    """
    store = ConfigStore.instance().store
    store("basic", {"_target_": _BASIC, "max_batch_size": None, "params": None}, "hydra/sweeper")
    optuna = {"defaults": [{"sampler": "tpe"}, "_self_"], "_target_": _OPTUNA, "params": None}
    store("optuna", optuna, "hydra/sweeper")
    for name, target in SAMPLERS.items():
        store(name, {"_target_": target}, "hydra/sweeper/sampler")


def unsupported_key_error(key: str) -> BadInput:
    """Return the error for one of Hydra's keys or groups that has no effect here."""
    return BadInput(_no_effect_message(key))


def translate(
    values: Mapping[str, Any], typed: Collection[str], written: Collection[str], is_swept: bool
) -> Translation:
    """Translate the `hydra.*` keys that the user has set into overrides of our keys.

    Args:
        values: The values of Hydra's keys that are set.
        typed: The keys that the user set on the command line.
        written: All keys that the user set, on the command line or in their own files.
        is_swept: Whether the command is a multirun, which prefers `hydra.sweep.dir`.

    Raises:
        BadInput: A key has no equivalent here and cannot be ignored.
    """
    remaining = {key: value for key, value in values.items() if value not in (None, False, {}, [])}
    remaining |= {key: value for key, value in values.items() if type(value) is int}  # 0 == False
    remaining.pop(MODE, None)
    result = Translation(directions=_directions(remaining.pop(_DIRECTION, None)))
    params = {
        key[len(PARAMS) + 1 :]: remaining.pop(key) for key in [*remaining] if _within(key, PARAMS)
    }
    result.overrides += [f"{key}={_as_sweep(value)}" for key, value in params.items()]
    if sampler := _sampler(remaining, written):
        result.overrides.append(f"search={sampler}")
    folders = [remaining.pop(key, None) for key in (_RUN_DIR, _SWEEP_DIR)]
    if folder := next(filter(None, reversed(folders) if is_swept or params else folders), None):
        result.overrides.append(f"output_dir={as_written(folder)}")
    for key, value in remaining.items():
        if key in _EQUIVALENTS and (key in typed or _EQUIVALENTS[key] not in written):
            result.overrides.append(f"{_EQUIVALENTS[key]}={as_written(value)}")
        elif key in _EQUIVALENTS:
            if _EQUIVALENTS[key] not in typed:
                result.notes.append(f"{_EQUIVALENTS[key]} is set, so {key} is not used.")
        elif key not in typed and any(_within(key, harmless) for harmless in _HARMLESS):
            result.notes.append(_no_effect_message(key))
        else:
            raise unsupported_key_error(key)
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _sampler(remaining: dict[str, Any], written: Collection[str]) -> str | None:
    """Return the option of our `search` group that Hydra's sweeper and sampler ask for, or None.

    `remaining` holds the `hydra.*` values not yet translated, and this removes the sweeper and the
    sampler from it. `written` holds all keys that the user set. None means that Hydra's keys choose
    no sampler, or only the Optuna sweeper's default while the user has set `search.sampler`.
    """
    sweeper, target = remaining.pop(_SWEEPER, _BASIC), remaining.pop(_SAMPLER, None)
    if sweeper not in (_BASIC, _OPTUNA):
        raise unsupported_key_error("hydra.sweeper")
    if target is None or (target == SAMPLERS["tpe"] and "search.sampler" in written):
        uses_optuna = sweeper == _OPTUNA or _TRIALS in remaining
        return "tpe" if uses_optuna and "search.sampler" not in written else None
    if target not in SAMPLERS.values():
        raise BadInput(
            f"{_SAMPLER} is {target}, which is not offered. Set search.sampler to one of "
            f"{', '.join(SAMPLERS)}."
        )
    return next(name for name, known in SAMPLERS.items() if known == target)


def _directions(value: Any) -> tuple[str, ...]:
    """Return "min" or "max" for each entry of `hydra.sweeper.direction`, which may be unset."""
    entries = value if isinstance(value, list) else [] if value is None else [value]
    if any(entry not in ("minimize", "maximize") for entry in entries):
        raise BadInput(
            f"{_DIRECTION} is {value}, but must be minimize or maximize, or a list of those."
        )
    return tuple(entry[:3] for entry in entries)


def _as_sweep(value: Any) -> str:
    """Return a value of `hydra.sweeper.params` as override text. A YAML list becomes a choice."""
    if isinstance(value, list):
        return f"choice({','.join(map(as_written, value))})"
    return " ".join(value.split()) if isinstance(value, str) else as_written(value)


def _no_effect_message(key: str) -> str:
    """Return the message that a key has no effect, with the most specific advice for it."""
    dotted = key.replace("/", ".")
    nearest = max((known for known in _ADVICE if _within(dotted, known)), key=len)
    shown = nearest if nearest.endswith("logging") else key
    return f"{shown} has no effect here. {_ADVICE[nearest]}"


def _within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")
