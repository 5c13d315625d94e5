"""This module compares several sweeps, in a table for the terminal and on an HTML page."""

import contextlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from sweeps.config.formatting import as_written
from sweeps.config.keys import KEYS
from sweeps.config.schema import Role
from sweeps.config.search_space import describe
from sweeps.config.sweep_config import CONTENTS, setting_of, slug
from sweeps.evaluation.verdict_text import join_words
from sweeps.problems import EXISTING
from sweeps.report import dataframes, text
from sweeps.report.html_report import TEMPLATES
from sweeps.search.statistics import two_way_interval
from sweeps.storage.definition import read_definition_file
from sweeps.storage.files import DamagedFile, read_json, write_bytes
from sweeps.storage.records import FINALS
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import FORMAT as SCORES_FORMAT

_SCALE = "scenario.scale"


class ComparedSweep:
    """A ComparedSweep holds what a comparison needs from one sweep's run folder.

    `values` has the sweep's keys as text, for display. `traffic` has the keys that determine its
    traffic, and the digest of its scenario's files.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.result = Result.load(folder.result)
        stored = read_definition_file(folder)
        self.name, definition = folder.path.name, stored.definition
        identity = definition.identity(stored.scenario_digest)
        self.values = {k: as_written(v) for k, v in identity.items() if k in KEYS or k == CONTENTS}
        self.values |= {key: f"searched: {each}" for key, each in definition.space.items()}
        self.traffic = {
            key: value
            for key, value in identity.items()
            if key == CONTENTS or (key.startswith("scenario.") and KEYS[key].role is Role.TRAFFIC)
        }

    @cached_property
    def is_outdated(self) -> bool:
        """Return whether the scores are stored in an older format, and so may lack a later fix."""
        with contextlib.suppress(FileNotFoundError, DamagedFile):
            return read_json(self.folder.scores, SCORES_FORMAT)["format"] < SCORES_FORMAT
        return False

    @cached_property
    def finals(self) -> list[dict[int, float]]:
        """Return the scores by traffic seed of each of the winner's policies in the finals."""
        result, scale = self.result, self.traffic.get(_SCALE)
        if not (result.verdict and result.best):
            return []
        if result.finetune and result.policy:
            return [result.policy.by_seed]
        winners = [r for r in result.finals if setting_of(r.params) == result.best.params]
        scores: dict[int, dict[int, float]] = {record.number: {} for record in winners}
        table = dataframes.episodes(self.folder, result)
        for row in (dict(zip(table.columns, cells, strict=True)) for cells in table.rows):
            is_winner = row["stage"] == FINALS and row["trial"] in scores
            if is_winner and row.get(_SCALE, scale) == scale:
                scores[row["trial"]][row["traffic_seed"]] = row[result.objective.metric]
        return list(scores.values())

    def shared_seeds(self, other: "ComparedSweep") -> list[int]:
        """Return the finals' traffic seeds on which both sweeps' winners met the same traffic.

        There are none if only one of the two sweeps has outdated scores.
        """
        if self.is_outdated != other.is_outdated:
            return []
        if self.traffic != other.traffic or not (self.finals and other.finals):
            return []
        return sorted(set.intersection(*map(set, (*self.finals, *other.finals))))


def write_comparison(sweeps: Sequence[ComparedSweep]) -> Path:
    """Write an HTML page that compares the sweeps, and return its path.

    The page lies beside the first sweep's run folder, and is named after the first four sweeps.
    """
    stem = "-vs-".join(slug(sweep.name) for sweep in sweeps[:4])
    path = sweeps[0].folder.path.with_name(f"{stem}.html")

    def section(sweep: ComparedSweep) -> dict[str, Any]:
        report = sweep.folder.report
        link = quote(os.path.relpath(report, path.parent)) if report.exists() else None
        headline = text.headline(sweep.result) or "No trial has been evaluated yet."
        if recommendation := sweep.result.recommendation:
            headline = f"{recommendation.reason} {headline}"
        return {"name": sweep.name, "result": sweep.result, "headline": headline, "link": link}

    page = TEMPLATES.get_template("comparison.html").render(
        summary=summary(sweeps),
        warning=outdated_warning(sweeps),
        differences=differences(sweeps),
        sweeps=list(map(section, sweeps)),
    )
    write_bytes(path, page.encode())
    return path


def summary(sweeps: Sequence[ComparedSweep]) -> list[list[str]]:
    """Return a table with a row of headings, and then each sweep's winner and baselines.

    Each winner is compared with that of the first earlier sweep in the list that met the same
    traffic. If no two sweeps did, that column is left out.
    """
    rows = [["Sweep", "Winner", "Score", "Existing", "Best other baseline", "Against"]]
    for index, sweep in enumerate(sweeps):
        result, objective = sweep.result, sweep.result.objective
        means = {name: baseline.mean for name, baseline in result.baselines.items()}
        existing = means.pop(EXISTING, None)
        best = min(means, key=lambda name: objective.loss(means[name]), default=None)
        other = next((each for each in sweeps[:index] if each.shared_seeds(sweep)), None)
        winner = (describe(result.best.params) or "the defaults") if result.best else "-"
        rival = f"{objective.text(means[best])} ({best})" if best else "-"
        against = _paired_comparison(sweep, other) if other else ""
        rows.append([sweep.name, winner, _score(result), objective.text(existing), rival, against])
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


def differences(sweeps: Sequence[ComparedSweep]) -> list[list[str]]:
    """Return a table of the keys whose values differ between the sweeps, headings first."""
    keys = dict.fromkeys(key for sweep in sweeps for key in sweep.values)
    rows = ([key, *(sweep.values.get(key, "") for sweep in sweeps)] for key in keys)
    return [["Key", *(s.name for s in sweeps)], *(row for row in rows if len(set(row[1:])) > 1)]


def outdated_warning(sweeps: Sequence[ComparedSweep]) -> str | None:
    """Return a warning if only some of the sweeps have the scores of an earlier release."""
    names = [sweep.name for sweep in sweeps if sweep.is_outdated]
    if not 0 < len(names) < len(sweeps):
        return None
    return (
        f"The figures of {join_words(names)} come from an earlier release, and do not compare with "
        "the others. To bring a sweep's scores up to date, run its command again."
    )


def _score(result: Result) -> str:
    """Return the winner's mean as text, with its 95% interval if it has one."""
    if (best := result.best) is None:
        return "-"
    within = result.objective.span(best.ci95) if best.ci95 else "no finals"
    return f"{result.objective.text(best.mean)} ({within})"


def _paired_comparison(sweep: ComparedSweep, other: ComparedSweep) -> str:
    """Return a phrase that compares two sweeps' winners, seed by seed on their shared traffic."""
    seeds, objective = sweep.shared_seeds(other), sweep.result.objective
    pairs = zip(sweep.finals, other.finals, strict=False)
    table = np.array([[ours[seed] - theirs[seed] for seed in seeds] for ours, theirs in pairs])
    difference = two_way_interval(table)
    outcome = "not told apart from"
    if difference.excludes_zero:
        outcome = "better than" if objective.loss(difference.mean) < 0 else "worse than"
    within = f" ({objective.span(difference.ci95)})" if difference.ci95 else ""
    sign = "+" if difference.mean >= 0 else ""
    return f"{outcome} {other.name}: {sign}{objective.text(difference.mean)}{within}"
