"""Several controllers side by side on the same traffic."""

from collections.abc import Mapping

import numpy as np

from sweeps.config.search_space import Params
from sweeps.evaluation.verdict import Table
from sweeps.problems import Objective, Scores, mean_of
from sweeps.search.statistics import Estimate, over_seeds, over_training_and_traffic
from sweeps.store.conclusions import Cell, Condition
from traffic_env.arrays import Array


def side_by_side(
    values: Params,
    tables: Mapping[str, Table],
    objective: Objective,
    choices: float = 1,
    seed_matters: bool = True,
) -> Condition:
    """Each is compared with the first, seed by seed, which was picked from so many `choices`."""
    figures = {
        name: np.array([[episode[objective.metric] for episode in row] for row in table])
        for name, table in tables.items()
    }
    first = next(iter(figures))

    def estimate(table: Array) -> Estimate:
        if len(table) == 1:
            return over_seeds(table[0]) if seed_matters else Estimate(float(table.mean()), None)
        return over_training_and_traffic(table, choices)

    cells = []
    for name, table in tables.items():
        mean, ci95 = estimate(figures[name]).at_least(objective.floor)
        gap, gap_ci95 = (None, None) if name == first else estimate(figures[name] - figures[first])
        by_class = _by_class(mean_of([episode for row in table for episode in row]))
        cells.append(Cell(name, mean, ci95, gap, gap_ci95, by_class))
    return Condition(values, tuple(cells))


def _by_class(measures: Scores) -> dict[str, float]:
    """Empty where all travellers are of one class."""
    delays = {
        key.removesuffix("_delay_s"): value
        for key, value in measures.items()
        if key.endswith("_delay_s") and key != "vehicle_delay_s" and "/" not in key
    }
    if not measures.get("walkers"):
        delays.pop("walker", None)
    return delays if len(delays) > 1 else {}
