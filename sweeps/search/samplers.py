"""This module asks one of Optuna's samplers for the next setting to try.

A suggestion is a pure function of the trial records so far. For each suggestion the sampler gets a
new in-memory study of a bounded size, in which every setting that has ended has a value. In the
ledger's own study, some samplers would skip pruned and failed trials, and CMA-ES would store a
pickle. Nor can one study be added to: the values of pruned and failed settings move with each
result, and Optuna lets no finished trial change.

The module also translates a search space into Optuna's distributions.
"""

import copy
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.trial import FrozenTrial, TrialState

from sweeps.config.search_space import Choice, Dimension, Params, Space, applies
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search.memo import Memo
from sweeps.search.observations import Observation, Replicates, losses_of, observe, visible
from traffic_env.arrays import Array

_MIN_STARTUP_SETTINGS = 4
_STARTUP_SETTINGS_PER_KEY = 2
_STARTUP_SHARE_TO_NOTE = 0.75
"""The user is told if this fraction of the settings is chosen before the sampler can learn."""

Distributions = dict[str, distributions.BaseDistribution]


@dataclass(frozen=True)
class Draw:
    """A Draw holds the arguments with which an Optuna sampler is created for one suggestion.

    These are the search space, the number of earlier suggestions, the seeds of this suggestion and
    of the sweep, and whether any key is searched only for certain values of another.
    """

    space: Distributions
    index: int
    """How many settings have been suggested before."""
    seed: int
    """The seed of this suggestion. With one seed for all, a new study would repeat the first."""
    sweep_seed: int
    is_conditional: bool
    """Whether any key is searched only for certain values of another key."""


@dataclass(frozen=True)
class SamplerSpec:
    """A SamplerSpec says how to create one of Optuna's samplers, and what that sampler needs.

    It may need earlier results to learn from, or those trials replayed into its study. The spec
    also says whether it supports constraints.
    """

    make: Callable[[Draw], samplers.BaseSampler]
    learns: bool = True
    """Whether the sampler fits a model to earlier results, and so needs some results first."""
    supports_constraints: bool = True
    needs_replay: bool = False
    """Whether it keeps state in its study, which only replaying the earlier trials restores."""
    most_seen: int = 500
    """How many settings that have ended it sees at most, since each makes it slower."""
    best_seen: int = 30
    """How many of those are the best so far. The others are the latest."""


class _SharedTrial(FrozenTrial):
    """A _SharedTrial is an Optuna trial whose copies share its parameters and distributions.

    `Study.add_trial` makes a deep copy, which would take most of a suggestion's time.
    """

    def __deepcopy__(self, _: Any) -> FrozenTrial:
        return copy.copy(self)


class _SobolSampler(samplers.QMCSampler):
    """This Sobol sampler takes its search space and its index in the sequence from a `Draw`.

    Optuna's `QMCSampler` would read both from the study, which is new for each suggestion.
    """

    def __init__(self, draw: Draw) -> None:
        super().__init__(scramble=True, seed=draw.sweep_seed)
        self._draw = draw

    def infer_relative_search_space(self, *_: Any, **__: Any) -> Distributions:
        """Tell Optuna which keys to sample jointly: all with more than one possible value."""
        return {key: each for key, each in self._draw.space.items() if not each.single()}

    def _find_sample_id(self, *_: Any, **__: Any) -> int:
        return self._draw.index


SAMPLERS = {
    "tpe": SamplerSpec(
        lambda draw: samplers.TPESampler(
            n_startup_trials=1, seed=draw.seed, multivariate=True, group=draw.is_conditional
        )
    ),
    "gp": SamplerSpec(
        lambda draw: samplers.GPSampler(n_startup_trials=1, seed=draw.seed), most_seen=200
    ),
    "cmaes": SamplerSpec(
        lambda draw: samplers.CmaEsSampler(seed=draw.seed),
        supports_constraints=False,
        needs_replay=True,
        most_seen=300,
        best_seen=0,  # It would take early settings for one generation.
    ),
    "qmc": SamplerSpec(_SobolSampler, learns=False),
    "random": SamplerSpec(lambda draw: samplers.RandomSampler(draw.seed), learns=False),
}
"""The samplers by their value of `search.sampler`. A grid search needs no sampler."""
STARTUP_SAMPLER = SAMPLERS["qmc"]
"""The sampler that spreads the trials evenly until a sampler that learns has enough results."""


