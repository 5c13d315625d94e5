"""Score the baselines on real networks, both untuned and tuned as a sweep tunes them."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import sumo

from benchmarks.figures import interval
from benchmarks.fixed_plans import by_sumos_tools, replayed
from benchmarks.training import public_config
from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.config.sweep_config import SweepConfig
from sweeps.evaluation.baseline_tuning import BaselineTuning
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.problems import load_problem
from sweeps.search.statistics import t_interval
from traffic_env.signals.baselines.programs import run_programs

PUBLIC = {"acosta": 1800, **dict.fromkeys(["ingolstadt7", "cologne8", "cologne1", "ingolstadt1"])}
GAMES = {"fokr_bs_demo": "15:10:00", "A10KW": 600, "cross_demo": 1800}
GAMES |= dict.fromkeys(["corridor", "cross", "fkk_in", "grid6", "square"])
"""Each scenario maps to its `scenario.end`, where the whole period would take long."""
EVERYWHERE = ["existing", "actuated", "tuned actuated"]
ON_PUBLIC_SCENARIOS = [
    "replayed",
    "max_pressure",
    "tuned max_pressure",
    "retimed",
    "tuned retimed",
    "SUMO's tools",
]
TUNING_EPISODES = 20
TOOL_OPTIONS = ([], ["--unified-cycle"], ["--existing-cycle"])
SEEDS = range(1, 6)


def config_of(name):
    """Return the config of a public scenario, or of one that ships with SUMO's game."""
    values = {"scenario.end": (PUBLIC | GAMES)[name], "baselines.tuning_episodes": TUNING_EPISODES}
    if name in PUBLIC:
        return public_config(name, values)
    sumocfg = Path(sumo.SUMO_HOME, "tools", "game", f"{name}.sumocfg")
    return with_values(Config(), {"scenario.sumocfg": str(sumocfg), **values})


def tuned_values(config, problem, baseline):
    """Tune a baseline as a sweep does, and return its chosen parameters."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    protocol, scores = EvaluationProtocol(SweepConfig(config), problem, ""), {}
    while not (tuning := BaselineTuning(protocol, baseline, {}, dict(scores))).chosen:
        for spec, seed in tuning.episodes():
            episode = problem.tuned(spec.controller.tuned).score(baseline, seed)
            scores[protocol.key(spec, seed)] = episode
    return tuning.chosen.controller.tuned


def delays(name, column):
    """Return a controller's delay on each traffic seed of a scenario."""
    config = config_of(name)
    problem = load_problem(config.scenario)
    if column == "replayed":
        return [replayed(problem.network, seed).delay_s for seed in SEEDS]
    if column == "SUMO's tools":
        plans = [by_sumos_tools(problem.scenario, options) for options in TOOL_OPTIONS]
        rows = [[run_programs(s, seed, False, ids).delay_s for seed in SEEDS] for s, ids in plans]
        return min(rows, key=sum)
    baseline = column.removeprefix("tuned ")
    if baseline != column:
        problem = problem.tuned(tuned_values(config, problem, baseline))
    return [problem.score(baseline, seed)["delay_s"] for seed in SEEDS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", default=[*PUBLIC, *GAMES])
    parser.add_argument("--controllers", nargs="+", default=[*EVERYWHERE, *ON_PUBLIC_SCENARIOS])
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=spawn, max_tasks_per_child=1) as pool:
        work = {
            (name, column): pool.submit(delays, name, column)
            for name in args.scenarios
            for column in dict.fromkeys(["existing", *args.controllers])
            if name in PUBLIC or column in EVERYWHERE
        }
        print("| Scenario | Controller | Delay, s | Against existing, % |\n|---|---|---|---|")
        for (name, column), job in work.items():
            ours, existing = np.array(job.result()), np.array(work[name, "existing"].result())
            against = interval(t_interval(100 * (ours - existing) / existing.mean()))
            print(
                f"| {name} | {column} | {interval(t_interval(ours))} | {against} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
