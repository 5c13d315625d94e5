"""This module produces a sweep's outputs: `policy/`, the baselines' files and the `Result`."""

import contextlib
import dataclasses
import logging
import shutil
import time
from typing import Any

from sweeps.config.keys import as_flat
from sweeps.config.secrets import without_secrets
from sweeps.driver.run_state import RunState
from sweeps.driver.stop_requests import StopRequests
from sweeps.errors import BadInput
from sweeps.evaluation.finetuning import Finetuning
from sweeps.evaluation.recommendation import recommend
from sweeps.evaluation.sweep_state import SweepState
from sweeps.problems import Problem
from sweeps.problems.base import BaselineArtifacts, HasSignalPrograms
from sweeps.report.stored_result import read_roads
from sweeps.report.timing import Forecast, diagnose
from sweeps.search.pareto import pareto_front
from sweeps.storage.checkpoints import ScoredWeights
from sweeps.storage.files import DamagedFile, write_bytes
from sweeps.storage.policy import SavedPolicy, features_code, policy_of, read_policy, save_policy
from sweeps.storage.records import UNFINISHED, TrialRecord, WeightsEvaluation
from sweeps.storage.result import MlflowIds, PlanSummary, Result, Usage
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import CODE, BaselineFile
from sweeps.training.trainer import Trainer

logger = logging.getLogger(__name__)


class BestPolicyWriter:
    """A BestPolicyWriter keeps the best weights of the best setting in the folder `policy/`."""

    def __init__(self, run_state: RunState, problem: Problem) -> None:
        self._run_state, self._problem = run_state, problem
        self._folder, self._protocol = run_state.folder, run_state.protocol
        self.policy: SavedPolicy | None = None
        """The policy that `policy/` holds, or None if there is none."""
        with contextlib.suppress(BadInput):
            self.policy = read_policy(self._folder.policy)

    def update(self, sweep_state: SweepState, is_last: bool = False) -> None:
        """Write the best weights so far to `policy/`, unless it holds them already.

        A policy that won earlier finals stays there until the next verdict, unless `is_last` says
        that the sweep is ending. If the best weights are lost, the same setting's next best are
        written.
        """
        if sweep_state.awaits_rescoring:
            return
        self.remove_if_ruled_out(sweep_state)
        has_won = self.policy is not None and self.policy.origin.finals
        if has_won and not sweep_state.verdict and not is_last:
            return
        if finetuning := sweep_state.finetuning:
            self._write_finetuned(finetuning, finals=sweep_state.verdict is not None)
            return
        candidates = sweep_state.policy_candidates()
        for record in candidates:
            if best := self._load_best(record):
                self._write(record, best, finals=sweep_state.verdict is not None)
                if record is not candidates[0]:
                    self._warn_of_lost_weights(candidates[0], "the next best of the same settings")
                return
        if candidates:
            self._warn_of_lost_weights(candidates[0], "which does not have the best settings")
        else:
            self._write_unevaluated(sweep_state)

    def remove_if_ruled_out(self, sweep_state: SweepState) -> None:
        """Delete `policy/` if its training or setting failed, broke a limit or was dropped."""
        if self.policy and sweep_state.is_ruled_out(self.policy.origin.run):
            self._remove()

    def _load_best(self, record: TrialRecord) -> ScoredWeights | None:
        """Load a training's best weights, or return None if they are missing or damaged."""
        assert record.best is not None
        if record.state == UNFINISHED:  # After a crash, the file can be newer than the ledger.
            return self._folder.trial(record.stage, record.number).load_best()
        weights = self._run_state.weights(record, record.best)
        return ScoredWeights(weights, record.best) if weights else None

    def _write_finetuned(self, finetuning: Finetuning, finals: bool) -> None:
        """Save the weights that fine-tuning delivers so far, or remove `policy/` if none may be."""
        record, delivered = finetuning.record, finetuning.delivered
        if delivered is None:
            self._remove()
        elif weights := self._run_state.weights_of(delivered.spec):
            steps, label = finetuning.result.steps, finetuning.result.label
            best = ScoredWeights(
                weights, WeightsEvaluation(weights.digest(), steps, delivered.objective)
            )
            # The trial's latest weights may have broken a limit that these keep.
            record = dataclasses.replace(record, disqualified=None)
            self._write(record, best, finals, label if delivered.episodes else None)
        elif self.policy is None or self.policy.origin.run != finetuning.result.label:
            self._warn_of_lost_weights(record, "which are not fine-tuned")

    def _write_unevaluated(self, sweep_state: SweepState) -> None:
        """Save a trial's checkpoint as `policy/`, for a sweep stopped before its first evaluation.

        If no eligible trial has a checkpoint, `policy/` is removed.
        """
        eligible = (each for each in sweep_state.trials if not sweep_state.is_ruled_out(each.label))
        for record in eligible:
            if checkpoint := self._folder.trial(record.stage, record.number).load_checkpoint()[0]:
                evaluated = WeightsEvaluation(checkpoint.weights.digest(), checkpoint.steps, None)
                self._write(record, ScoredWeights(checkpoint.weights, evaluated), finals=False)
                return
        self._remove()

    def _remove(self) -> None:
        """Delete `policy/` and the data from which the report draws that policy's road map.

        The weights stay in their training's folder.
        """
        shutil.rmtree(self._folder.policy, ignore_errors=True)
        self._folder.roads.unlink(missing_ok=True)
        self.policy = None

    def _write(
        self, record: TrialRecord, best: ScoredWeights, finals: bool, run: str | None = None
    ) -> None:
        """Save the weights `best` of a training as `policy/`, unless it holds that policy already.

        `finals` says whether the finals chose these weights, and is stored with the policy. `run`
        names their origin, if that is not the training itself.
        """
        config = self._protocol.definition.trial_config(record.params, record.seed)
        policy = policy_of(
            record,
            best,
            config,
            sweep=self._folder.path.name,
            scenario=self._problem.name,
            network=self._problem.network_digest(),
            code=features_code(config, self._problem.user_files),
            metric=self._protocol.objective.metric,
            finals=finals,
        )
        if run:
            policy = policy._replace(origin=dataclasses.replace(policy.origin, run=run))
        if self.policy is None or not self.policy.is_same_policy(policy):
            save_policy(self._folder.policy, policy)
            self.policy = policy

    def _warn_of_lost_weights(self, record: TrialRecord, substitute: str) -> None:
        """Warn that a training's best weights are lost, and say what `policy/` holds instead.

        `substitute` is a phrase for the warning that describes the weights now in `policy/`.
        """
        path = self._folder.trial(record.stage, record.number).best_path
        held = "there is no policy/"
        if self.policy:
            held = f"policy/ holds those of {self.policy.origin.run}, {substitute}"
        logger.warning(
            f"The best weights, {path}, are missing or damaged, so {held}. Restore that file, "
            "and run the same command."
        )


