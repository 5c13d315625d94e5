"""This module builds the tables of a sweep's plan and trials.

Tables for the terminal are Rich tables, and the others are lists of rows. `result_tables` has the
tables of the results.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from rich.table import Table

from sweeps.config.search_space import Params, describe, short
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import Objective
from sweeps.report.result_tables import Rows
from sweeps.report.text import state, table, where
from sweeps.search.ranking import rank_trials
from sweeps.storage.records import COMPLETE, PRUNED, UNFINISHED
from sweeps.storage.result import (
    IntervalBounds,
    LearnerResources,
    PlanSummary,
    Result,
    TrafficCondition,
)

SHOWN_ROWS = 12
"""The ranking shows this many of the best settings, besides the defaults and the baselines."""


class _Row(NamedTuple):
    """A _Row holds one trial, setting or baseline of the ranking table."""

    name: str
    value: float | None
    interval: str
    state: str
    steps: str = ""
    params: Params | None = None


def plan_table(plan: PlanSummary) -> Table:
    """Return a table of the learners, CPUs, GPUs and runners that the plan puts on each node.

    Nodes with the same numbers share a row.
    """
    by_node: dict[str, list[LearnerResources]] = defaultdict(list)
    for learner in (learner for slot in plan.slots for learner in slot):
        by_node[learner.node].append(learner)
    alike: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for node, learners in by_node.items():
        cpus = _either(each.cpus for each in learners)
        runners = _either(each.runners for each in learners)
        alike[len(learners), cpus, f"{learners[0].gpus:.2g}", runners].append(node)
    rows = [
        [nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes, each", *cells]
        for cells, nodes in alike.items()
    ]
    return table(["node", "learners", "CPUs each", "GPUs each", "runners each"], rows)


def running_table(result: Result) -> Table:
    """Return a table of up to 20 running trials, with their progress, score, values and node."""
    rows = [
        [
            record.label,
            _progress_bar(record.steps / result.budget.steps_of(record.params)),
            result.objective.text(record.objective),
            describe(record.params),
            where(record),
        ]
        for record in result.records
        if record.running
    ]
    return table(["running", "progress", result.objective.noun, "values", "where"], rows[:20])


def ranking_table(result: Result, defaults: Params, keys: Sequence[str]) -> Table:
    """Return a table that ranks the best settings, the defaults and the baselines together.

    All scores are from the search's traffic seeds. Each of the searched `keys` gets a column. The
    row whose searched values equal `defaults` is marked as the defaults.
    """
    objective = result.objective
    ranked = _setting_rows(result) if result.settings else _trial_rows(result)
    rows = [row for rank, row in enumerate(ranked) if rank < SHOWN_ROWS or row.params == defaults]
    rows += [
        _Row(name, baseline.search_mean, "", "baseline", "", baseline.rules)
        for name, baseline in result.baselines.items()
    ]
    if (finetune := result.finetune) and finetune.delivered_after:
        score = next(e.objective for e in finetune.curve if e.episodes == finetune.delivered_after)
        rows.append(_Row(f"trial {finetune.trial}, fine-tuned", score, "", COMPLETE))
    # A pruned trial is ranked by its score, but never above the best complete trial.
    best = min((objective.loss(r.value or 0.0) for r in rows if r.state == COMPLETE), default=-inf)

    def sort_key(row: _Row) -> tuple[bool, float]:
        is_out = row.value is None or row.state not in (COMPLETE, PRUNED, UNFINISHED, "baseline")
        loss = objective.loss(row.value or 0.0)
        return is_out, loss if row.state == "baseline" else max(best, loss)

    rows.sort(key=sort_key)
    first, reference = next(((n, b.search_mean) for n, b in result.baselines.items()), ("", 0.0))

    def cells(row: _Row) -> Sequence[str]:
        params = row.params or {}
        is_default = row.params == defaults and row.state != "baseline"
        return [
            f"{row.name} (defaults)" if is_default else row.name,
            objective.text(row.value),
            *([row.interval] if result.settings else []),
            f"{row.value / reference - 1:+.0%}" if row.value is not None and reference > 0 else "",
            row.state,
            row.steps,
            *(short(params[key]) if key in params else "" for key in keys),
        ]

    interval = ["95% interval"] if result.settings else []
    headers = ["", objective.noun, *interval, first and f"vs {first}", "state", "steps", *keys]
    return table(headers, [cells(row) for row in rows])


def conditions_rows(
    conditions: Sequence[TrafficCondition], objective: Objective
) -> list[list[str]]:
    """Return a table of each controller's score in each traffic condition, headings first.

    It also gives the difference from the first controller, and any delays by vehicle class.
    """
    first = conditions[0].controllers[0].controller
    rows = [[""]]
    for condition in conditions:
        rows[0] += [describe(condition.values) or objective.noun, f"against {first}"]
    for cells in zip(*(condition.controllers for condition in conditions), strict=True):
        rows.append([cells[0].controller])
        for cell in cells:
            against = ""
            if cell.difference is not None:
                against = ("+" if cell.difference > 0 else "") + objective.text(cell.difference)
            rows[-1] += [
                _with_interval(objective.text(cell.mean), cell.ci95, objective),
                _with_interval(against, cell.difference_ci95, objective),
            ]
        for name in dict.fromkeys(name for cell in cells for name in cell.class_delay_s):
            if f"{name}_delay_s" == objective.metric:  # The row above gives that.
                continue
            delays = (cell.class_delay_s.get(name) for cell in cells)
            shown = (("" if s is None else f"{s:.1f} s", "") for s in delays)
            rows.append([f"· {name} delay", *itertools.chain(*shown)])
    is_alone = len(conditions[0].controllers) == 1
    return [row[:1] + row[1::2] for row in rows] if is_alone else rows


def trial_table(
    definition: SweepConfig, result: Result, with_measures: bool = False
) -> tuple[list[str], Rows]:
    """Return the headers and the rows of a table of all trials, the best first.

    A measure with a limit always has a column. `with_measures` adds all the other measures.
    """
    ranked, metric = rank_trials(result.trials, result.objective), result.objective.metric
    numbers = {trial.number for trial in ranked}
    names = [limit.measure for limit in result.limits]
    names += [name for trial in result.trials for name in trial.measures] if with_measures else []
    measures = [name for name in dict.fromkeys(names) if name != metric]
    rows = [
        [
            *(trial.number, state(trial), trial.objective),
            *map(trial.params.get, definition.space),
            trial.steps,
            round(trial.ended - trial.started) if trial.ended and trial.started else None,
            *(where(trial), trial.error),
            *map(trial.measures.get, measures),
        ]
        for trial in (*ranked, *(trial for trial in result.trials if trial.number not in numbers))
    ]
    last = ["steps", "seconds", "where", "error", *measures]
    return ["trial", "state", metric, *definition.space, *last], rows


def _trial_rows(result: Result) -> list[_Row]:
    """Return a row of the ranking for each ranked trial, the best first."""
    return [
        _Row(trial.label, trial.objective, "", state(trial), f"{trial.steps:,}", trial.params)
        for trial in rank_trials(result.trials, result.objective)
    ]


def _setting_rows(result: Result) -> list[_Row]:
    """Return a row of the ranking table for each combination of searched values, the best first.

    This is for a sweep with replicates, where a row gives the mean of several trials.
    """
    steps = {trial.number: trial.steps for trial in result.trials}
    return [
        _Row(
            f"{'trials' if setting.trials[1:] else 'trial'} {', '.join(map(str, setting.trials))}",
            setting.mean,
            result.objective.span(setting.ci95 or ()),
            state(setting),
            f"{min(steps[number] for number in setting.trials):,}",
            setting.params,
        )
        for setting in result.settings
    ]


def _with_interval(value: str, ci95: IntervalBounds | None, objective: Objective) -> str:
    return f"{value} ({objective.span(ci95)})" if ci95 else value


def _progress_bar(fraction: float) -> str:
    filled = round(12 * min(1.0, fraction))
    return f"{'█' * filled}{'·' * (12 - filled)} {fraction:4.0%}"


def _either(counts: Iterable[int]) -> str:
    return " or ".join(map(str, sorted(set(counts))))
