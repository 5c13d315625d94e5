"""Who goes into the finals. Trials that are too close to call first get further episodes."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sweeps.evaluation.controllers import Contest, Entrant
from sweeps.problems import Scores
from sweeps.search.next_trials import THE_DEFAULTS, Finalist, name_of
from sweeps.search.noise import as_losses, as_table, is_relative, standard_at
from sweeps.search.ranking import can_win, fingerprint, rank_settings
from sweeps.storage.records import COMPLETE, TrialRecord
from sweeps.storage.scores import ScoreKey
from sweeps.store.conclusions import Setting

_NOISES_BEHIND = 2.0
_MOST_BEYOND_THE_PLACES = 3
_RESERVES = 2


def as_finalist(setting: Setting) -> Finalist:
    return Finalist(name_of(setting), setting.params, setting.best_trial)


@dataclass(frozen=True)
class RunOff:
    contest: Contest
    trials: Sequence[TrialRecord]
    scores: Mapping[ScoreKey, Scores]

    def episodes(self) -> list[tuple[Entrant, int]]:
        entrants = (self.contest.trained(trial) for trial in self._close)
        return [(entrant, seed) for entrant in entrants for seed in self.contest.run_off_seeds]

    def finalists(self) -> list[Finalist] | None:
        """The top settings other than the defaults, and then the defaults. None until known."""
        if self._in_line is None:
            return None
        defaults = self.contest.definition.defaults
        tried = [setting for setting in self._settings if setting.params == defaults]
        first = min(tried, key=lambda setting: setting.trials[0]).best_trial if tried else None
        top = map(as_finalist, self._in_line[: self._places])
        return [*top, Finalist(THE_DEFAULTS, defaults, first)]

    def means(self) -> dict[int, float]:
        """By trial, best first, once all are known."""
        close = [setting.best_trial for setting in self._in_line or ()][: len(self._close)]
        return {n: self.contest.objective.loss(self._losses[n] or 0.0) for n in close}

    def reserves(self) -> list[Setting]:
        """The next in line, unless the user has fixed the number of finalists."""
        finals = self.contest.definition.config.finals
        if finals.top or finals.margin is None:
            return []
        later = (self._in_line or [])[self._places :]
        return [setting for setting in later if setting.state == COMPLETE][:_RESERVES]

    @property
    def _places(self) -> int:
        return self.contest.definition.config.finals.top or 1

    @cached_property
    def _losses(self) -> dict[int, float | None]:
        return {trial.number: self._loss(trial) for trial in self._close}

    @cached_property
    def _in_line(self) -> list[Setting] | None:
        losses = self._losses
        if None in losses.values():
            return None
        close = [setting for setting in self._tuned if setting.best_trial in losses]
        close.sort(key=lambda setting: losses[setting.best_trial] or 0.0)
        return close + [setting for setting in self._tuned if setting.best_trial not in losses]

    @cached_property
    def _settings(self) -> list[Setting]:
        # What the finals find must not change who is in them, or each invocation would hold new
        # ones.
        as_searched = [
            dataclasses.replace(trial, disqualified=None) if trial.disqualified_in_finals else trial
            for trial in self.trials
        ]
        return rank_settings(self.contest.definition, as_searched, self.contest.objective)

    @cached_property
    def _tuned(self) -> list[Setting]:
        """Those that may enter, best first, and each only once."""
        distinct: dict[str, Setting] = {}
        for setting in filter(can_win, self._settings):
            if setting.params != self.contest.definition.defaults:
                distinct.setdefault(fingerprint(setting.params), setting)
        return list(distinct.values())

    @cached_property
    def _close(self) -> list[TrialRecord]:
        """Those within the noise of the last place, if they are more than the places."""
        definition, objective = self.contest.definition, self.contest.objective
        finals, by_number = definition.config.finals, {t.number: t for t in self.trials}
        if finals.margin is None or definition.is_replicated:
            return []
        complete = [by_number[s.best_trial] for s in self._tuned if s.state == COMPLETE]
        leading = complete[: self._places + _MOST_BEYOND_THE_PLACES]
        if len(leading) <= self._places or not all(trial.last and trial.curve for trial in leading):
            return []
        table = as_table([trial.curve for trial in complete if trial.curve])
        losses, last = as_losses(table, objective), table.shape[1] - 1
        if standard := standard_at(losses, max(0, last - 1), is_relative(table)):
            reach = losses[self._places - 1, last] + _NOISES_BEHIND * standard.noise
            leading = leading[: int((losses[:, last] <= reach).sum())]
        return leading if len(leading) > self._places else []

    def _loss(self, trial: TrialRecord) -> float | None:
        """Over the search's episodes and the further ones."""
        contest, objective = self.contest, self.contest.objective
        further = contest.episodes(self.scores, contest.trained(trial), contest.run_off_seeds)
        if further is None:
            return None
        values = [trial.objective or 0.0] * len(contest.search_seeds)
        values += [episode[objective.metric] for episode in further]
        return objective.loss(sum(values) / len(values))
