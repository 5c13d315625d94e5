"""The finals: which settings are trained again, and what their scores say. Pure functions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweeps.config.definition import Definition
from sweeps.config.space import Params
from sweeps.problems import Objective
from sweeps.search.statistics import Estimate, over_training_and_traffic
from sweeps.store.result import Result
from traffic_env.arrays import Array

_NAMES = {
    "actuated": "actuated control",
    "max_pressure": "max-pressure",
    "random": "random actions",
}


@dataclass(frozen=True)
class Finalist:
    params: Params
    trial: int | None
    """None for defaults that the search did not try."""
    is_default: bool

    @property
    def name(self) -> str:
        return "the defaults" if self.is_default else f"trial {self.trial}"


def choose_finalists(definition: Definition, result: Result) -> list[Finalist]:
    """The top settings other than the defaults, and then the defaults."""
    defaults = definition.defaults
    top: list[Finalist] = []
    for trial in result.contenders():
        if trial.params != defaults and all(trial.params != other.params for other in top):
            top.append(Finalist(trial.params, trial.number, False))
    tried = next((trial.number for trial in result.trials if trial.params == defaults), None)
    return [*top[: definition.config.finals.top], Finalist(defaults, tried, True)]


def judge(
    finalists: list[tuple[Finalist, Array]], baselines: Mapping[str, Array], objective: Objective
) -> dict[str, Any]:
    """The verdict, from each finalist's table of training by traffic seeds.

    The baselines ran on the same traffic seeds, and the finalists share their training seeds too,
    so every difference is taken pair by pair.
    """
    ranked = sorted(finalists, key=lambda entry: objective.loss(float(entry[1].mean())))
    winner, table = ranked[0]
    count = len(ranked)
    rivals = [(finalist.name, other, math.comb(count, 2)) for finalist, other in ranked[1:]]
    rivals += [(name, scores[None, :], count) for name, scores in baselines.items()]
    comparisons = []
    for name, other, choices in rivals:
        gain = over_training_and_traffic(objective.loss(1.0) * (other - table), choices)
        outcome = "unclear" if not gain.excludes_zero else "better" if gain.mean > 0 else "worse"
        comparisons.append(
            {
                "against": name,
                "baseline": name in baselines,
                "mean": float(other.mean()),
                "gain": gain.mean,
                "gain_ci95": gain.ci95,
                "outcome": outcome,
            }
        )
    settings = [
        {"name": finalist.name, "trial": finalist.trial, "params": finalist.params}
        | over_training_and_traffic(scores, count).at_least(objective.floor)._asdict()
        for finalist, scores in ranked
    ]
    estimate = over_training_and_traffic(table, count).at_least(objective.floor)
    return {
        "sentence": _sentence(winner, estimate, comparisons, objective),
        "settings": settings,
        "comparisons": comparisons,
        "training_seeds": table.shape[0],
        "traffic_seeds": table.shape[1],
    }


def _sentence(
    winner: Finalist, estimate: Estimate, comparisons: list[dict[str, Any]], objective: Objective
) -> str:
    def listed(outcome: str) -> str:
        names = [
            _rival(comparison, objective)
            for comparison in ordered
            if comparison["outcome"] == outcome
        ]
        joint = " or " if outcome == "unclear" else " and "
        return joint.join(filter(None, [", ".join(names[:-1]), *names[-1:]]))

    settings = [comparison for comparison in comparisons if not comparison["baseline"]]
    ordered = [comparison for comparison in comparisons if comparison["baseline"]]
    ordered += [s for rank, s in enumerate(settings) if rank == 0 or s["against"] == "the defaults"]
    verbs = {"worse": "lose to", "better": "beat", "unclear": "cannot be told apart from"}
    clauses = [f"{verb} {names}" for outcome, verb in verbs.items() if (names := listed(outcome))]
    subject = "The default settings" if winner.is_default else f"The settings of {winner.name}"
    return (
        f"{subject} give a {objective.noun} of {objective.text(estimate.mean)} "
        f"(95% interval {objective.span(estimate.ci95 or ())})"
        + (f": they {'; they '.join(clauses)}." if clauses else ".")
    )


def _rival(comparison: dict[str, Any], objective: Objective) -> str:
    name = (_NAMES | {"existing": objective.existing}).get(
        comparison["against"], comparison["against"]
    )
    figure = objective.text(comparison["mean"])
    if comparison["outcome"] != "unclear" and comparison["mean"] > 0:
        return f"{name} ({figure}) by {abs(comparison['gain']) / comparison['mean']:.0%}"
    return f"{name} ({figure})"
