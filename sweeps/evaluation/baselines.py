"""This module tracks a sweep's baselines: the episodes that they need, and their results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from sweeps.config.search_space import Params
from sweeps.evaluation.baseline_tuning import BaselineTuning
from sweeps.evaluation.controllers import ControllerSpec, EvaluationProtocol
from sweeps.problems import EXISTING, Scores, mean_of
from sweeps.search.statistics import t_interval
from sweeps.storage.result import Baseline
from sweeps.storage.run_folder import baseline_file
from sweeps.storage.scores import ScoreKey


@dataclass(frozen=True)
class Baselines:
    """This class tracks the tuning and the scores of all baseline controllers.

    They run under the rules, such as the yellow time, of one setting of the searched keys.
    """

    protocol: EvaluationProtocol
    scores: Mapping[ScoreKey, Scores]
    setting: Params | None
    """The setting under whose rules the baselines run, or None while it is not yet known."""
    is_cut: bool = False
    """Whether a deadline has ended the long tuning of a sweep that fine-tunes."""

    @cached_property
    def tunings(self) -> dict[str, "BaselineTuning"]:
        """Return each baseline's `BaselineTuning`, the state of its parameter search, by name."""
        names, setting = self.protocol.baselines, self.setting or {}
        return {
            n: BaselineTuning(self.protocol, n, setting, self.scores, self.is_cut) for n in names
        }

    @cached_property
    def specs(self) -> list[ControllerSpec]:
        """Return each baseline with its best parameters, ready to be scored.

        Until the rules to run under (such as the yellow time) are known and every tuning is over,
        the list holds at most `existing`, the network's own control.
        """
        chosen = [tuning.chosen for tuning in self.tunings.values()]
        are_ready = all(chosen) and self.setting is not None
        return [each for each in chosen if each and (are_ready or each.name == EXISTING)]

    @property
    def files(self) -> dict[str, str]:
        """Return the file in the run folder that describes each tunable baseline, by name."""
        spaces = {n: s for n, s in self.protocol.baseline_spaces.items() if n in self.tunings}
        return {name: space.programs_file or baseline_file(name) for name, space in spaces.items()}

    @property
    def warnings(self) -> Iterator[str]:
        """Yield a warning for each baseline whose tuning did not beat the network's own signals."""
        for spec in self.specs:
            baseline_space = self.protocol.baseline_spaces.get(spec.name)
            if baseline_space and spec.controller.tuned == baseline_space.existing_params:
                yield (
                    f"Tuning found no {spec.name} control that beats the existing plan, so the "
                    "two are the same here. To tune for longer, add "
                    f"baselines.tuning_episodes={4 * max(5, self.protocol.tuning_episodes)} to the "
                    "sweep's command."
                )

    def needed_episodes(self, rules_are_final: bool) -> Iterator[tuple[ControllerSpec, int]]:
        """Yield the (controller, traffic seed) pairs that the baselines need now, scored or not.

        Except for the baseline `existing`, episodes on the finals' seeds wait until
        `rules_are_final`, which says that rules such as the yellow time can no longer change.
        """
        protocol = self.protocol
        for name, tuning in self.tunings.items():
            if self.setting is None and name != EXISTING:
                continue
            yield from tuning.episodes()
            seeds = protocol.search_seeds
            if protocol.definition.has_finals and (rules_are_final or name == EXISTING):
                seeds = seeds + protocol.finals_seeds
            yield from ((tuning.chosen, seed) for seed in seeds if tuning.chosen)

    def episodes_by_name(self, seeds: list[int]) -> dict[str, list[Scores]]:
        """Return the scores on `seeds` of each baseline that has been scored on all of them."""
        rows = {spec.name: self.protocol.episodes(self.scores, spec, seeds) for spec in self.specs}
        return {name: row for name, row in rows.items() if row}

    def results(self, seeds: list[int]) -> dict[str, Baseline]:
        """Return each baseline's entry for result.json, with its mean and interval on `seeds`.

        `existing` may appear before the others, which appear together and in their fixed order.
        """
        protocol, objective = self.protocol, self.protocol.objective
        searched = self.episodes_by_name(protocol.search_seeds)
        shown, baselines = self.episodes_by_name(seeds), {}
        all_scored = len(searched) == len(protocol.baselines)
        for spec in self.specs:
            if (name := spec.name) in searched and (all_scored or name == EXISTING):
                estimate = t_interval([episode[objective.metric] for episode in shown[name]])
                search_measures = mean_of(searched[name])
                baselines[name] = Baseline(
                    *estimate.at_least(objective.floor),
                    seeds=tuple(seeds),
                    measures=mean_of(shown[name]),
                    search_mean=search_measures[objective.metric],
                    search_measures=search_measures,
                    rules={} if name == EXISTING else protocol.searched_rules(self.setting or {}),
                    tuned=spec.controller.tuned,
                    tuning_episodes=self.tunings[name].episodes_used,
                    stopped_gaining=self.tunings[name].has_converged,
                    tuning_curve=self.tunings[name].curve,
                    file=self.files.get(name),
                )
        return baselines
