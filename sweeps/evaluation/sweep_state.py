"""This module derives all of a sweep's conclusions from its trial records and its scores.

It reads no files and runs nothing. The driver builds a new `SweepState` whenever a record or a
score has changed.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sweeps.config.keys import get, role_of
from sweeps.config.schema import INIT_FROM_BASELINE, Role
from sweeps.config.search_space import Params
from sweeps.config.sweep_config import setting_of
from sweeps.evaluation import verdict_text
from sweeps.evaluation.baselines import Baselines
from sweeps.evaluation.choice import ControllerChoice
from sweeps.evaluation.controllers import SCALE, ControllerSpec, EvaluationProtocol
from sweeps.evaluation.finals import NO_CUTS, DeadlineCuts, FinalistProgress, Finals
from sweeps.evaluation.finetuning import Finetuning, by_best_weights
from sweeps.evaluation.verdict import ScoreTable, compare_controllers, detect_lockups, make_verdict
from sweeps.evaluation.verdict_text import BEFORE_FINE_TUNING, FINE_TUNED
from sweeps.problems import Objective, Scores, are_all_equal, mean_of
from sweeps.search.memo import Memo
from sweeps.search.ranking import can_win, rank_settings, rank_trials
from sweeps.search.statistics import share_of_alpha, t_interval
from sweeps.storage import old_formats
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import COMPLETE, FAILED, SEARCH, TrialRecord
from sweeps.storage.result import (
    FINETUNING,
    Baseline,
    BestSetting,
    Lockup,
    PolicyResult,
    Setting,
    TrafficCondition,
    Verdict,
)
from sweeps.storage.scores import ScoreKey

WINNER = "winner"
"""The name of the winning finalist in a comparison at one demand level."""
_HARM_THRESHOLD = 0.05
"""Ending worse than the initial policy by less than this fraction may be noise."""


@dataclass(frozen=True)
class SweepState:
    """A SweepState is a read-only view of a sweep at one moment.

    It gives the ranking, the state of the finals, the baselines' results, the verdict, and the
    episodes that must be scored next.
    """

    protocol: EvaluationProtocol
    trials: Sequence[TrialRecord]
    """The records of the search."""
    records: Sequence[TrialRecord]
    """The records of the finals, including those of settings that have ceased to be finalists."""
    scores: Mapping[ScoreKey, Scores]
    cuts: DeadlineCuts = NO_CUTS
    memo: Memo = field(default_factory=Memo, compare=False)
    """What earlier states of the same sweep have computed, and this one need not compute again."""

    @cached_property
    def settings(self) -> list[Setting]:
        """Return the settings of the search, best first."""
        protocol = self.protocol
        return rank_settings(protocol.definition, self.trials, protocol.objective, self.memo)

    @cached_property
    def finals(self) -> Finals:
        """Return the state of the finals."""
        return Finals(self.protocol, self.trials, self.records, self.scores, self.cuts)

    @cached_property
    def finetuning(self) -> Finetuning | None:
        """Return the state of fine-tuning, or None if there is none or it cannot begin yet."""
        if not (self.protocol.definition.finetunes and self.finals.search_is_over):
            return None
        trials = by_best_weights(self.trials, self.protocol.objective)
        if not trials or self.awaits_rescoring or self.search_objective.needs_existing:
            return None
        return Finetuning(self.protocol, trials[0], self.scores, self.cuts.finetuning)

    @property
    def winner(self) -> FinalistProgress | None:
        """Return the winner of the finals, or None if there is none so far.

        The winner is known before the verdict, which also needs the baselines' scores under the
        winner's rules.
        """
        return self._last_stage.winner

    @cached_property
    def search_objective(self) -> Objective:
        """Return the objective by which the search's trials are judged, with its limits resolved.

        A limit that refers to the baseline `existing` takes that baseline's mean on the search's
        traffic seeds as its bound.
        """
        return self.protocol.objective_on(self.scores, self.protocol.search_seeds)

    @cached_property
    def seed_matters(self) -> bool:
        """Return whether the traffic differs from seed to seed, as far as is known."""
        protocol = self.protocol
        baseline = protocol.baseline(protocol.baselines[0], {})
        seeds = protocol.search_seeds + protocol.finals_seeds
        keys = (protocol.key(baseline, seed) for seed in seeds)
        # The dry run tests a user's environment. For SUMO, equal trip measures show it.
        simulated = [e for key in keys if "never_let_in" in (e := self.scores.get(key, {}))]
        return not (protocol.ignores_seed or are_all_equal(simulated))

    @cached_property
    def compared_baselines(self) -> Baselines:
        """Return the baselines, under the rules of the setting that they are compared with.

        If the sweep searches over rules, these are the winner's rules. Until there is a winner,
        untuned baselines follow the rules of the leading setting. Tuning costs too much to repeat
        for each new leader, so it waits until the leader cannot change.
        """
        protocol, setting = self.protocol, self._leader.params if self._leader else None
        if not self._rules_are_searched:
            setting = {}
        elif self.finetuning:
            setting = setting_of(self.finetuning.record.params)
        elif self.winner:
            setting = self.winner.finalist.params
        elif protocol.tuning_episodes and protocol.baseline_spaces and not self._is_decided:
            setting = None
        return self._baselines("compared", setting)

    @cached_property
    def expert(self) -> ControllerSpec | None:
        """Return the best baseline, which `model.init=rival` imitates by behaviour cloning.

        The result is None until all baselines have been scored on the search's seeds.
        """
        objective, candidates = self.protocol.objective, self._expert_candidates
        rows = candidates.episodes_by_name(self.protocol.search_seeds)
        if len(rows) < len(self.protocol.baselines):
            return None
        means = {name: mean_of(row)[objective.metric] for name, row in rows.items()}
        return min(candidates.specs, key=lambda spec: objective.loss(means[spec.name]))

    @cached_property
    def verdict(self) -> Verdict | None:
        """Return the verdict, or None until there is a winner and all baselines are scored."""
        protocol, seeds = self.protocol, self.protocol.finals_seeds
        baselines = self.compared_baselines.episodes_by_name(seeds)
        if self.winner is None or len(baselines) < len(protocol.baselines):
            return None
        earlier = {}
        if self.finetuning and self.winner.finalist.name == FINE_TUNED:
            if not (row := protocol.episodes(self.scores, self.finetuning.start, seeds)):
                return None
            earlier = {BEFORE_FINE_TUNING: row}
        return make_verdict(
            self._last_stage.qualified,
            baselines,
            seeds,
            protocol.objective,
            protocol.unlike_existing(self.winner.finalist.params),
            self._interim_seeds,
            protocol.definition.config.finals.margin,
            self._effort(),
            self.seed_matters,
            earlier,
        )

    @cached_property
    def delivered(self) -> ControllerSpec | None:
        """Return the controller whose weights belong in `policy/`, once there is a verdict."""
        if self.verdict and self.finetuning and self.finetuning.delivered:
            return self.finetuning.delivered.spec
        candidates = self.policy_candidates() if self.verdict else []
        return self.protocol.best_of(candidates[0]) if candidates else None

    @cached_property
    def policy(self) -> PolicyResult | None:
        """Return the score of the weights in `policy/` on the finals' seeds, once it is known."""
        protocol, seeds = self.protocol, self.protocol.finals_seeds
        if not (self.delivered and (row := protocol.episodes(self.scores, self.delivered, seeds))):
            return None
        values = [episode[protocol.objective.metric] for episode in row]
        mean, ci95 = t_interval(values).at_least(protocol.objective.floor)
        by_seed = dict(zip(seeds, values, strict=True))
        return PolicyResult(mean, ci95 if self.seed_matters else None, by_seed)

    @cached_property
    def choice(self) -> ControllerChoice | None:
        """Return the choice between the baselines and the policy, once there is a verdict."""
        if not (self.verdict and self.winner and self.winner.table):
            return None
        protocol, seeds = self.protocol, self.protocol.finals_seeds
        rows = self.compared_baselines.episodes_by_name(seeds)
        tables: dict[str, ScoreTable] = {name: [row] for name, row in rows.items()}
        delivered = self.delivered and protocol.episodes(self.scores, self.delivered, seeds)
        tables[POLICY] = [delivered] if delivered else self.winner.table
        return ControllerChoice.after(
            self.verdict, tables, protocol.definition, protocol.objective, self.seed_matters
        )

    @cached_property
    def conditions(self) -> tuple[TrafficCondition, ...]:
        """Return a comparison of the winner and the baselines at each fully scored demand level."""
        protocol, objective = self.protocol, self.protocol.objective
        conditions = []
        for values, specs in self._specs_by_condition():
            rows = {
                name: [protocol.episodes(self.scores, e, protocol.finals_seeds) or [] for e in each]
                for name, each in specs.items()
            }
            if all(row for table in rows.values() for row in table):
                share = share_of_alpha(len(rows[WINNER]), self._interim_seeds)
                alpha_divisor = len(self._last_stage.qualified) / share
                conditions.append(
                    compare_controllers(values, rows, objective, alpha_divisor, self.seed_matters)
                )
        return tuple(conditions)

    @cached_property
    def best(self) -> BestSetting | None:
        """Return the verdict's winner, or else what leads on the search's seeds, or else None."""
        if self.verdict and self.winner and self.winner.table:
            first = self.verdict.settings[0]
            measures = mean_of([episode for row in self.winner.table for episode in row])
            return BestSetting(first.trial, first.params, first.mean, first.ci95, measures)
        if self.finetuning:
            record, delivered = self.finetuning.record, self.finetuning.delivered
            params = setting_of(record.params)
            caveats = self._caveats(params)
            return delivered and BestSetting(
                record.number, params, delivered.objective, None, {}, caveats
            )
        if (leader := self._leader) is None or leader.mean is None:
            return None
        caveats = self._caveats(leader.params)
        return BestSetting(leader.best_trial, leader.params, leader.mean, caveats=caveats)

    @cached_property
    def baselines(self) -> dict[str, Baseline]:
        """Return the result of each baseline that has been scored under the rules of `best`.

        The results are on the finals' seeds if there is a verdict, and otherwise on the search's.
        """
        seeds = self.protocol.finals_seeds if self.verdict else self.protocol.search_seeds
        results = self.compared_baselines.results(seeds)
        if self.seed_matters:
            return results
        return {name: dataclasses.replace(each, ci95=None) for name, each in results.items()}

    @property
    def warnings(self) -> Iterator[str]:
        """Yield warnings about the result, such as why a finalist is left out of the verdict."""
        if not (self.seed_matters or self.protocol.ignores_seed):  # Else the dry run has warned.
            yield self.protocol.ignored_seed_warning
        yield from self.compared_baselines.warnings
        yield from self.finetuning.warnings() if self.finetuning else self._harm_warnings()
        for leader in rank_trials(self.trials, self.protocol.objective)[:1]:
            yield from verdict_text.health_warnings(leader, self.protocol.definition).values()
        if old_formats.has_pruned_replicates(self.protocol.definition, self.trials):
            yield (
                "This sweep was begun by an earlier release, which pruned single replicates. Their "
                "settings rank last, whatever their mean. For a fair ranking, run the sweep again "
                "under another name."
            )
        for progress in self.finals.progresses:
            name = progress.finalist.name
            failed = [record for record in progress.trainings if record.state == FAILED]
            if failed and all(record.machine_fault for record in failed):
                yield (
                    f"A training run of {name} hung or kept losing its machine in the finals, so "
                    "the verdict leaves that setting out. The same command tries it again."
                )
            elif failed:
                yield (
                    f"A training run of {name} failed in the finals, so that setting is left out. "
                    "See sweep.log for its error."
                )
            elif progress.violation:
                yield (
                    f"In the finals {name} had {progress.violation}, and so cannot win. If you can "
                    "accept that, loosen scenario.limits."
                )

    def unscored(self) -> dict[ScoreKey, ControllerSpec]:
        """Return the episodes that must be scored next, each with the controller to run."""
        protocol = self.protocol
        rules_are_final = bool(self.winner or self.finetuning) or not self._rules_are_searched
        needed = list(self.compared_baselines.needed_episodes(rules_are_final))
        if INIT_FROM_BASELINE in protocol.definition.inits:
            needed += self._expert_candidates.needed_episodes(rules_are_final=False)
        needed += self._last_stage.episodes()
        for _, specs in self._specs_by_condition():
            all_specs = (spec for each in specs.values() for spec in each)
            needed += [(spec, seed) for spec in all_specs for seed in protocol.finals_seeds]
        keyed = ((protocol.key(spec, seed), spec) for spec, seed in needed)
        return {key: spec for key, spec in keyed if key not in self.scores}

    def episodes_to_come(self) -> int:
        """Estimate how many episodes remain to be scored, apart from those of unfinished runs."""
        definition = self.protocol.definition
        finals, baselines = definition.config.finals, len(self.protocol.baselines)
        tunings = self.compared_baselines.tunings.values()
        is_in_finals = self.finetuning and self.finetuning.evolution.is_over
        if definition.finetunes and not is_in_finals:
            done = self.finetuning.evolution.episodes_done if self.finetuning else 0
            episodes = 0 if self.cuts.finetuning else definition.config.finetune.episodes - done
            episodes += 2 * (finals.episodes + len(self.protocol.search_seeds))
        else:
            episodes = len(self.unscored())
        episodes += sum(each.episodes_left + finals.episodes for each in tunings if not each.chosen)
        if not self.verdict:
            num_scales = len(finals.scales or ())
            episodes += num_scales * finals.episodes * (baselines + self._interim_seeds[0])
        return episodes

    def newly_disqualified(self) -> list[TrialRecord]:
        """Return updated records for the runs of each finalist that has broken a limit.

        They cover the search and the finals, and are marked as disqualified. The caller stores them
        in the ledger.
        """
        return [
            dataclasses.replace(record, disqualified=violation, disqualified_in_finals=True)
            for progress in self.finals.progresses
            if (violation := progress.violation)
            for record in (*self.trials, *self.records)
            if setting_of(record.params) == progress.finalist.params and not record.disqualified
        ]

    def policy_candidates(self) -> list[TrialRecord]:
        """Return the best setting's training runs, from whose weights `policy/` is chosen.

        The run whose weights did best on the search's seeds is first. The list is empty if no
        setting can win. A sweep that fine-tunes chooses among the trials of all settings.
        """
        if self.protocol.definition.finetunes:
            trials = by_best_weights(self.trials, self.protocol.objective)
            return [trial for trial in trials if trial.best and not trial.best.disqualified]
        setting, trainings = self._leader, []
        if self.verdict and self.winner:
            trial, trainings = self.winner.finalist.trial, self.winner.trainings
            setting = next((s for s in self.settings if s.best_trial == trial and can_win(s)), None)
        searched = [trial for trial in self.trials if setting and trial.number in setting.trials]
        objective = self.protocol.objective
        records = [*trainings, *(rank_trials(searched, objective) if trainings else searched)]
        return by_best_weights(records, objective)

    def is_ruled_out(self, label: str) -> bool:
        """Return whether a training run or its setting failed, broke a limit or was dropped.

        `label` names the run, as in "trial 3" or "final 0". Fine-tuned weights count as ruled out
        once the trial that they began with has been dropped.
        """
        if label.startswith(FINETUNING):
            return any(t.state == FAILED and f" {t.label} " in label for t in self.trials)
        if any(record.label == label for record in self.policy_candidates()):
            return False
        record = next((r for r in (*self.trials, *self.records) if r.label == label), None)
        if record is None or record.state == FAILED:
            return True
        if record.stage == SEARCH:
            settings = [setting for setting in self.settings if record.number in setting.trials]
            return any(setting.state == FAILED or setting.disqualified for setting in settings)
        is_dropped = any(t.dropped and t.number == record.of_trial for t in self.trials)
        return is_dropped or record.disqualified_in_finals

    @property
    def awaits_rescoring(self) -> bool:
        """Return whether any training run has an outdated score, and must be scored again."""
        return any(record.needs_rescoring for record in (*self.trials, *self.records))

    @cached_property
    def _expert_candidates(self) -> Baselines:
        """Return the baselines from which `model.init=rival` picks the one to imitate.

        They run under the configured rules, such as the yellow time, even if the sweep searches
        those.
        """
        if self._rules_are_searched:
            return self._baselines("expert", {})
        return self.compared_baselines

    def _baselines(self, use: str, setting: Params | None) -> Baselines:
        """Return the baselines under the rules of `setting`. They last until a score is added."""
        is_cut = self.cuts.finetuning
        return self.memo.call(use, Baselines, self.protocol, self.scores, setting, is_cut)

    @property
    def _last_stage(self) -> Finetuning | Finals:
        """Return the stage that follows the search and decides the winner."""
        return self.finetuning or self.finals

    @property
    def _interim_seeds(self) -> list[int]:
        """Return the numbers of trained policies for a finalist at which the finals may end."""
        definition = self.protocol.definition
        return [1] if definition.finetunes else definition.interim_seeds

    @cached_property
    def _leader(self) -> Setting | None:
        return next(filter(can_win, self.settings), None)

    @property
    def _rules_are_searched(self) -> bool:
        definition = self.protocol.definition
        return Role.RULES in map(role_of, (*definition.searched, *definition.dependent_keys))

    @property
    def _is_decided(self) -> bool:
        """Return whether no further training or episode can change which setting leads."""
        if not self.finals.search_is_over:
            return False
        if self.finals.run_off and self.finals.run_off.finalists() is None:
            return False
        return all(progress.is_decided for progress in self.finals.progresses)

    def _specs_by_condition(self) -> Iterator[tuple[Params, dict[str, list[ControllerSpec]]]]:
        """Yield each demand level's config values, with the controllers to score there by name.

        The controllers are the winner's policies and the baselines. The sweep's own demand
        comes first, and then each of `finals.scales`. Nothing is yielded before there is a verdict.
        """
        if not (self.verdict and self.winner):
            return
        protocol, config = self.protocol, self.protocol.definition.config
        specs = {WINNER: [protocol.trained(record) for record in self.winner.trainings]}
        if self.finetuning and self.delivered:
            specs = {WINNER: [self.delivered]}
        specs |= {spec.name: [spec] for spec in self.compared_baselines.specs}
        base = {SCALE: get(config, SCALE)} if config.finals.scales else {}
        yield base, specs
        for scale in dict.fromkeys(s for s in config.finals.scales or () if s != base[SCALE]):
            scaled = {n: [protocol.at_scale(e, scale) for e in each] for n, each in specs.items()}
            yield {SCALE: scale}, scaled

    def _harm_warnings(self) -> Iterator[str]:
        """Yield a warning if the best setting's runs ended worse than their initial policy.

        The scores are on the search's seeds. Only runs with `model.init` have an initial score.
        """
        objective = self.protocol.objective
        pairs = [
            (record.start, record.objective)
            for record in self.policy_candidates()
            if record.state == COMPLETE and None not in (record.start, record.objective)
        ]
        if not pairs:
            return
        start, end = np.mean(np.array(pairs, float), axis=0)
        if objective.loss(end) - objective.loss(start) > _HARM_THRESHOLD * abs(start):
            yield (
                "Training did harm on the search's seeds: the best setting began with a mean "
                f"{objective.noun} of {objective.text(start)} and ended at {objective.text(end)}. "
                "policy/ holds the best weights seen in training, which may be the initial ones. "
                "A lower learning rate would change the initial policy less."
            )

    def _effort(self) -> verdict_text.Effort:
        """Return how much training the search did, and how much tuning each baseline had."""
        steps, baselines = self.protocol.episode_steps, self.compared_baselines
        trained = round(sum(trial.steps for trial in self.trials) / steps) if steps else None
        tunings = {name: baselines.tunings[name] for name in baselines.files}
        return verdict_text.Effort(
            len(self.trials),
            trained,
            {name: tuning.episodes_used for name, tuning in tunings.items()},
            self.finetuning.evolution.episodes_done if self.finetuning else 0,
            [name for name, tuning in tunings.items() if tuning.has_converged],
        )

    def _caveats(self, setting: Params) -> tuple[str, ...]:
        """Return sentences that qualify the comparison of `setting` with the baselines.

        They name the rules that the baseline `existing` does not follow, and the baselines that
        gridlocked on the search's seeds. They serve a sweep that has no verdict to say this.
        """
        protocol, objective = self.protocol, self.protocol.objective
        seeds = protocol.search_seeds
        lockups = [
            Lockup(name, seed, episode[objective.metric])
            for name, row in self.compared_baselines.episodes_by_name(seeds).items()
            for seed, episode, is_locked in zip(seeds, row, detect_lockups(row), strict=True)
            if is_locked
        ]
        unlike, has_others = protocol.unlike_existing(setting), len(protocol.baselines) > 1
        return (
            *verdict_text.rule_sentences(unlike, has_others, objective),
            *verdict_text.lockup_sentences(lockups, objective),
        )
