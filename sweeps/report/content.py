"""This module gathers a sweep's figures and tables, which the report and a paper's files share."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

from sweeps.evaluation.lights import light_changes
from sweeps.logs import capture_messages, omit_on_failure
from sweeps.report import plots, result_tables, search_plots, timing, traffic_plots
from sweeps.report.drawing import Figures, as_svg, report_style
from sweeps.report.importance import compute_importances
from sweeps.report.method import method_paragraph
from sweeps.report.result_tables import Rows
from sweeps.report.stored_result import read_roads
from sweeps.report.tables import trial_table
from sweeps.search.ranking import rank_trials
from sweeps.storage.definition import read_definition_file
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import SEARCH
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder

_Part = TypeVar("_Part")
_Draw = Callable[[], Iterable[tuple[str, Figure]]]


class Drawing(NamedTuple):
    """A Drawing holds a figure as SVG, and its caption, which may be empty."""

    caption: str
    svg: str


class ReportContent:
    """A ReportContent holds a sweep's figures, its tables and its paragraph of method.

    A part that cannot be made is left out, and an entry in `warnings` says why.
    """

    def __init__(self, folder: RunFolder, result: Result) -> None:
        self.folder, self.result, self.warnings = folder, result, list[str]()
        stored = read_definition_file(folder)
        self.definition = stored.definition
        self.roads = read_roads(folder) if result.state == "finished" else {}
        self.importances = self.part(
            "The effect of each key",
            lambda: compute_importances(self.definition, result.trials, result.objective),
        )
        self.method = self.part("The method", lambda: method_paragraph(result, stored))
        self.figures: dict[str, list[Drawing]] = {}
        """The figures of each subject that has any, by a name that can be part of a file's."""
        for name, draw in self._figures().items():
            what = f"The figure of the {name.replace('-', ' ')}"
            if drawings := self.part(what, functools.partial(_drawn, draw)):
                self.figures[name] = drawings
        self.tables: dict[str, Rows] = {}
        """Each table that has any rows, with its headings first."""
        for name, build in self._tables().items():
            if rows := self.part(f"The table of the {name}", build):
                self.tables[name] = rows

    @property
    def mapped(self) -> tuple[str, str] | None:
        """Return the two controllers that the map compares, if episodes were recorded.

        They are today's control and the recommended one or, failing that, the policy.
        """
        if not (recorded := list(self.roads.get("lost_s", ()))):
            return None
        recommended = self.result.recommendation and self.result.recommendation.controller
        return recorded[0], recommended if recommended and recommended in recorded[1:] else POLICY

    def part(self, what: str, make: Callable[[], _Part]) -> _Part | None:
        """Return what `make` returns. If it fails, add a warning that `what` is left out."""
        with capture_messages(logging.WARNING, self.warnings.append), omit_on_failure(what):
            return make()
        return None

    def _figures(self) -> dict[str, _Draw]:
        """Return a function that draws the figures of each subject that this sweep has."""
        result, roads, importances = self.result, self.roads, self.importances
        figures: dict[str, _Draw] = {}
        if result.best:
            figures["comparison"] = lambda: [("", plots.comparison(result))]
        if mapped := self.mapped:
            figures["changes"] = lambda: [("", traffic_plots.change_map(roads, *mapped))]
            figures["roads"] = lambda: traffic_plots.road_maps(roads, result.objective)
            figures["speeds"] = lambda: traffic_plots.time_space_diagrams(roads, result.objective)
        if result.finetune:
            figures["tuning"] = lambda: [("", plots.tuning_curves(result))]
        if rank_trials(result.trials, result.objective):
            figures["learning-curves"] = self._curves
            figures["limits"] = lambda: search_plots.trade_offs(result)
            if result.pareto:
                figures["pareto-front"] = lambda: search_plots.pareto_fronts(result)
            figures["history"] = lambda: search_plots.history(result)
            figures["time"] = lambda: [("", plots.time_split(timing.time_split(result)))]
            if importances:
                figures["keys"] = lambda: search_plots.key_figures(importances, result)
        return figures

    def _curves(self) -> Figures:
        """Yield the learning curves of the search, and of the finals if they have any."""
        result, folder = self.result, self.folder
        yield "The search", plots.curves(result, lambda n: folder.trial(SEARCH, n).history())
        evaluations = self.definition.config.evaluation.count
        if result.verdict and evaluations > 1 and any(each.curve for each in result.finals):
            yield "The finals", plots.finals_curves(result, self.definition)

    def _tables(self) -> dict[str, Callable[[], Rows]]:
        """Return a function that builds each table."""
        result, searched = self.result, list(self.definition.searched)
        tables = {
            "controllers": lambda: result_tables.controllers(result),
            "measures": lambda: result_tables.all_measures(result),
            "demand": lambda: result_tables.demand_levels(result),
            "phases": lambda: result_tables.phase_use(self.roads, result.objective),
            "comparisons": lambda: result_tables.comparisons(result),
            "pareto": lambda: result_tables.pareto_front(result, searched),
            "settings": lambda: result_tables.settings(result, searched),
            "trials": self._trials,
        }
        if mapped := self.mapped:
            tables["lights"] = lambda: result_tables.lights(light_changes(self.roads, *mapped))
        if "retimed" in result.baselines:
            tables["timings"] = lambda: result_tables.timings(self.folder)
        return tables

    def _trials(self) -> Rows:
        headings, rows = trial_table(self.definition, self.result)
        cells = ([result_tables.as_cell("" if v is None else v) for v in row] for row in rows)
        return [headings, *cells]


def _drawn(draw: _Draw) -> list[Drawing]:
    with report_style():
        return [Drawing(caption, as_svg(figure)) for caption, figure in draw()]