class ResultBuilder:
    """A ResultBuilder makes the sweep's `Result`, which the callbacks show and save.

    It combines a `SweepState` with what only the running driver knows: the resource plan, the
    cluster's usage, the warnings and the time left. `initial` is the result as the driver starts,
    without trials.
    """

    def __init__(
        self,
        initial: Result,
        mlflow_ids: MlflowIds,
        stop: StopRequests,
        trainer: Trainer,
        folder: RunFolder,
    ) -> None:
        self._folder = folder
        self._initial, self._mlflow_ids, self._stop = initial, mlflow_ids, stop
        self._warnings = dict.fromkeys(initial.warnings)
        self._trainer, self._forecast = trainer, Forecast()
        self._latest: tuple[object, Result] | None = None
        """The last result of the running sweep, after all that it was built from."""
        self.plan: PlanSummary | None = initial.plan
        self.usage: Usage | None = initial.usage
        self.deadline: float | None = None
        """The time of `budget.deadline` as a Unix timestamp, if there is one."""

    def add_warning(self, warning: str) -> None:
        """Add a warning to all later results. A repeated warning appears once."""
        self._warnings[warning] = None

    def running_result(self, sweep_state: SweepState, episode_s: float) -> Result:
        """Return the result of a sweep that is still running, with a forecast of the time left.

        `episode_s` is the time that one episode takes on one CPU.
        """
        sources = sweep_state, tuple(self._warnings), self.plan, self.usage
        if self._latest is None or self._latest[0] != sources:
            self._latest = sources, self._build(sweep_state, {})
        result = self._latest[1]
        left_s = self._forecast.time_left_s(result, time.monotonic())
        if sweep_state.protocol.definition.finetunes and self.plan:
            left_s = 0 if sweep_state.finals.search_is_over else left_s
            episodes_s = sweep_state.episodes_to_come() * episode_s / max(1, self.plan.total.cpus)
            left_s = None if left_s is None else round(left_s + episodes_s)
        if left_s is None:
            return result
        if self.deadline and not sweep_state.cuts.search:  # The deadline will cut the search short.
            left_s = min(left_s, max(0, round(self.deadline - time.time())))
        expected_s = round(self._stop.elapsed_s + left_s) if left_s else 0
        return dataclasses.replace(result, time_left_s=left_s, expected_s=expected_s)

    def final_result(self, sweep_state: SweepState, state: str, error: str | None) -> Result:
        """Return the result of a sweep that has ended in `state`, with no trial running.

        `state` is "finished", "stopped" or "failed". `error` says why the sweep did not finish, and
        is stored with any secrets removed.
        """
        result = self._build(sweep_state, read_roads(self._folder) if state == "finished" else {})
        return dataclasses.replace(
            result,
            state=state,
            error=error and without_secrets(error),
            trials=tuple(dataclasses.replace(r, running=False) for r in result.trials),
            finals=tuple(dataclasses.replace(r, running=False) for r in result.finals),
        )

    def _build(self, sweep_state: SweepState, roads: dict[str, Any]) -> Result:
        """Return a `Result` with the sweep's current trials, baselines, verdict and warnings.

        `roads` holds any recorded episodes, from which the recommendation compares the lights. The
        callers add what differs between a running and an ended sweep, such as the time left.
        """
        protocol = sweep_state.protocol
        definition, budget = protocol.definition, self._initial.budget
        budget = dataclasses.replace(budget, trials=max(budget.trials, len(sweep_state.trials)))
        if sweep_state.cuts.search or sweep_state.finals.run_off or sweep_state.finetuning:
            budget = dataclasses.replace(budget, trials=len(sweep_state.trials))
        if progresses := sweep_state.finals.progresses:
            budget = dataclasses.replace(budget, finals=sum(each.seeds for each in progresses))
        result = dataclasses.replace(
            self._initial,
            budget=budget,
            trials=tuple(sweep_state.trials),
            finals=tuple(sweep_state.finals.trainings),
            limits=sweep_state.search_objective.limits,
            settings=tuple(sweep_state.settings) if definition.is_replicated else (),
            pareto=pareto_front(sweep_state.settings, sweep_state.trials, self._initial.objective),
            run_off=sweep_state.finals.run_off.means() if sweep_state.finals.run_off else {},
            baselines=sweep_state.baselines,
            finetune=sweep_state.finetuning.result if sweep_state.finetuning else None,
            best=sweep_state.best,
            policy=sweep_state.policy,
            verdict=sweep_state.verdict,
            conditions=sweep_state.conditions,
            seed_matters=sweep_state.seed_matters,
            plan=self.plan,
            usage=self.usage,
            warnings=(*self._warnings, *sweep_state.warnings),
        )
        if sweep_state.choice and result.best:
            config, steps = definition.trial_config(result.best.params), protocol.episode_steps
            recommendation = recommend(sweep_state.choice, result, config, roads, steps)
            result = dataclasses.replace(result, recommendation=recommendation)
        diagnosis = diagnose(result, definition.config, self._trainer)
        return dataclasses.replace(result, diagnosis=diagnosis).with_mlflow_ids(self._mlflow_ids)


