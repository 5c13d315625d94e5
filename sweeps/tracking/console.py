"""This module prints a running sweep in the terminal: its plan, its progress and its ranking."""

import logging
import math
import shlex
import time
from typing import Any, TextIO

from rich.console import Group
from rich.live import Live

from sweeps.config.secrets import without_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.evaluation.verdict_text import health_warnings
from sweeps.logs import capture_messages, omit_on_failure
from sweeps.report import advice, next_steps, result_tables, tables, text
from sweeps.report.importance import Importances, compute_importances
from sweeps.search.ranking import rank_trials
from sweeps.search.samplers import startup_trials_note
from sweeps.storage.records import FAILED, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.background_sync import run_name
from sweeps.tracking.callbacks import Callback
from sweeps.tracking.mlflow_database import is_server
from sweeps.tracking.mlflow_view import runs_link

_FIRST_PROGRESS_S = 30.0
_FIRST_DIAGNOSIS_S = 45.0
_SLOWEST_PROGRESS_S = 900.0


class ConsoleCallback(Callback):
    """A ConsoleCallback prints a sweep's events for the user.

    A terminal gets a live table of the running trials. Piped output gets plain lines of progress,
    at growing intervals. All but the live table also goes to `terminal.log`, for `sweeps logs`.
    """

    def __init__(
        self, definition: SweepConfig, folder: RunFolder, terminal: TextIO, command: str
    ) -> None:
        self._definition, self._folder, self._command = definition, folder, command
        self._console = text.make_console(terminal)
        self._live: Live | None = None
        self._result: Result | None = None
        self._warned: set[str] = set()
        self._health_kinds: set[str] = set()
        self._has_shown_nccl_fault = False
        self._printed: set[str] = set()
        self._next_diagnosis = time.monotonic() + _FIRST_DIAGNOSIS_S
        self._pause_s = _FIRST_PROGRESS_S
        self._next_progress = time.monotonic() + self._pause_s

    def on_sweep_start(self, result: Result) -> None:
        """Print the scenario, search space, budget and plan, and start the live table."""
        self._result, definition = result, self._definition
        assert result.plan is not None
        self._print(f"Sweep     {result.name}")
        self._print(f"Scenario  {result.scenario}")
        for index, (key, dimension) in enumerate(definition.searched.items()):
            self._print(f"{'' if index else 'Search':10}{key}: {dimension}")
        if definition.is_replicated:
            self._print(f"Seeds     {definition.space['seed']}")
        sampler = f" ({definition.config.search.sampler})" if definition.searched else ""
        self._print(f"Budget    {text.budget_line(result.budget)}{sampler}")
        if deadline := definition.config.budget.deadline:
            self._print(f"Deadline  {deadline}: trials end in time for the finals")
        self._print(f"Plan      {text.plan_line(result.plan)}")
        if line := text.expected_line(result.plan):
            self._print(f"          {line}")
        for line in result.plan.idle[:5]:
            self._print(f"Idle      {line}")
        if result.trials:
            self._print(f"Resuming  {text.progress_line(result)}")
        self._print_new_warnings(result)
        at_once = result.plan.concurrent_trials
        if not result.trials and (note := startup_trials_note(definition, at_once)):
            self.on_note(note)
        if self._console.is_terminal:
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def on_trial_update(self, record: TrialRecord) -> None:
        """Print any new warning about the trial, and its outcome if it has ended."""
        assert self._result is not None
        for learner in record.learners if record.running else ():
            if learner["gpu_fault"]:
                self._print_once(
                    f"WARNING: a GPU is reserved on {learner['host']}, but learning runs on the "
                    f"CPU. {learner['gpu_fault']}"
                )
            if (fault := learner.get("nccl_fault")) and not self._has_shown_nccl_fault:
                self._has_shown_nccl_fault = True  # Its text differs from trial to trial.
                self._print_once(f"WARNING: the learners use gloo, which may be slower. {fault}")
        for kind, warning in health_warnings(record, self._definition).items():
            if kind not in self._health_kinds:  # Once for each kind. result.json has all.
                self._health_kinds.add(kind)
                self._warned.add(warning)
                self.on_note(warning)
        name = run_name(record)
        if record.state == FAILED:
            self._print(f"{name}: failed. {record.error}")
        elif record.state != UNFINISHED:
            self._print(
                f"{name}: {self._result.objective.text(record.objective)}, {text.state(record)} at "
                f"{record.steps:,} steps, on {text.where(record)}"
            )

    def on_note(self, text: str) -> None:
        """Print a note, with any secrets removed."""
        self._print(f"Note      {without_secrets(text)}", style="yellow")

    def on_progress(self, result: Result) -> None:
        """Show the progress and, once they are known, the baselines and the expected time."""
        objective = result.objective
        if baselines := result.baselines:
            scores = (f"{b.label(n)} {objective.text(b.search_mean)}" for n, b in baselines.items())
            self._print_once(f"Baselines {', '.join(scores)}")
        if (finetune := result.finetune) and not finetune.is_over:
            latest = finetune.curve[-1]
            self._print_once(
                f"Fine-tune trial {finetune.trial}: {objective.text(latest.objective)} after "
                f"{latest.episodes:,} of {finetune.budget:,} episodes"
            )
        if result.expected_s and result.diagnosis and time.monotonic() >= self._next_diagnosis:
            self._next_diagnosis = math.inf
            self._print(f"Expected  about {text.duration(result.expected_s)} in all")
            for line in text.diagnosis_lines(result):
                self._print(line)
        if self._live:
            with (
                capture_messages(logging.WARNING, self._print_once),
                omit_on_failure("The table of running trials"),
            ):
                running = [] if result.finetune else [tables.running_table(result)]
                self._live.update(Group(*running, f"  {text.progress_line(result)}"), refresh=True)
        if time.monotonic() >= self._next_progress:
            (self._log if self._live else self._print)(f"Progress  {text.progress_line(result)}")
            self._pause_s = min(_SLOWEST_PROGRESS_S, self._pause_s * 1.2)
            self._next_progress = time.monotonic() + self._pause_s

    def on_sweep_end(self, result: Result) -> None:
        """Print the ranking, the conclusions and the new warnings, and end with what to do."""
        definition, objective = self._definition, result.objective
        is_finished = result.state == "finished"
        if self._live:
            self._live.stop()
        if self._result is None:
            self._print(f"Sweep     {result.name}: {text.progress_line(result)}")
        with omit_on_failure("The ranking", logging.INFO):
            self._print_tables(result)
        self._print("")
        findings, importances = [], None
        with omit_on_failure("The effect of each key", logging.INFO):
            trials = result.trials
            if is_finished and (importances := compute_importances(definition, trials, objective)):
                findings = list(advice.findings(importances, definition, objective))
                widenings = next_steps.widening_steps(importances, result, definition)
                findings += [
                    f"{step.purpose.removesuffix('.')}: {step.command}" for step in widenings
                ]
        for line in text.conclusions(result, findings):
            self._print(line)
        self._print_new_warnings(result)
        self._print(f"Results   {self._folder.path}")
        if is_finished and self._folder.report.exists():
            self._print(f"Report    {self._folder.report}")
        self._print(f"MLflow    {self._mlflow_hint(result)}")
        if is_finished:
            with omit_on_failure("The recommendation", logging.INFO):
                self._print_recommendation(result, importances)
        if result.state == "stopped":
            self._print(f"{result.error}. To resume: {self._command}")
        if result.state == "failed":  # The command prints this itself, as it exits.
            self._log(f"Error: {result.error}")

    def _print_recommendation(self, result: Result, importances: Importances | None) -> None:
        """Print the table of all controllers, the recommendation, its file and the next command."""
        self._print("")
        if rows := result_tables.controllers(result, with_needs=False):
            self._print(text.fitted_table(rows, self._console.width))
            self._print("")
        for line in text.recommendation_lines(result):
            self._print(line)
        if result.recommendation and result.recommendation.file:
            self._print(f"File      {self._folder.path / result.recommendation.file}")
        self._print(next(next_steps.next_steps(result, self._definition, importances)).as_lines())

    def _print_tables(self, result: Result) -> None:
        """Print the ranking and, if there are several demand levels, the scores at each."""
        if rank_trials(result.trials, result.objective):
            defaults, searched = self._definition.defaults, list(self._definition.searched)
            self._print("")
            self._print(tables.ranking_table(result, defaults, searched))
        if result.conditions[1:]:
            headers, *rows = tables.conditions_rows(result.conditions, result.objective)
            self._print("")
            self._print(text.table(headers, rows))

    def _mlflow_hint(self, result: Result) -> str:
        """Return the link or the command with which the user can open the sweep in MLflow."""
        config = self._definition.config
        uri = config.tracking.uri
        if uri and is_server(uri):
            id_ = result.mlflow_experiment_id
            return runs_link(without_secrets(uri), id_) if id_ else without_secrets(uri)
        options = [] if config.output_dir == "runs" else [f"output_dir={self._folder.path.parent}"]
        options += [f"tracking.uri={without_secrets(uri)}"] if uri else []
        if not options:
            return "sweeps ui  (in a checkout: make ui)"
        return shlex.join(["sweeps", "ui", *options])

    def _print_new_warnings(self, result: Result) -> None:
        """Print, as one group, those of the result's warnings that have not been printed yet."""
        notes, new = text.notes_and_warnings(w for w in result.warnings if w not in self._warned)
        self._warned.update(result.warnings)
        for note in notes:
            self.on_note(note)
        for index, warning in enumerate(new):
            label = "" if index else "Warnings"
            self._print(f"{label:10}- {without_secrets(warning)}", style="yellow")

    def _print_once(self, line: str) -> None:
        """Print a line unless it has been printed before."""
        if line not in self._printed:
            self._printed.add(line)
            self._print(line, style="bold red" if line.startswith("WARNING") else None)

    def _print(self, shown: Any, style: str | None = None) -> None:
        self._console.print(shown, style=style)
        self._log(shown)

    def _log(self, shown: Any) -> None:
        """Add a line or a table to `terminal.log`, as plain text."""
        if isinstance(shown, str):
            self._folder.add_to_terminal_log(f"{shown}\n")
        else:
            self._folder.add_to_terminal_log("".join(s.text for s in self._console.render(shown)))
