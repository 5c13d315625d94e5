"""This module describes a sweep's plan, progress and result in lines of plain text.

The terminal and the HTML report both use these lines.
"""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console
from rich.table import Table

from sweeps.config.sweep_config import Budget
from sweeps.evaluation.verdict_text import display_name, join_words
from sweeps.search.next_trials import setting_name
from sweeps.storage.records import FAILED, PRUNED, UNFINISHED, TrialRecord
from sweeps.storage.result import PlanSummary, Result, Setting

EXTENDS_NOTE = "Extends "
"""This begins the one stored warning that only informs, and asks nothing of the user."""
_PIPED_WIDTH = 240
_DROPPED = "dropped"


def make_console(file: TextIO | None = None) -> Console:
    """Return a Rich console that prints text literally, and is wide when its output is piped.

    Markup is off, because names and ids come from the user and may look like Rich's markup.
    """
    console = Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """Return a Rich table without borders, with these headers and rows."""
    rich_table = Table(box=None, padding=(0, 0, 0, 2))
    for header in headers:
        rich_table.add_column(header, overflow="fold")
    for row in rows:
        rich_table.add_row(*map(str, row))
    return rich_table


def fitted_table(rows: Sequence[Sequence[str]], width: int) -> Table:
    """Return a table, given with its headings first, in which only the headings are wrapped.

    Of the columns after the third, those that do not fit into `width` are left out.
    """
    columns: list[list[str]] = []
    for heading, *cells in zip(*rows, strict=True):
        its_width = max(map(len, (*cells, *heading.split())))
        if (width := width - its_width - 2) < 0 and len(columns) >= 3:
            break
        columns.append([textwrap.fill(heading, its_width), *cells])
    headings, *body = zip(*columns, strict=True)
    return table(headings, body)


def duration(seconds: float | None) -> str:
    """Return a duration as text in seconds, minutes or hours, or "unknown" for None."""
    if seconds is None:
        return "unknown"
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def count(number: float, noun: str) -> str:
    """Return a number followed by a noun in the singular or the plural, such as "3 trials"."""
    return f"1 {noun}" if number == 1 else f"{number:,g} {noun}s"


def budget_line(budget: Budget) -> str:
    """Return a line that gives the number of trials, their steps and the size of the finals."""
    least = f"{budget.least_steps:,} to " if budget.least_steps else ""
    line = f"{count(budget.trials, 'trial')} of {least}{budget.steps:,} steps"
    if budget.seeds > 1:
        line += f": {count(budget.trials // budget.seeds, 'setting')} on {budget.seeds} seeds"
    if budget.finals:
        line += f", then finals with {count(budget.finals, 'training')}"
    if budget.finetune_episodes:
        line += f", then {count(budget.finetune_episodes, 'episode')} of fine-tuning"
    return line


def plan_line(plan: PlanSummary) -> str:
    """Return a line that says how many trials run at once, and with how many CPUs and GPUs."""
    trial, used, total = plan.trial, plan.used, plan.total
    are_alike = len({sum(learner.cpus for learner in slot) for slot in plan.slots}) == 1
    return (
        f"{count(plan.concurrent_trials, 'trial')} at once, each with "
        f"{'' if are_alike else 'up to '}{count(trial.cpus, 'CPU')} and {count(trial.gpus, 'GPU')} "
        f"({count(trial.learners, 'learner')}, {count(trial.runners, 'runner')}): "
        f"{used.cpus} of {total.cpus} CPUs, {used.gpus} of {total.gpus} GPUs"
    )


def expected_line(plan: PlanSummary) -> str | None:
    """Return a line with the plan's expected use of CPUs, GPUs and time, or None if unknown."""
    if not (expected := plan.expected):
        return None
    gpus = f", and {expected.gpus_busy:.1f} of {plan.total.gpus} GPUs learning"
    return (
        f"Expected use: {expected.cpus_busy:.1f} of {plan.total.cpus} CPUs busy"
        f"{gpus if plan.total.gpus else ''}, for {duration(expected.wall_s)} of trials."
    )


