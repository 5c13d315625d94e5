"""The next setting to try: a pure function of the records so far.

The sampler gets a study of its own, in memory, in which every setting that has ended has a value.
In the ledger's, some samplers would skip pruned and failed trials, and CMA-ES would store a pickle.

Optuna's samplers, and a search space in Optuna's terms.
"""

import json
import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.trial import TrialState

from sweeps.config.search_space import Choice, Dimension, Params, Space, applies
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search.pruners import as_losses
from sweeps.storage.records import COMPLETE, FAILED, UNFINISHED, TrialRecord

Distributions = dict[str, distributions.BaseDistribution]


@dataclass(frozen=True)
class Draw:
    """One suggestion that a sampler is made for."""

    space: Distributions
    index: int
    """How many settings have been suggested before."""
    seed: int
    """Of this suggestion alone, or a reopened study would repeat its first ones."""
    sweep_seed: int
    is_conditional: bool


@dataclass(frozen=True)
class Sampler:
    make: Callable[[Draw], samplers.BaseSampler]
    learns: bool = True
    """It models the results, so it needs some first."""
    takes_limits: bool = True
    is_replayed: bool = False
    """It keeps a state in its study, which only going through the earlier trials restores."""


class _Sobol(samplers.QMCSampler):
    """Optuna's would read the space and its place in the sequence from the study."""

    def __init__(self, draw: Draw) -> None:
        super().__init__(scramble=True, seed=draw.sweep_seed)
        self._draw = draw

    def infer_relative_search_space(self, *_: Any, **__: Any) -> Distributions:
        return {key: each for key, each in self._draw.space.items() if not each.single()}

    def _find_sample_id(self, *_: Any, **__: Any) -> int:
        return self._draw.index


SAMPLERS = {
    "tpe": Sampler(
        lambda draw: samplers.TPESampler(
            n_startup_trials=1, seed=draw.seed, multivariate=True, group=draw.is_conditional
        )
    ),
    "gp": Sampler(lambda draw: samplers.GPSampler(n_startup_trials=1, seed=draw.seed)),
    "cmaes": Sampler(
        lambda draw: samplers.CmaEsSampler(seed=draw.seed), takes_limits=False, is_replayed=True
    ),
    "qmc": Sampler(_Sobol, learns=False),
    "random": Sampler(lambda draw: samplers.RandomSampler(draw.seed), learns=False),
}
FIRST_SAMPLER = SAMPLERS["qmc"]
"""It spreads the trials evenly until a sampler that learns has enough results."""


def distribution_of(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choice):
        return distributions.CategoricalDistribution([encode(v) for v in dimension.values])
    low, high, log = dimension.low, dimension.high, dimension.log
    if dimension.integer:
        return distributions.IntDistribution(int(low), int(high), log=log)
    return distributions.FloatDistribution(low, high, log=log)


def encode(value: Any) -> Any:
    """Optuna stores only scalars."""
    return json.dumps(value) if isinstance(value, list | dict) else value


def decode(dimension: Dimension, encoded: Any) -> Any:
    if isinstance(dimension, Choice):
        return next(value for value in dimension.values if encode(value) == encoded)
    return encoded


_FEWEST_RESULTS = 4
_RESULTS_A_KEY = 2
_MOSTLY = 0.75

Replicates = Sequence[TrialRecord]


@dataclass(frozen=True)
class _Observation:
    params: Params
    loss: float | None
    """None while it runs."""
    excess: dict[str, float]


def suggest(definition: SweepConfig, objective: Objective, tried: Sequence[Replicates]) -> Params:
    """Return the next setting to train.

    A sweep that extends another draws the same sequence as that one did, and has taken some of it
    over. So it draws on until it finds a new setting.
    """
    known = [setting_of(replicates[0].params) for replicates in tried]
    redraws = len(tried) if definition.config.extends else 0
    for number in range(len(tried), len(tried) + redraws + 1):
        if (setting := _draw(definition, objective, tried, number)) not in known:
            break
    return setting


def _draw(
    definition: SweepConfig, objective: Objective, tried: Sequence[Replicates], number: int
) -> Params:
    config, space = definition.config, definition.searched
    sampler = SAMPLERS[config.search.sampler]
    told = _observations(tried, objective, sampler.takes_limits) if sampler.learns else []
    if sampler.learns and sum(each.loss is not None for each in told) < _results_needed(space):
        sampler, told = FIRST_SAMPLER, []
    distributions = {key: _distribution(dimension) for key, dimension in space.items()}
    seed = int(np.random.SeedSequence([config.seed, number]).generate_state(1)[0])
    is_conditional = any(dimension.condition for dimension in space.values())
    draw = Draw(distributions, max(0, number - 1), seed, config.seed, is_conditional)
    with warnings.catch_warnings(action="ignore"):  # Optuna calls several of these experimental.
        study = optuna.create_study(sampler=sampler.make(draw))
        for each in told:
            if lies_within(space, each.params):
                _add(study, sampler, each, space, distributions)
        trial = study.ask()
        setting: Params = {}
        for key in sorted(space, key=lambda key: space[key].condition is not None):
            if applies(space[key], setting):
                setting[key] = _decoded(space[key], _suggest(trial, key, distributions[key]))
    return setting


