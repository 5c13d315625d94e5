"""This module builds a sweep's recommendation, with a summary of each controller.

`choice.py` picks the controller, and `recommendation_text.py` writes the sentences.
"""

from collections.abc import Mapping
from typing import Any

from sweeps.config.keys import as_flat
from sweeps.config.schema import OBSERVATION, Config
from sweeps.evaluation import recommendation_text
from sweeps.evaluation.choice import ControllerChoice
from sweeps.evaluation.lights import light_changes
from sweeps.evaluation.verdict import delay_by_class
from sweeps.problems import EXISTING
from sweeps.storage.recommendation import POLICY, ControllerSummary, Recommendation
from sweeps.storage.result import Result
from traffic_env.signals.observations import split_observation

_TRACKING_SENSORS = "sensors that track vehicles"
_BASELINES_NEED = {
    EXISTING: "nothing new",
    "random": "nothing new",
    "retimed": "only new signal timings",
    "actuated": "loop detectors",
    "max_pressure": _TRACKING_SENSORS,
    "drivers": "automated cars that keep their lane",
    "full_throttle": "automated cars with cruise control",
    "metering": "automated cars that are told of the ramp's queue",
}
_POLICY_NEEDS = {
    "signals": _TRACKING_SENSORS,
    "highway": "automated cars that sense the traffic",
    "gym": "the observations that it was trained on",
}


def recommend(
    choice: ControllerChoice,
    result: Result,
    config: Config,
    roads: Mapping[str, Any],
    episode_steps: int | None = None,
) -> Recommendation:
    """Return the recommendation of a sweep that has a verdict.

    Args:
        choice: The controllers' scores in the finals, and the choice among them.
        result: The sweep's result, for the baselines' files and each controller's tuning.
        config: The winner's config.
        roads: The content of `roads.json`. If that lacks the lights, nothing is said of them.
        episode_steps: The number of steps in an episode, if it is known.
    """
    summaries = {n: _summary(n, choice, result, config, episode_steps) for n in choice.best_first}
    chosen = summaries[choice.chosen]
    lights = light_changes(roads, choice.reference, choice.chosen)
    seeds = len(choice.tables[choice.reference][0])
    to_decide = next(iter(choice.undecided.values()), 0)
    return Recommendation(
        chosen.controller,
        chosen.file,
        recommendation_text.reason(chosen, choice, lights),
        tuple(recommendation_text.notes(choice, result, _days(config))),
        to_decide if to_decide > seeds and choice.seed_matters else None,
        tuple(summaries.values()),
    )


def _summary(
    name: str, choice: ControllerChoice, result: Result, config: Config, episode_steps: int | None
) -> ControllerSummary:
    """Return the row of the controller `name` in the table of all controllers."""
    difference = None if name == choice.reference else choice.difference(name, choice.reference)
    file: str | None
    if name == POLICY:
        tuning, file = _training(result, episode_steps), POLICY
        needs = _policy_needs(config)
    else:
        episodes, file = result.baselines[name].tuning_episodes, result.baselines[name].file
        tuning = f"{episodes:,} episodes" if episodes else "not tuned"
        needs = _BASELINES_NEED.get(name, "the sensors that its code reads")
    mean, ci95 = choice.estimate(name)
    hours = choice.vehicle_hours_saved(name, _days(config) > 1) if difference else None
    return ControllerSummary(
        controller=name,
        mean=mean,
        ci95=ci95,
        difference=difference.mean if difference else None,
        difference_ci95=difference.ci95 if difference else None,
        vehicle_hours_saved=hours,
        measures=choice.means[name],
        class_delay_s=delay_by_class(choice.means[name]),
        broken_limits=choice.broken_limits(name),
        tuning=tuning,
        needs=needs,
        file=file,
    )


def _training(result: Result, episode_steps: int | None) -> str:
    """Return a phrase for how long the search's trials trained in all, and then fine-tuning."""
    steps = sum(trial.steps for trial in result.trials)
    finetuning = result.finetune.episodes if result.finetune else 0
    if episode_steps:
        return f"{round(steps / episode_steps) + finetuning:,} episodes"
    return f"{steps:,} steps" + (f" and {finetuning:,} episodes" if finetuning else "")


def _days(config: Config) -> int:
    return 1 + len(as_flat(config).get("scenario.also") or ())


def _policy_needs(config: Config) -> str:
    built_in, own = split_observation(as_flat(config).get(OBSERVATION))
    if own and not built_in:
        return "the sensors that its features read"
    return _POLICY_NEEDS[config.scenario.kind]