def progress_line(result: Result) -> str:
    """Return a line that gives the number of ended trials, the best score and the time left."""
    states = Counter(_DROPPED if trial.dropped else trial.state for trial in result.trials)
    ended = len(result.trials) - states[UNFINISHED]
    parts = [f"{ended} of {result.budget.trials} trials done"]
    parts += [f"{states[state]} {state}" for state in (PRUNED, FAILED, _DROPPED) if states[state]]
    if result.finals:
        done = sum(record.state != UNFINISHED for record in result.finals)
        parts.append(f"{done} of {result.budget.finals} finals")
    if finetune := result.finetune:
        parts.append(f"{finetune.episodes:,} of {finetune.budget:,} episodes of fine-tuning")
    if result.best:
        parts.append(f"best {result.objective.text(result.best.mean)}")
    if result.time_left_s:
        total = f" of {duration(result.expected_s)}" if result.expected_s else ""
        parts.append(f"about {duration(result.time_left_s)} left{total}")
    return ", ".join(parts)


def state(of: TrialRecord | Setting) -> str:
    """Return the state of a trial or a setting as text, with the reason if it is disqualified."""
    return f"{of.state}, but has {of.disqualified}" if of.disqualified else of.state


def where(record: TrialRecord) -> str:
    """Return text that says where each of a trial's learners runs.

    It names the node, the GPU reserved there, and the device that really holds the weights.
    """
    return "; ".join(
        f"{learner['host']}/{learner['node'][:6]} "
        + (f"GPU {learner['gpu']} ({learner['uuid'] or 'unusable'}) " if learner["gpu"] else "")
        + learner["device"]
        for learner in record.learners
    )


def recommendation_sentences(result: Result) -> list[str]:
    """Return the recommendation's three sentences, or else one that says why there is none."""
    if result.recommendation:
        *first, last = result.recommendation.reason.split(". ", 2)
        return [*(f"{sentence}." for sentence in first), last]
    if result.state != "finished":
        return ["There is no recommendation yet, because the sweep has not finished."]
    if result.verdict:
        return ["There is no recommendation, because the finals' scores are lost."]
    if not result.best:
        return ["There is no recommendation, because every trial failed or broke a limit."]
    return ["There is no recommendation, because no finals have tested a policy on new traffic."]


def recommendation_lines(result: Result) -> Iterator[str]:
    """Yield the recommendation and its notes as labelled lines for the terminal."""
    for index, sentence in enumerate(recommendation_sentences(result)):
        yield f"{'' if index else 'Answer':10}{sentence}"
    for note in result.recommendation.notes if result.recommendation else ():
        yield f"{'':10}{note}"


def notes_and_warnings(messages: Iterable[str]) -> tuple[list[str], list[str]]:
    """Divide a result's `warnings` into the note on a parent sweep and the rest, each said once."""
    unique = list(dict.fromkeys(messages))
    notes = [each for each in unique if each.startswith(EXTENDS_NOTE)]
    return notes, [each for each in unique if each not in notes]


def headline(result: Result) -> str | None:
    """Return the sweep's verdict or, without one, sentences on the leader and the baselines.

    If there is no leader because trials are disqualified, the text says so. Return None if there is
    nothing to report yet.
    """
    objective, best = result.objective, result.best
    if result.verdict:
        return result.verdict.sentence
    if best is None:
        return _why_none_wins(result)
    lead = f"Trial {best.trial} leads, with a mean {objective.noun} of {objective.text(best.mean)}"
    setting = next((setting for setting in result.settings if setting.params == best.params), None)
    if result.finetune:
        whose = "fine-tuned" if result.finetune.delivered_after else "best"
        lead = (
            f"The {whose} policy of trial {best.trial} has a mean {objective.noun} of "
            f"{objective.text(best.mean)}"
        )
    elif setting and setting.ci95:
        leader = f"{setting_name(setting)} is" if setting.params else "the defaults are"
        lead = (
            f"Over the training seeds, {leader} ahead, with a mean "
            f"{objective.noun} of {objective.text(best.mean)} "
            f"(95% interval {objective.span(setting.ci95)})"
        )
    loss = objective.loss(best.mean)
    ahead = {n: b.mean for n, b in result.baselines.items() if objective.loss(b.mean) < loss}
    sentences = [f"{lead} on the search's seeds."]
    if ahead:
        best_first = sorted(ahead, key=lambda name: objective.loss(ahead[name]))
        names = join_words(
            [
                f"{display_name(name, objective)} ({objective.text(ahead[name])})"
                for name in best_first
            ]
        )
        sentences.append(f"It loses to {names} there. Only finals can tell whether that is noise.")
    return " ".join([*sentences, *best.caveats])


