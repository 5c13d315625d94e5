"""The account of a sweep at one moment: all that follows from its records and its scores.

It reads and runs nothing. The driver makes a new one whenever either has changed.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sweeps.config.keys import get, role_of
from sweeps.config.schema import INIT_FROM_BASELINE, Role
from sweeps.config.search_space import Params
from sweeps.config.sweep_config import setting_of
from sweeps.evaluation import verdict_text
from sweeps.evaluation.baselines import Baselines
from sweeps.evaluation.controllers import SCALE, ControllerSpec, EvaluationProtocol
from sweeps.evaluation.finals import NO_CUTS, DeadlineCuts, FinalistProgress, Finals
from sweeps.evaluation.verdict import compare_controllers, locked, make_verdict
from sweeps.problems import Objective, Scores, are_all_equal, mean_of
from sweeps.search.next_trials import pending_search_settings
from sweeps.search.ranking import can_win, rank_settings, rank_trials
from sweeps.search.statistics import share_of_alpha
from sweeps.storage import old_formats
from sweeps.storage.records import COMPLETE, FAILED, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Baseline, Best, Lockup, Setting, TrafficCondition, Verdict
from sweeps.storage.scores import ScoreKey

WINNER = "winner"
_HARM = 0.05
"""A loss against the start of less than this share may well be noise."""


@dataclass(frozen=True)
class SweepState:
    protocol: EvaluationProtocol
    trials: Sequence[TrialRecord]
    records: Sequence[TrialRecord]
    """All of the finals, also those of settings that are no longer finalists."""
    scores: Mapping[ScoreKey, Scores]
    cuts: DeadlineCuts = NO_CUTS

    @cached_property
    def settings(self) -> list[Setting]:
        return rank_settings(self.protocol.definition, self.trials, self.protocol.objective)

    @cached_property
    def finals(self) -> Finals:
        return Finals(self.protocol, self.trials, self.records, self.scores, self.cuts)

    @property
    def winner(self) -> FinalistProgress | None:
        """Known before the verdict, which also needs the baselines under its rules."""
        return self.finals.winner

    @cached_property
    def search_objective(self) -> Objective:
        return self.protocol.objective_on(self.scores, self.protocol.search_seeds)

    @cached_property
    def seed_matters(self) -> bool:
        """Return whether traffic differs from seed to seed, as far as is known."""
        protocol = self.protocol
        today = protocol.baseline(protocol.baselines[0], {})
        keys = (protocol.key(today, seed) for seed in protocol.search_seeds + protocol.finals_seeds)
        # The first check tries the user's environment. In SUMO, the trips' measures tell.
        simulated = [e for key in keys if "never_let_in" in (e := self.scores.get(key, {}))]
        return not (protocol.ignores_seed or are_all_equal(simulated))

    @cached_property
    def compared_baselines(self) -> Baselines:
        """Untuned ones follow whoever leads. Tuning costs too much for that, and waits."""
        protocol, setting = self.protocol, self._leader.params if self._leader else None
        if not self._rules_are_searched:
            setting = {}
        elif self.winner:
            setting = self.winner.finalist.params
        elif protocol.tuning_episodes and protocol.baseline_spaces and not self._is_decided:
            setting = None
        return Baselines(protocol, self.scores, setting)

    @cached_property
    def expert(self) -> ControllerSpec | None:
        """The baseline that `model.init=rival` imitates. None until all have been scored."""
        objective, rivals = self.protocol.objective, self._expert_candidates
        rows = rivals.rows(self.protocol.search_seeds)
        if len(rows) < len(self.protocol.baselines):
            return None
        means = {name: mean_of(row)[objective.metric] for name, row in rows.items()}
        return min(rivals.specs, key=lambda spec: objective.loss(means[spec.name]))

    @cached_property
    def verdict(self) -> Verdict | None:
        protocol = self.protocol
        rivals = self.compared_baselines.rows(protocol.finals_seeds)
        if self.winner is None or len(rivals) < len(protocol.baselines):
            return None
        return make_verdict(
            self.finals.qualified,
            rivals,
            protocol.finals_seeds,
            protocol.objective,
            protocol.unlike_existing(self.winner.finalist.params),
            protocol.definition.interim_seed_counts,
            protocol.definition.config.finals.margin,
            self._effort(),
            self.seed_matters,
        )

    @cached_property
    def conditions(self) -> tuple[TrafficCondition, ...]:
        """As far as they have been scored."""
        protocol, conditions = self.protocol, []
        for values, specs in self._by_condition():
            rows = {
                name: [protocol.episodes(self.scores, e, protocol.finals_seeds) or [] for e in each]
                for name, each in specs.items()
            }
            if all(row for table in rows.values() for row in table):
                share = share_of_alpha(len(rows[WINNER]), protocol.definition.interim_seed_counts)
                choices = len(self.finals.qualified) / share
                conditions.append(
                    compare_controllers(
                        values, rows, protocol.objective, choices, self.seed_matters
                    )
                )
        return tuple(conditions)

    @cached_property
    def best(self) -> Best | None:
        if self.verdict and self.winner and self.winner.table:
            first = self.verdict.settings[0]
            measures = mean_of([episode for row in self.winner.table for episode in row])
            return Best(first.trial, first.params, first.mean, first.ci95, measures)
        if self._leader is None or self._leader.mean is None:
            return None
        params = self._leader.params
        return Best(
            self._leader.best_trial, params, self._leader.mean, caveats=self._caveats(params)
        )

    @cached_property
    def baselines(self) -> dict[str, Baseline]:
        """Those that have been scored under the rules of `best`."""
        protocol = self.protocol
        figures = self.compared_baselines.figures(
            protocol.finals_seeds if self.verdict else protocol.search_seeds
        )
        if self.seed_matters:
            return figures
        return {name: dataclasses.replace(each, ci95=None) for name, each in figures.items()}

    @property
    def warnings(self) -> Iterator[str]:
        """Why a contender had no fair chance, or is left out of the verdict."""
        if not (self.seed_matters or self.protocol.ignores_seed):  # The first check told of that.
            yield self.protocol.ignored_seed_warning
        yield from self.compared_baselines.warnings
        yield from self._on_harm()
        for leader in rank_trials(self.trials, self.protocol.objective)[:1]:
            yield from verdict_text.health_warnings(leader, self.protocol.definition).values()
        if old_formats.has_pruned_replicates(self.protocol.definition, self.trials):
            yield (
                "The release that began this sweep pruned single replicates, so their settings "
                "rank last, whatever their mean. For a fair ranking, run it under another name."
            )
        for progress in self.finals.progresses:
            name = progress.finalist.name
            failed = [record for record in progress.trainings if record.state == FAILED]
            if failed and all(record.machine_fault for record in failed):
                yield (
                    f"A training of {name} hung or kept losing its machine in the finals, so the "
                    "verdict is without them. The same command tries it again."
                )
            elif failed:
                yield f"A training of {name} failed in the finals, so they are left out."
            elif progress.breach:
                yield f"In the finals {name} had {progress.breach}, and so cannot win."

    def unscored(self) -> dict[ScoreKey, ControllerSpec]:
        """The episodes that the conclusions need next."""
        protocol = self.protocol
        wanted = list(
            self.compared_baselines.wanted(bool(self.winner) or not self._rules_are_searched)
        )
        if INIT_FROM_BASELINE in protocol.definition.inits:
            wanted += self._expert_candidates.wanted(rules_are_final=False)
        wanted += self.finals.episodes()
        for _, specs in self._by_condition():
            everyone = (spec for each in specs.values() for spec in each)
            wanted += [(spec, seed) for spec in everyone for seed in protocol.finals_seeds]
        keyed = ((protocol.key(spec, seed), spec) for spec, seed in wanted)
        return {key: spec for key, spec in keyed if key not in self.scores}

    def episodes_to_come(self) -> int:
        """About, and apart from those of trainings that have not ended."""
        definition = self.protocol.definition
        finals, baselines = definition.config.finals, len(self.protocol.baselines)
        episodes = len(self.unscored())
        tunings = self.compared_baselines.tunings.values()
        episodes += sum(each.left + finals.episodes for each in tunings if not each.chosen)
        if not self.verdict:
            further = len(finals.scales or ())
            episodes += further * finals.episodes * (baselines + definition.interim_seed_counts[0])
        return episodes

    def newly_disqualified(self) -> list[TrialRecord]:
        """The trials and finals of each finalist with a breach, as the ledger should have them."""
        return [
            dataclasses.replace(record, disqualified=progress.breach, disqualified_in_finals=True)
            for progress in self.finals.progresses
            if progress.breach
            for record in (*self.trials, *self.records)
            if setting_of(record.params) == progress.finalist.params and not record.disqualified
        ]

    def policy_candidates(self) -> list[TrialRecord]:
        """Return the best setting's trainings, with the best weights on the search's seeds first.

        There are none if no setting can win.
        """
        setting, trainings = self._leader, []
        if self.verdict and self.winner:
            trial, trainings = self.winner.finalist.trial, self.winner.trainings
            setting = next((s for s in self.settings if s.best_trial == trial and can_win(s)), None)
        searched = [trial for trial in self.trials if setting and trial.number in setting.trials]
        objective = self.protocol.objective
        records = [*trainings, *(rank_trials(searched, objective) if trainings else searched)]
        standings = [(record.best.standing(objective), record) for record in records if record.best]
        return [record for _, record in sorted(standings, key=lambda entry: entry[0])]

    def is_ruled_out(self, label: str) -> bool:
        """Return whether this training or its setting failed, broke a limit or was dropped."""
        if any(record.label == label for record in self.policy_candidates()):
            return False
        record = next((r for r in (*self.trials, *self.records) if r.label == label), None)
        if record is None or record.state == FAILED:
            return True
        if record.stage == SEARCH:
            own = [setting for setting in self.settings if record.number in setting.trials]
            return any(setting.state == FAILED or setting.disqualified for setting in own)
        is_dropped = any(t.dropped and t.number == record.of_trial for t in self.trials)
        return is_dropped or record.disqualified_in_finals

    @property
    def awaits_rescoring(self) -> bool:
        return any(record.needs_rescoring for record in (*self.trials, *self.records))

    @cached_property
    def _expert_candidates(self) -> Baselines:
        """Under the rules that the sweep has where it searches none."""
        return (
            Baselines(self.protocol, self.scores, {})
            if self._rules_are_searched
            else self.compared_baselines
        )

    @cached_property
    def _leader(self) -> Setting | None:
        return next(filter(can_win, self.settings), None)

    @property
    def _rules_are_searched(self) -> bool:
        definition = self.protocol.definition
        return Role.RULES in map(role_of, (*definition.searched, *definition.dependent_keys))

    @property
    def _is_decided(self) -> bool:
        """No further training or episode can change who leads."""
        if any(trial.state == UNFINISHED for trial in self.trials):
            return False
        if not self.cuts.search and pending_search_settings(self.protocol.definition, self.trials):
            return False
        if self.finals.run_off and self.finals.run_off.finalists() is None:
            return False
        return all(progress.is_decided for progress in self.finals.progresses)

    def _by_condition(self) -> Iterator[tuple[Params, dict[str, list[ControllerSpec]]]]:
        """The winner's trainings and the baselines, at the sweep's own demand and at the others."""
        if not (self.verdict and self.winner):
            return
        protocol, config = self.protocol, self.protocol.definition.config
        specs = {WINNER: [protocol.trained(record) for record in self.winner.trainings]}
        specs |= {rival.name: [rival] for rival in self.compared_baselines.specs}
        own = {SCALE: get(config, SCALE)} if config.finals.scales else {}
        yield own, specs
        for scale in dict.fromkeys(s for s in config.finals.scales or () if s != own[SCALE]):
            scaled = {n: [protocol.at_scale(e, scale) for e in each] for n, each in specs.items()}
            yield {SCALE: scale}, scaled

    def _on_harm(self) -> Iterator[str]:
        """By the best setting's trainings that have a start, on the search's seeds."""
        objective = self.protocol.objective
        pairs = [
            (record.start, record.objective)
            for record in self.policy_candidates()
            if record.state == COMPLETE and None not in (record.start, record.objective)
        ]
        if not pairs:
            return
        start, end = np.mean(np.array(pairs, float), axis=0)
        if objective.loss(end) - objective.loss(start) > _HARM * abs(start):
            yield (
                "Training did harm on the search's seeds: the best settings began at a "
                f"{objective.noun} of {objective.text(start)} and ended at {objective.text(end)}. "
                "policy/ holds the best weights on the way, which may be the start's. A lower "
                "ppo.lr changes less."
            )

    def _effort(self) -> verdict_text.Effort:
        steps = self.protocol.episode_steps
        return verdict_text.Effort(
            len(self.trials),
            round(sum(trial.steps for trial in self.trials) / steps) if steps else None,
            {
                name: self.compared_baselines.tunings[name].budget
                for name in self.compared_baselines.files
            },
            self.compared_baselines.files,
        )

    def _caveats(self, setting: Params) -> tuple[str, ...]:
        """What the verdict's sentence would say, for a sweep that has none."""
        protocol, objective = self.protocol, self.protocol.objective
        lockups = [
            Lockup(name, seed, episode[objective.metric])
            for name, row in self.compared_baselines.rows(protocol.search_seeds).items()
            for seed, episode, is_locked in zip(
                protocol.search_seeds, row, locked(row), strict=True
            )
            if is_locked
        ]
        unlike, has_others = protocol.unlike_existing(setting), len(protocol.baselines) > 1
        return (
            *verdict_text.rule_sentences(unlike, has_others, objective),
            *verdict_text.lockup_sentences(lockups, objective),
        )
