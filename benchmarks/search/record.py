"""Record the learning curves that `BENCH=search` replays: ppo_full's space on a busy junction."""

import json
import multiprocessing
import tempfile
from pathlib import Path

import optuna

from benchmarks.training import LocalTrainer
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.problems import load_problem
from sweeps.search.samplers import decode, distribution_of
from tests.helpers import scenarios

TABLE = Path(__file__).with_name("junction.json")
SETTINGS, TRAINING_SEEDS, TRAFFIC_SEEDS = 40, (1, 2), (1, 2, 3)
STEPS, EVAL_POINTS, PERIOD_S = 5760, 6, 1200
PER_HOUR = {"left": 1050, "right": 850, "bottom": 650, "top": 500}
TURNS = (0.7, 0.15, 0.15)


def junction(folder):
    """Build a junction of four two-lane arms, with more traffic than its fixed plan can serve."""
    grid = "--grid --grid.number 1 --grid.attach-length 250 --default.lanenumber 2"
    scenarios.tool("netgenerate", folder, f"{grid} --tls.set A0 --no-turnarounds -o n.xml".split())
    arms = ["left", "bottom", "right", "top"]
    flows = [
        f'<flow id="{arm}{turn}" end="{PERIOD_S}" period="exp({share * PER_HOUR[arm] / 3600:.5f})"'
        f' from="{arm}0A0" to="A0{arms[(index + turn) % 4]}0" departLane="best" departSpeed="max"/>'
        for index, arm in enumerate(arms)
        for turn, share in zip((2, 1, 3), TURNS, strict=True)
    ]
    (folder / "r.xml").write_text(f"<routes>{''.join(flows)}</routes>")
    return scenarios.write_config(
        folder / "junction.sumocfg", net_file="n.xml", route_files="r.xml", end=PERIOD_S
    )


def settings(definition):
    """Return the defaults, followed by points of a Sobol sequence."""
    study = optuna.create_study(sampler=optuna.samplers.QMCSampler(scramble=True, seed=0))
    space = {key: distribution_of(dimension) for key, dimension in definition.space.items()}
    drawn = [study.ask(space).params for _ in range(SETTINGS + 1)][1:]  # The first is unseeded.
    decoded = [{key: decode(definition.space[key], p[key]) for key in space} for p in drawn]
    return [definition.defaults, *decoded]


def curve(config):
    """Train one setting, and return its delay at each evaluation point on each traffic seed."""
    trainer, problem, policies = LocalTrainer(config), load_problem(config.scenario), []
    for eval_point in range(1, EVAL_POINTS + 1):
        while trainer.steps < eval_point * STEPS // EVAL_POINTS:
            trainer.train()
        policies.append(trainer.policy())
    trainer.runner.close()  # While it holds libsumo, episodes would run on TraCI.
    delays = [
        [round(problem.score(policy, seed)["delay_s"], 2) for seed in TRAFFIC_SEEDS]
        for policy in policies
    ]
    print(config.seed, [round(sum(row) / len(row)) for row in delays], flush=True)
    return delays


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        words = [f"scenario.sumocfg={junction(Path(folder))}", f"budget.steps={STEPS}"]
        (definition,) = compose_sweeps(["sweep=ppo_full", *words])
        problem, points = load_problem(definition.config.scenario), settings(definition)
        baselines = {
            name: [round(problem.score(name, seed)["delay_s"], 2) for seed in TRAFFIC_SEEDS]
            for name in problem.baselines
        }
        print(baselines, flush=True)
        configs = [definition.trial_config(p, seed) for p in points for seed in TRAINING_SEEDS]
        with multiprocessing.get_context("spawn").Pool() as pool:
            curves = iter(pool.map(curve, configs, chunksize=1))
    runs = [{"params": p, "delay_s": [next(curves) for _ in TRAINING_SEEDS]} for p in points]
    about = {"steps": STEPS, "episode_steps": PERIOD_S // 4, "baselines": baselines}
    lines = ",\n".join(map(json.dumps, runs))
    TABLE.write_text(f'{{"about": {json.dumps(about)},\n"settings": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
