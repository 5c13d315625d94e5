"""A sweep's plan, progress and result as lines and tables, for any terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table

from sweeps.config.space import describe, short
from sweeps.store.result import COMPLETE, FAILED, PRUNED, UNFINISHED, Result, TrialRecord

SHOWN_TRIALS = 12
_PIPED_WIDTH = 240


def make_console(file: TextIO | None = None) -> Console:
    """Names and ids are the user's text, never Rich's markup."""
    console = Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    return console


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    made = Table(box=None, padding=(0, 0, 0, 2))
    for header in headers:
        made.add_column(header, overflow="fold")
    for row in rows:
        made.add_row(*map(str, row))
    return made


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def count(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def budget_line(budget: dict[str, Any]) -> str:
    finals = f", then finals with {count(budget['finals'], 'training')}" * bool(budget["finals"])
    return f"{count(budget['trials'], 'trial')} of {budget['steps']:,} steps{finals}"


def plan_line(plan: dict[str, Any]) -> str:
    trial, used, total = plan["trial"], plan["used"], plan["total"]
    sizes = {sum(share["cpus"] for share in slot) for slot in plan["slots"]}
    return (
        f"{count(plan['concurrent_trials'], 'trial')} at once, each with "
        f"{'up to ' * (len(sizes) > 1)}{count(trial['cpus'], 'CPU')} and "
        f"{count(trial['gpus'], 'GPU')} "
        f"({count(trial['learners'], 'learner')}, {count(trial['runners'], 'runner')}): "
        f"{used['cpus']} of {total['cpus']} CPUs, {used['gpus']} of {total['gpus']} GPUs"
    )


def progress_line(result: Result) -> str:
    states = Counter(trial.state for trial in result.trials)
    ended = len(result.trials) - states[UNFINISHED]
    parts = [f"{ended} of {result.budget['trials']} trials done"]
    parts += [f"{states[state]} {state}" for state in (PRUNED, FAILED) if states[state]]
    if result.finals:
        done = sum(record.state != UNFINISHED for record in result.finals)
        parts.append(f"{done} of {result.budget['finals']} finals")
    if result.best:
        parts.append(f"best {result.objective.text(result.best['mean'])}")
    if result.time_left_s:
        whole = f" of {duration(result.expected_s)}" * bool(result.expected_s)
        parts.append(f"about {duration(result.time_left_s)} left{whole}")
    return ", ".join(parts)


def state(record: TrialRecord) -> str:
    return record.state + f", but has {record.disqualified}" * bool(record.disqualified)


def where(record: TrialRecord) -> str:
    """Each learner's node, its GPU there, and the device that its weights are really on."""
    return "; ".join(
        f"{learner['host']}/{learner['node'][:6]} "
        + (f"GPU {learner['gpu']} ({learner['uuid'] or 'unusable'}) " if learner["gpu"] else "")
        + learner["device"]
        for learner in record.learners
    )


def running_table(result: Result) -> Table:
    rows = [
        [
            record.label,
            _bar(record.steps / result.budget["steps"]),
            result.objective.text(record.objective),
            describe(record.params),
            where(record),
        ]
        for record in (*result.trials, *result.finals)
        if record.running
    ]
    return table(["running", "progress", result.objective.noun, "values", "where"], rows[:20])


def ranking_table(result: Result, defaults: dict[str, Any]) -> Table:
    """The best trials and the defaults, among the baselines, all on the search's seeds."""
    ranking, objective = result.ranking(), result.objective
    shown = [t for i, t in enumerate(ranking) if i < SHOWN_TRIALS or t.params == defaults]
    today = next((baseline["search_mean"] for baseline in result.baselines.values()), None)

    def row(name: str, value: float, rest: list[object]) -> list[object]:
        change = f"{value / today - 1:+.0%}" if today and today > 0 else ""
        return [name, objective.text(value), change, *rest]

    rows = [
        row(
            trial.label + " (defaults)" * (trial.params == defaults),
            trial.objective or 0.0,
            [state(trial), f"{trial.steps:,}", *map(short, trial.params.values())],
        )
        for trial in shown
    ]
    values = [objective.loss(t.objective or 0.0) if state(t) == COMPLETE else None for t in shown]
    baselines = sorted(result.baselines.items(), key=lambda b: -objective.loss(b[1]["search_mean"]))
    for name, baseline in baselines:
        loss = objective.loss(baseline["search_mean"])
        place = sum(value is not None and value < loss for value in values)
        rows.insert(place, row(name, baseline["search_mean"], ["baseline"]))
    versus = f"vs {next(iter(result.baselines))}" if result.baselines else ""
    return table(["", objective.noun, versus, "state", "steps", *defaults], rows)


def headline(result: Result) -> str | None:
    objective = result.objective
    if not result.best and (ranking := result.ranking()):
        return f"No trial can win, since each has {ranking[0].disqualified}."
    if result.verdict or not result.best:
        return (result.verdict and result.verdict["sentence"]) or None
    loss = objective.loss(result.best["mean"])
    ahead = [
        name for name, other in result.baselines.items() if objective.loss(other["mean"]) < loss
    ]
    return (
        f"Trial {result.best['trial']} leads, with a {objective.noun} of "
        f"{objective.text(result.best['mean'])} on the search's seeds."
        + (f" It loses to {' and '.join(ahead)}." if ahead else "")
    )


def usage_line(result: Result) -> str | None:
    if not (usage := result.usage):
        return None
    gpus = f", and {usage['gpus_busy']:.1f} of {usage['gpus']} GPUs learning" * bool(usage["gpus"])
    return (
        f"Measured use over {duration(usage['wall_s'])}: {usage['cpus_busy']:.1f} of "
        f"{usage['cpus']} CPUs busy with trials and baselines{gpus}."
    )


def split_line(result: Result) -> str | None:
    if not result.diagnosis:
        return None
    shares = sorted(result.diagnosis["shares"].items(), key=lambda entry: -entry[1])
    return ", ".join(f"{activity} {share:.0%}" for activity, share in shares)


def bottleneck_line(result: Result) -> str | None:
    if not (found := result.diagnosis):
        return None
    return f"The bottleneck is {found['bottleneck']}. {found['advice']}"


def diagnosis_lines(result: Result) -> list[str]:
    if not result.diagnosis:
        return []
    return [f"Time      {split_line(result)}", f"          {bottleneck_line(result)}"]


def conclusions(result: Result) -> Iterator[str]:
    if line := headline(result):
        yield f"{'Verdict' if result.verdict else 'Best':10}{line}"
    if failed := [record for record in (*result.trials, *result.finals) if record.state == FAILED]:
        first = f"The first, {failed[0].label}: {failed[0].error}"
        yield f"Failed    {count(len(failed), 'trial')}. {first}"
    if line := usage_line(result):
        yield f"Hardware  {line}"
    yield from diagnosis_lines(result)


def _bar(fraction: float) -> str:
    filled = round(12 * min(1.0, fraction))
    return f"{'█' * filled}{'·' * (12 - filled)} {fraction:4.0%}"