def suggest(
    definition: SweepConfig, objective: Objective, tried: Sequence[Replicates], memo: Memo
) -> Params:
    """Return the next setting to train, given the records of each setting tried so far.

    The sampler that `definition` names draws it from the search space, and `objective` gives the
    direction and the limits by which it judges `tried`. `memo` keeps what each setting tells the
    sampler from one suggestion to the next.

    A sweep with `extends` draws the same sequence as its parent sweep, and has reused some of the
    parent's trials. Such a sweep therefore keeps drawing until it finds a new setting.
    """
    space, extends = definition.searched, definition.config.extends
    observed = (memo.call(i, observe, each, space, objective) for i, each in enumerate(tried))
    observations = [each for each in observed if each]
    known = [setting_of(replicates[0].params) for replicates in tried] if extends else []
    for number in range(len(tried), len(tried) + len(known) + 1):
        if (setting := _sample(definition, objective, observations, number)) not in known:
            break
    return setting


def startup_trials_note(definition: SweepConfig, at_once: int) -> str | None:
    """Return a note for the user if most settings are chosen before the sampler has results.

    This happens when `at_once`, the number of concurrent trials, is close to the trial budget.
    """
    name, budget = definition.config.search.sampler, definition.budget
    if definition.points is not None or not definition.searched:
        return None
    settings, concurrent = budget.trials // budget.seeds, max(1, at_once // budget.seeds)
    unguided = min(settings, concurrent + _results_needed(definition.searched) - 1)
    if not SAMPLERS[name].learns or concurrent == 1 or unguided < _STARTUP_SHARE_TO_NOTE * settings:
        return None
    return (
        f"With {at_once} trials at once, {unguided} of the {settings} settings are chosen before "
        f"{name} has results to learn from, so they are spread evenly instead. With "
        f"budget.trials={3 * unguided * budget.seeds}, the sampler would guide most of them."
    )


def distribution_of(dimension: Dimension) -> distributions.BaseDistribution:
    """Return the Optuna distribution for the range or the choices of one searched key."""
    if isinstance(dimension, Choice):
        return distributions.CategoricalDistribution([encode(v) for v in dimension.values])
    low, high, log = dimension.low, dimension.high, dimension.log
    if dimension.integer:
        return distributions.IntDistribution(int(low), int(high), log=log)
    return distributions.FloatDistribution(low, high, log=log)