def write_baseline_files(sweep_state: SweepState, problem: Problem, folder: RunFolder) -> None:
    """Write the files with which a user can run each tunable baseline as the sweep ran it.

    These go into `folder`, and hold its tuned values and rules, and for some baselines the SUMO
    signal programs that the scenario `problem` exports. Files that are up to date are left alone.
    """
    for spec in sweep_state.compared_baselines.specs:
        if (space := sweep_state.protocol.baseline_spaces.get(spec.name)) is None:
            continue
        path = folder.baseline_file(spec.name)
        tuned, rules = spec.controller.tuned, spec.rules.values
        code = spec.controller.settings.values.get(CODE)
        if code:  # The user may edit the defaults later, so the file holds those too.
            tuned = space.defaults | tuned
        programs = folder.path / space.programs_file if space.programs_file else None
        with contextlib.suppress(FileNotFoundError, DamagedFile):
            saved = BaselineFile.load(path)
            is_same = (saved.tuned, saved.rules, saved.code) == (tuned, rules, code)
            if is_same and (programs or path).exists():
                continue
        configured, artifacts = problem.configured(spec.config.scenario), BaselineArtifacts()
        if isinstance(configured, HasSignalPrograms):
            artifacts = configured.export_baseline(spec.name, tuned)
        if programs and artifacts.programs:
            write_bytes(programs, artifacts.programs)
        priority = as_flat(spec.config).get("scenario.priority", {})
        BaselineFile(spec.name, tuned, rules, artifacts.details, priority, code).save(path)
