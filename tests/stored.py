"""Run folders that the first release wrote, and the commands that made them."""

import shutil
from pathlib import Path

_FIXTURES = Path(__file__).parent / "fixtures"
CONF = Path(__file__).parents[1] / "conf"
_OF_ONE_INVOCATION = ("mlflow_run_id", "mlflow_experiment_id")
_SMALL = "scenario.end=120 model.hidden=[8] finals.top=1 finals.seeds=2 finals.episodes=2"
STOPPED = "lr_entropy-arterial-d27f8d"
COMMANDS = {
    "s": "run sweep=smoke name=s scenario.end=200 model.hidden=[8] budget.steps=4000 "
    "evaluation.count=4",
    "finished": f"run sweep=smoke name=finished {_SMALL} budget.trials=3 budget.steps=480 "
    "finals.enabled=true",
    "seeds": f"run -m seed=1,2 scenario.yellow_s=2,5 name=seeds {_SMALL} budget.steps=240 "
    "evaluation.count=1 evaluation.episodes=1",
    STOPPED: f"run sweep=lr_entropy {_SMALL} budget.steps=1440 budget.trials=4",
    "highway": "run sweep=highway name=highway scenario.episode_steps=100 ppo.train_batch_size=100 "
    "budget.steps=200 budget.trials=2 evaluation.count=1 evaluation.episodes=1 model.hidden=[8] "
    "finals.top=1 finals.seeds=2 finals.episodes=2",
}


def restore(name, folder):
    """Copy one into `folder`/runs."""
    source = _FIXTURES / ("format-1" if name == "s" else f"format-1-runs/{name}")
    return shutil.copytree(source, folder / "runs" / name)


def command(name):
    return COMMANDS[name].split()


def lasting(fields):
    return {key: value for key, value in fields.items() if key not in _OF_ONE_INVOCATION}


def later_conf(folder):
    """Shipped files as a later release might have them."""
    conf = shutil.copytree(CONF, folder / "later" / "sweeps_conf")
    sweep = (conf / "sweep/lr_entropy.yaml").read_text().replace("2e-4, 2e-2", "1e-3, 5e-2")
    sweep = sweep.replace("  space:\n", "  space:\n    ppo.lambda_: interval(0.5, 0.9)\n")
    (conf / "sweep/lr_entropy.yaml").write_text(f"{sweep}evaluation:\n  count: 4\n")
    return conf.parent


def holds(later, earlier):
    """Whether later JSON has all that the earlier had."""
    if isinstance(earlier, dict):
        return all(key in later and holds(later[key], value) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(holds, later, earlier))
    return later == earlier or (isinstance(earlier, float) and abs(later - earlier) < 1e-9)