def encode(value: Any) -> Any:
    """Return `value` as a scalar that Optuna can store. A list or a dict becomes JSON text."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def decode(dimension: Dimension, encoded: Any) -> Any:
    """Return the value of a searched key that `encode` turned into `encoded`."""
    if isinstance(dimension, Choice):
        return next(value for value in dimension.values if encode(value) == encoded)
    return encoded


def _sample(
    definition: SweepConfig, objective: Objective, tried: Sequence[Observation], number: int
) -> Params:
    """Ask the sweep's sampler for one setting, a value for each searched key that applies.

    `tried` holds the earlier settings, which a sampler that learns is given in a new study.
    `number` counts the draws, and determines this draw's random seed.
    """
    config, space = definition.config, definition.searched
    sampler = SAMPLERS[config.search.sampler]
    has_enough = sum(each.has_ended for each in tried) >= _results_needed(space)
    if sampler.learns and not (has_enough and any(each.means for each in tried)):
        sampler = STARTUP_SAMPLER
    distributions = {key: _sampler_distribution(dimension) for key, dimension in space.items()}
    seed = int(np.random.SeedSequence([config.seed, number]).generate_state(1)[0])
    is_conditional = any(dimension.condition for dimension in space.values())
    draw = Draw(distributions, max(0, number - 1), seed, config.seed, is_conditional)
    with warnings.catch_warnings(action="ignore"):  # Optuna calls several of these experimental.
        study = optuna.create_study(
            sampler=sampler.make(draw), directions=["minimize"] * len(objective.each)
        )
        if sampler.learns:
            losses = losses_of(tried, objective, sampler.supports_constraints)
            for index in visible(tried, losses, sampler.best_seen, sampler.most_seen):
                _add_observation(study, sampler, tried[index], losses[index], space, distributions)
        trial = study.ask()
        setting: Params = {}
        for key in sorted(space, key=lambda key: space[key].condition is not None):
            if applies(space[key], setting):
                setting[key] = _from_sampler(space[key], _suggest(trial, key, distributions[key]))
    return setting


def _results_needed(space: Space) -> int:
    """Return how many settings must have ended before a sampler that learns takes over.

    With fewer results, the sampler would only search around the first lucky trial.
    """
    return max(_MIN_STARTUP_SETTINGS, _STARTUP_SETTINGS_PER_KEY * len(space))


def _add_observation(
    study: optuna.Study,
    sampler: SamplerSpec,
    observation: Observation,
    losses: Array,
    space: Space,
    distributions: Distributions,
) -> None:
    """Add an earlier setting and its `losses` to an Optuna study, for the sampler to learn from.

    `space` and `distributions` describe the searched keys, in the sweep's form and in Optuna's. If
    `sampler` keeps state in its study, as CMA-ES does, the setting is replayed by ask and tell, or
    is skipped if it has no loss yet.
    """
    params = {key: _to_sampler(space[key], value) for key, value in observation.params.items()}
    used = {key: distributions[key] for key in params}
    loss = losses.tolist() if observation.has_ended else None
    if not sampler.needs_replay:
        state = TrialState.RUNNING if loss is None else TrialState.COMPLETE
        frozen = _SharedTrial(
            number=-1,
            trial_id=-1,
            state=state,
            value=None,
            values=loss,
            datetime_start=(now := datetime.now()),
            datetime_complete=now if observation.has_ended else None,
            params=params,
            distributions=used,
            user_attrs={},
            system_attrs={},
            intermediate_values={},
        )
        for measure, violation in observation.violations.items():
            frozen.set_constraint(measure, violation)
        study.add_trial(frozen)
    elif loss is not None:
        study.enqueue_trial(params)
        trial = study.ask(used)
        _ = trial.relative_params  # CMA-ES assigns a trial to a generation only when it samples.
        study.tell(trial, loss)


def _suggest(trial: optuna.Trial, key: str, among: distributions.BaseDistribution) -> Any:
    """Draw one key's value with the `Trial.suggest_*` method that fits its distribution."""
    if isinstance(among, distributions.CategoricalDistribution):
        return trial.suggest_categorical(key, among.choices)
    if isinstance(among, distributions.IntDistribution):
        return trial.suggest_int(key, among.low, among.high, log=among.log)
    assert isinstance(among, distributions.FloatDistribution)
    return trial.suggest_float(key, among.low, among.high, log=among.log)


def _sampler_distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    """Return the distribution from which the sampler draws a searched key.

    A range with a step is drawn as an index into its values, so that the sampler knows their order.
    """
    if isinstance(dimension, Choice) and dimension.step:
        return optuna.distributions.IntDistribution(0, len(dimension.values) - 1)
    return distribution_of(dimension)


def _to_sampler(dimension: Dimension, value: Any) -> Any:
    """Convert a searched key's value to the form in which Optuna's sampler draws it.

    One of evenly spaced choices becomes its index in sorted order, and a list or dict becomes JSON.
    """
    if isinstance(dimension, Choice) and dimension.step:
        return sorted(dimension.values).index(value)
    return encode(value)


def _from_sampler(dimension: Dimension, drawn: Any) -> Any:
    """Convert what Optuna's sampler drew for a searched key to the key's config value.

    For evenly spaced choices, `drawn` is an index in sorted order. A list or dict is drawn as JSON.
    """
    if isinstance(dimension, Choice) and dimension.step:
        return sorted(dimension.values)[drawn]
    return decode(dimension, drawn)