def run_off_line(result: Result) -> str | None:
    """Return a line with each trial's mean in the run-off, or None if there was no run-off.

    The run-off gives extra episodes to the best trials when they are too close to rank.
    """
    if not result.run_off:
        return None
    means = (f"trial {n} {result.objective.text(mean)}" for n, mean in result.run_off.items())
    return f"The best trials were too close to call. With further episodes: {', '.join(means)}."


def finetuning_line(result: Result) -> str | None:
    """Return a line with fine-tuning's scores on the search's seeds, or None before it begins."""
    if not (finetune := result.finetune):
        return None
    objective, (start, *later) = result.objective, finetune.curve
    weights = f"trial {finetune.trial}'s weights at step {finetune.steps:,}"
    scores = [f"{objective.text(start.objective)} with {weights}"]
    scores += [
        f"{objective.text(each.objective)} after {each.episodes:,} episodes" for each in later
    ]
    return f"The mean {objective.noun} on the search's seeds: {', '.join(scores)}."


def usage_line(result: Result) -> str | None:
    """Return a line that says how busy the CPUs and GPUs were, or None if it was not measured."""
    if not (usage := result.usage):
        return None
    gpus = f", and {usage.gpus_busy:.1f} of {usage.gpus} GPUs learning" if usage.gpus else ""
    line = (
        f"Measured use over {duration(usage.wall_s)}: {usage.cpus_busy:.1f} of "
        f"{usage.cpus} CPUs busy with trials and baselines{gpus}."
    )
    if usage.unusable_gpus_busy:
        line += f" Learning that fell back to a CPU held {usage.unusable_gpus_busy:.2f} GPUs."
    return line


def time_split_line(result: Result) -> str | None:
    """Return a line with each activity's share of the time, or None if that is not known yet."""
    if not result.diagnosis:
        return None
    shares = sorted(result.diagnosis.shares.items(), key=lambda entry: -entry[1])
    return ", ".join(f"{activity} {share:.0%}" for activity, share in shares)


def bottleneck_line(result: Result) -> str | None:
    """Return a line that names the bottleneck and gives advice, or None if it is not known yet."""
    if not (diagnosis := result.diagnosis):
        return None
    return f"The bottleneck is {diagnosis.bottleneck}. {diagnosis.advice}"


def diagnosis_lines(result: Result) -> list[str]:
    """Return the terminal's "Time" lines: the split of the time, and then the bottleneck."""
    if not result.diagnosis:
        return []
    return [f"Time      {time_split_line(result)}", f"          {bottleneck_line(result)}"]


def conclusions(result: Result, findings: Iterable[str] = ()) -> Iterator[str]:
    """Yield the labelled lines that sum up a sweep in the terminal.

    They give the run-off or fine-tuning, the verdict, any Pareto front, the `findings` on the keys,
    any failures, and the use of hardware and time.
    """
    if line := run_off_line(result):
        yield f"Run-off   {line}"
    if line := finetuning_line(result):
        yield f"Fine-tune {line}"
    if line := headline(result):
        yield f"{'Verdict' if result.verdict else 'Best':10}{line}"
    for index, point in enumerate(result.pareto):
        values = (f"{e.metric} {e.number(point.values[e.metric])}" for e in result.objective.each)
        yield f"{'' if index else 'Pareto':10}trial {point.trial}: {', '.join(values)}"
    for index, finding in enumerate(findings):
        yield f"{'' if index else 'Keys':10}{finding}"
    if failed := [r for r in result.records if r.state == FAILED and not r.dropped]:
        noun = "trial" if all(record in result.trials for record in failed) else "training"
        first = f"The first, {failed[0].label}: {failed[0].error}"
        yield f"Failed    {count(len(failed), noun)}. {first}"
    if retried := sum(record.machine_fault for record in failed):
        yield f"          A machine may be at fault, so the same command tries {retried} again."
    if line := usage_line(result):
        yield f"Hardware  {line}"
    yield from diagnosis_lines(result)


def _why_none_wins(result: Result) -> str | None:
    """Return a sentence that says why trials are disqualified, or None if no trial is."""
    violations = Counter(trial.disqualified for trial in result.trials if trial.disqualified)
    if not violations:
        return None
    lead = "No trial can win" if result.state == "finished" else "No trial can win so far"
    if list(violations.values()) == [len(result.trials)]:
        return f"{lead}, since each has {next(iter(violations))}."
    reasons = [f"{n} {'has' if n == 1 else 'have'} {reason}" for reason, n in violations.items()]
    return f"{lead}: of {len(result.trials)}, {join_words(reasons)}."