def startup_trials_note(definition: SweepConfig, at_once: int) -> str | None:
    """A note, if most settings must be chosen before the sampler has results to learn from."""
    name, budget = definition.config.search.sampler, definition.budget
    if definition.points is not None or not definition.searched:
        return None
    settings, together = budget.trials // budget.seeds, max(1, at_once // budget.seeds)
    blind = min(settings, together + _results_needed(definition.searched) - 1)
    if not SAMPLERS[name].learns or together == 1 or blind < _MOSTLY * settings:
        return None
    return (
        f"With {at_once} trials at once, {blind} of the {settings} settings are chosen before "
        f"{name} has results to learn from, so they are spread evenly instead. With "
        f"budget.trials={3 * blind * budget.seeds} it would guide most of them."
    )


def lies_within(space: Space, setting: Params) -> bool:
    """The defaults may not. A model that lacked one of their keys would drop it for all trials."""
    return all(value in space[key] for key, value in setting.items())


def excess_of(replicates: Replicates, objective: Objective) -> dict[str, float]:
    """Optuna's constraints. Where the amount is not known, a breach counts as 1."""
    return {
        limit.measure: max(
            record.excess.get(limit.measure, float(bool(record.disqualified)))
            for record in replicates
        )
        for limit in objective.limits
    }


def _results_needed(space: Space) -> int:
    """With fewer, a model only circles around the first lucky trial."""
    return max(_FEWEST_RESULTS, _RESULTS_A_KEY * len(space))


def _observations(
    tried: Sequence[Replicates], objective: Objective, takes_limits: bool
) -> list[_Observation]:
    """A pruned setting is no better than the usual complete one, and a failed one is the worst."""
    tried = [each for each in tried if not any(record.dropped for record in each)]
    ended = {
        index: replicates
        for index, replicates in enumerate(tried)
        if not any(record.state == UNFINISHED or record.machine_fault for record in replicates)
    }
    means = {
        index: statistics.fmean(record.objective or 0.0 for record in replicates)
        for index, replicates in ended.items()
        if not any(record.state == FAILED or record.objective is None for record in replicates)
    }
    if not means:
        return []
    losses = dict(zip(means, as_losses(list(means.values()), objective).tolist(), strict=True))
    complete = {i: loss for i, loss in losses.items() if ended[i][0].state == COMPLETE}
    usual, worst = statistics.median((complete or losses).values()), max(losses.values())
    worst += 0.1 * (worst - min(losses.values()) or 1.0)

    def loss_of(index: int) -> float | None:
        if index not in ended:
            return None
        breaches = any(record.disqualified for record in ended[index])
        if index not in losses or (breaches and not takes_limits):
            return worst
        return complete.get(index, max(usual, losses[index]))

    return [
        _Observation(
            setting_of(replicates[0].params), loss_of(index), excess_of(replicates, objective)
        )
        for index, replicates in enumerate(tried)
    ]


def _add(
    study: optuna.Study,
    sampler: Sampler,
    told: _Observation,
    space: Space,
    distributions: Distributions,
) -> None:
    params = {key: _encoded(space[key], value) for key, value in told.params.items()}
    own = {key: distributions[key] for key in params}
    if not sampler.is_replayed:
        state = TrialState.RUNNING if told.loss is None else TrialState.COMPLETE
        frozen = optuna.create_trial(state=state, value=told.loss, params=params, distributions=own)
        for measure, excess in told.excess.items():
            frozen.set_constraint(measure, excess)
        study.add_trial(frozen)
    elif told.loss is not None:
        study.enqueue_trial(params)
        trial = study.ask(own)
        _ = trial.relative_params  # Drawing is what gives a trial its generation.
        study.tell(trial, told.loss)


def _suggest(trial: optuna.Trial, key: str, among: distributions.BaseDistribution) -> Any:
    if isinstance(among, distributions.CategoricalDistribution):
        return trial.suggest_categorical(key, among.choices)
    if isinstance(among, distributions.IntDistribution):
        return trial.suggest_int(key, among.low, among.high, log=among.log)
    assert isinstance(among, distributions.FloatDistribution)
    return trial.suggest_float(key, among.low, among.high, log=among.log)


def _distribution(dimension: Dimension) -> optuna.distributions.BaseDistribution:
    """A stepped range is drawn by its places, so that the sampler knows its order."""
    if isinstance(dimension, Choice) and dimension.step:
        return optuna.distributions.IntDistribution(0, len(dimension.values) - 1)
    return distribution_of(dimension)


def _encoded(dimension: Dimension, value: Any) -> Any:
    if isinstance(dimension, Choice) and dimension.step:
        return sorted(dimension.values).index(value)
    return encode(value)


def _decoded(dimension: Dimension, drawn: Any) -> Any:
    if isinstance(dimension, Choice) and dimension.step:
        return sorted(dimension.values)[drawn]
    return decode(dimension, drawn)
