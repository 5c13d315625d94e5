"""The baselines as they meet the best setting: their rules, their tuning and their figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from sweeps.config.search_space import Params
from sweeps.evaluation.baselines import RivalTuning
from sweeps.evaluation.controllers import Contest, Entrant
from sweeps.problems import EXISTING, Scores, mean_of
from sweeps.search.statistics import over_seeds
from sweeps.storage.run_folder import rival_file
from sweeps.storage.scores import ScoreKey
from sweeps.store.conclusions import Baseline


@dataclass(frozen=True)
class Rivals:
    contest: Contest
    scores: Mapping[ScoreKey, Scores]
    setting: Params | None
    """The one under whose rules they run. None while it is too early to tell."""

    @cached_property
    def tunings(self) -> dict[str, RivalTuning]:
        contest, setting = self.contest, self.setting or {}
        return {
            name: RivalTuning(contest, name, setting, self.scores) for name in contest.baselines
        }

    @cached_property
    def entrants(self) -> list[Entrant]:
        """Until all are tuned, at most `existing`."""
        chosen = [tuning.chosen for tuning in self.tunings.values()]
        are_ready = all(chosen) and self.setting is not None
        return [each for each in chosen if each and (are_ready or each.name == EXISTING)]

    @property
    def files(self) -> dict[str, str]:
        knobs = {name: k for name, k in self.contest.knobs.items() if name in self.tunings}
        return {name: each.programs_file or rival_file(name) for name, each in knobs.items()}

    @property
    def warnings(self) -> Iterator[str]:
        for entrant in self.entrants:
            knobs = self.contest.knobs.get(entrant.name)
            if knobs and entrant.contender.tuned == knobs.as_today:
                yield (
                    f"Tuning found no {entrant.name} control that does better than the network's "
                    "own programs, so that baseline keeps them."
                )

    def wanted(self, rules_are_final: bool) -> Iterator[tuple[Entrant, int]]:
        """The episodes that they need now, scored or not."""
        contest = self.contest
        for name, tuning in self.tunings.items():
            if self.setting is None and name != EXISTING:
                continue
            yield from tuning.episodes()
            seeds = contest.search_seeds
            if contest.definition.has_finals and (rules_are_final or name == EXISTING):
                seeds = seeds + contest.finals_seeds
            yield from ((tuning.chosen, seed) for seed in seeds if tuning.chosen)

    def rows(self, seeds: list[int]) -> dict[str, list[Scores]]:
        """Of those that have been scored on all these seeds."""
        rows = {e.name: self.contest.episodes(self.scores, e, seeds) for e in self.entrants}
        return {name: row for name, row in rows.items() if row}

    def figures(self, seeds: list[int]) -> dict[str, Baseline]:
        """`existing` may appear first. The others appear together, and in order."""
        contest, objective = self.contest, self.contest.objective
        searched, shown, baselines = self.rows(contest.search_seeds), self.rows(seeds), {}
        is_whole = len(searched) == len(contest.baselines)
        for entrant in self.entrants:
            if (name := entrant.name) in searched and (is_whole or name == EXISTING):
                estimate = over_seeds([episode[objective.metric] for episode in shown[name]])
                search_measures = mean_of(searched[name])
                baselines[name] = Baseline(
                    *estimate.at_least(objective.floor),
                    seeds=tuple(seeds),
                    measures=mean_of(shown[name]),
                    search_mean=search_measures[objective.metric],
                    search_measures=search_measures,
                    rules={} if name == EXISTING else contest.searched_rules(self.setting or {}),
                    tuned=entrant.contender.tuned,
                    tuning_episodes=self.tunings[name].budget,
                    file=self.files.get(name),
                )
        return baselines
