"""This module restores the run folders of formats 1 and 2, and has the commands that made them."""

import shutil
from pathlib import Path

from sweeps.driver.recordings import request_recordings
from sweeps.driver.run_state import RunState
from sweeps.driver.scoring import EpisodeScorer, Rescoring
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.ppo.trainer import PPOTrainer
from sweeps.problems import load_problem
from sweeps.problems.base import Watchable
from sweeps.search.trial_store import open_verified_storage
from sweeps.storage.definition import read_definition_file
from sweeps.storage.policy import read_policy
from sweeps.storage.run_folder import RunFolder
from sweeps.training.evaluator import Evaluator
from tests.helpers.scenarios import CASES

_FIXTURES = Path(__file__).parents[1] / "fixtures"
CONF = Path(__file__).parents[2] / "conf"
_MLFLOW_IDS = ("mlflow_run_id", "mlflow_experiment_id")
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


_ONE_PROCESS = "cluster.concurrent_trials=1 cluster.runners=0"
_QUEUES = "scenario=gym model.hidden=[8] ppo.train_batch_size=100 budget.steps=200"
WITH_SECRET, OLD_SECRET = "smoke-Queues-78bd0b", "made-up-old-token"
_SCALES = (
    "run -m name=y scenario.scale=1,1.2 ppo.lr=0.001 scenario.end=120 model.hidden=[8] "
    "budget.steps=240 evaluation.count=1 evaluation.episodes=1 finals.enabled=false "
    "baselines.tuning_episodes=0"
)
FORMAT_2 = {
    "tuned": f"run sweep=smoke name=tuned {_SMALL} budget.trials=3 budget.steps=480 "
    "finals.enabled=true baselines.tuning_episodes=3",
    "longer": "run extends=tuned name=longer budget.steps=720 finals.enabled=false",
    "stopped": f"run sweep=smoke name=stopped {_SMALL} budget.steps=2400 evaluation.count=4 "
    "baselines.tuning_episodes=0 search.pruner=none",
    "merge": "run sweep=merge name=merge scenario.episode_steps=100 ppo.train_batch_size=100 "
    "budget.steps=200 budget.trials=2 evaluation.count=1 evaluation.episodes=1 model.hidden=[8] "
    "finals.enabled=false baselines.tuning_episodes=0",
    WITH_SECRET: f"run sweep=smoke {_QUEUES} scenario.env=feed:Queues "
    "scenario.env_config.api_key=${oc.env:FEED} ppo.normalize_observations=true",
    "wrapped": f"run sweep=smoke name=wrapped {_QUEUES} scenario.env=feed:normalized "
    "budget.trials=1",
    "calibrated": "run sweep=smoke name=calibrated scenario.end=400 model.hidden=[8] "
    "scenario.sumocfg=calibrator-clears-queue/a.sumocfg budget.steps=240 ppo.train_batch_size=60 "
    "baselines.tuning_episodes=0 finals.enabled=true finals.top=1 finals.seeds=2 finals.episodes=2",
    "y-1": _SCALES,
    "y-1-2": _SCALES,
}


def restore(name, folder):
    """Copy a stored run into `folder`/runs and its input files into `folder`. Return the copy."""
    source = _FIXTURES / ("format-1" if name == "s" else f"format-1-runs/{name}")
    if name in FORMAT_2:
        source, case = _FIXTURES / "format-2" / name, "calibrator-clears-queue"
        folder.mkdir(exist_ok=True)
        shutil.copy(_FIXTURES / "format-2/feed.py", folder)
        shutil.copytree(CASES / case, folder / case, dirs_exist_ok=True)
    return shutil.copytree(source, folder / "runs" / name)


def command(name):
    """Return the arguments of the command that made a stored run."""
    return (f"{FORMAT_2[name]} {_ONE_PROCESS}" if name in FORMAT_2 else COMMANDS[name]).split()


def open_run_state(path):
    """Open a run folder as the driver would, and return its RunState and its problem."""
    folder = RunFolder(path)
    stored = read_definition_file(folder)
    config = stored.definition.config
    problem = load_problem(config.scenario, secrets={"scenario.env_config.api_key": "any"})
    protocol = EvaluationProtocol(stored.definition, problem, stored.scenario_digest)
    return RunState(folder, open_verified_storage(folder), protocol, problem), problem


def bring_up_to_date(path):
    """Upgrade a run folder, score its missing episodes without Ray, and return its SweepState."""
    run_state, problem = open_run_state(path)

    def run(request):
        request.done(Evaluator(PPOTrainer()).run(problem, request.run, request.episode))

    for record in (*run_state.sweep_state().trials, *run_state.sweep_state().records):
        if record.needs_rescoring:
            Rescoring(run_state, record).request_episodes(run)
    (scorer := EpisodeScorer(run_state, run)).request_missing(run_state.sweep_state())
    if run_state.folder.policy.exists():
        scorer.request_delivered(policy := read_policy(run_state.folder.policy))
        if run_state.sweep_state().verdict and isinstance(problem, Watchable):
            request_recordings(run_state, policy, run)
    run_state.save_scores()
    return run_state.sweep_state()


def without_mlflow_ids(fields):
    """Return these JSON fields without the MLflow ids, which differ between databases."""
    return {key: value for key, value in fields.items() if key not in _MLFLOW_IDS}


def later_conf(folder):
    """Copy the shipped config files with changed defaults, as a later release might have them.

    Return the folder that holds the copied package `sweeps_conf`.
    """
    conf = shutil.copytree(CONF, folder / "later" / "sweeps_conf")
    sweep = (conf / "sweep/lr_entropy.yaml").read_text().replace("2e-4, 2e-2", "1e-3, 5e-2")
    sweep = sweep.replace("  space:\n", "  space:\n    ppo.lambda_: interval(0.5, 0.9)\n")
    (conf / "sweep/lr_entropy.yaml").write_text(f"{sweep}evaluation:\n  count: 4\n")
    return conf.parent


def contains(later, earlier):
    """Return whether the JSON value `later` has everything that `earlier` has."""
    if isinstance(earlier, dict):
        return all(key in later and contains(later[key], value) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(contains, later, earlier))
    return later == earlier or (isinstance(earlier, float) and abs(later - earlier) < 1e-9)
