"""These tests are contracts for the private names that we use of other libraries.

Each fails, and says what to change, when an upgrade changes such a name. libsumo's contract is in
tests/traffic_env.
"""

import ast
import inspect
from pathlib import Path

import optuna
import pytest
import traci.connection

import sweeps
from sweeps.cluster.jobs import Jobs
from sweeps.config.hydra_internals import create_loader, override_parser, plain_value
from sweeps.errors import BadInput
from sweeps.search.samplers import SAMPLERS, Draw
from sweeps.tracking import mlflow_database

PLACES = {
    "cluster/connect.py": {
        *("ray._private.state", "_temp_dir", "_internal_kv_get", "_internal_kv_put")
    },
    "cluster/jobs.py": {"_do_request"},
    "cluster/tune_adapter.py": {
        *("_cleanup_cached_actors", "_staged_trials", "_unstage_trial_with_resources"),
        *("_trial_to_actor", "_actor_manager"),
    },
    "config/hydra_internals.py": {
        *("hydra._internal.config_loader_impl", "hydra._internal.config_search_path_impl"),
        *("hydra._internal.grammar", "_convert_value"),
    },
    "ppo/loss.py": {"_update_module_kl_coeff", "_make_module"},
    "problems/user_code/env.py": {"_connections"},
    "rllib/internals.py": {
        *("_make_worker", "_remote_config", "_policy_class", "_logdir", "_counters"),
        *("_get_env_id_and_creator", "_train_batch_size_per_learner", "_rl_module_spec"),
        *("_env_to_module_connector", "_learner_thread"),
    },
    "tracking/mlflow_database.py": {
        *("_metric_objs", "_get_schema_version", "_get_latest_schema_revision"),
        "_all_tables_exist",
    },
}
"""For each file, the private names that it reads. `samplers.py` only overrides one of Optuna's."""


def private_names_by_file():
    """Yield each file of `sweeps/` that uses other libraries' private names, with those names."""
    root = Path(sweeps.__file__).parent
    trees = {path: list(ast.walk(ast.parse(path.read_text()))) for path in root.rglob("*.py")}
    nodes = [node for tree in trees.values() for node in tree]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
    ours |= {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    ours |= {"_replace", "_asdict", "_exit"}  # Python documents these.
    for path, tree in trees.items():
        names = {n.module for n in tree if isinstance(n, ast.ImportFrom) and "._" in n.module}
        for node in tree:
            name = getattr(node, "attr", None) or (isinstance(node, ast.keyword) and node.arg) or ""
            is_super = ast.unparse(getattr(node, "value", node)) == "super()" if name else False
            if (
                name.startswith("_")
                and not name.startswith("__")
                and (is_super or name not in ours)
            ):
                names.add(name)
        if names:
            yield str(path.relative_to(root)), names


def parameters(owner, name):
    """Return the names of a function's parameters, or none if `owner` has no such function."""
    return list(inspect.signature(getattr(owner, name, lambda: None)).parameters)


def test_private_names_are_used_only_in_their_librarys_file():
    assert dict(private_names_by_file()) == PLACES, (
        "Put a library's private name into that library's file, list it in PLACES, and give it a "
        "contract in this file."
    )


def test_tune_can_drop_idle_actors_and_unstage_a_trial():
    from ray.tune.execution.tune_controller import TuneController
    from ray.tune.experiment.trial import _TemporaryTrialState

    assert "force_all" in parameters(TuneController, "_cleanup_cached_actors"), (
        "TuneAdapter frees an idle trial's CPUs with _cleanup_cached_actors(force_all=True)."
    )
    why = "TuneAdapter unstages a pending trial before it stops it, or Tune keeps an idle actor."
    assert parameters(TuneController, "_unstage_trial_with_resources") == ["self", "trial"], why
    assert "_staged_trials" in TuneController.__init__.__code__.co_names, why
    assert {"_trial_to_actor", "_actor_manager"} <= {*TuneController.__init__.__code__.co_names}, (
        "TuneAdapter asks Tune's actor manager whether a pending trial has its resources."
    )
    assert hasattr(_TemporaryTrialState(), "ray_actor"), (
        "TuneAdapter reaches a trial's actor through trial.temporary_state.ray_actor."
    )


def test_tunes_actor_manager_tells_of_started_actors_and_handles_one_event():
    from ray.air.execution._internal import RayActorManager

    assert parameters(RayActorManager, "is_actor_started") == ["self", "tracked_actor"]
    assert "timeout" in parameters(RayActorManager, "next"), (
        "While Tune has no trial, TuneAdapter lets it free the resources of a stopped actor."
    )


def test_ray_tells_each_nodes_free_resources_and_takes_our_limits():
    import ray
    from ray._private import state
    from ray.experimental import internal_kv

    assert callable(getattr(state, "available_resources_per_node", None)), (
        "SweepRegistry.unreserved_cpus needs each node's free CPUs."
    )
    for function in (internal_kv._internal_kv_get, internal_kv._internal_kv_put):
        assert "namespace" in inspect.signature(function).parameters, (
            "SweepRegistry keeps each sweep's claim in Ray's key-value store."
        )
    for option in ("_temp_dir", "_memory"):
        assert f'"{option}"' in inspect.getsource(ray.init), (
            f"Embedded Ray is started with {option}, which ray.init no longer reads."
        )


def test_rays_job_client_sends_its_requests_with_our_timeout(monkeypatch):
    timeouts = []

    def refuse(*_, timeout=None, **__):
        timeouts.append(timeout)
        raise ConnectionError

    monkeypatch.setattr("requests.request", refuse)
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "")  # So that the test restores it.
    with pytest.raises(BadInput, match="No Jobs API answers"):
        Jobs("http://127.0.0.1:9")
    assert timeouts and all(timeouts), "Ray's client no longer sends through _do_request."


def test_rllibs_learner_adapts_the_kl_coefficient_and_builds_on_our_device():
    from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
    from ray.rllib.core.learner.learner import Learner

    wanted = ["self", "module_id", "config", "kl_loss"]
    assert parameters(PPOTorchLearner, "_update_module_kl_coeff") == wanted, (
        "PPOLoss.adapt_kl_coeff calls this method."
    )
    why = "PPOLoss chooses the device by setting _device in _make_module."
    assert "_make_module()" in inspect.getsource(Learner.build), why
    assert "self._device" in inspect.getsource(PPOTorchLearner._map_module_to_device), why


def test_rllib_lets_us_place_its_runners_and_read_a_whole_config():
    from ray.rllib.algorithms.algorithm import Algorithm
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
    from ray.rllib.env.env_runner_group import EnvRunnerGroup
    from ray.tune.registry import _global_registry

    why = "build_algorithm starts the runners in a subclass of EnvRunnerGroup."
    assert "worker_index" in parameters(EnvRunnerGroup, "_make_worker"), why
    names = set(EnvRunnerGroup.__init__.__code__.co_names)
    assert {"_remote_config", "_policy_class", "_logdir"} <= names, why
    assert "= EnvRunnerGroup(" in inspect.getsource(Algorithm.setup), why
    assert parameters(Algorithm, "_get_env_id_and_creator") == ["env_specifier", "config"], (
        "Update env_creator."
    )
    assert "_counters" in Algorithm.__init__.__code__.co_names, "Update agent_steps_sampled."
    assert hasattr(_global_registry, "_prefix"), "Update use_private_registry."
    hidden = {"_train_batch_size_per_learner", "_rl_module_spec", "_model_config"}
    assert hidden | {"_env_to_module_connector"} <= set(vars(AlgorithmConfig())), (
        "rllib/internals.py reads what the user gave a config from these attributes."
    )


def test_rllibs_learner_threads_can_be_guarded_and_stopped():
    from ray.rllib.algorithms.impala import IMPALA, impala_learner

    why = "Update wrap_threads_update."
    assert "_learner_thread" in impala_learner.IMPALALearner.build.__code__.co_names, why
    assert "_update_method" in impala_learner._LearnerThread.step.__code__.co_names, why
    assert "_learner_thread" in IMPALA.setup.__code__.co_names, "Update stop_algorithm."


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_optunas_qmc_sampler_asks_us_for_its_place_in_the_sequence():
    space = {"x": optuna.distributions.FloatDistribution(0, 1)}

    def draw(index):
        sampler = SAMPLERS["qmc"].make(Draw(space, index, 0, 0, False))
        return optuna.create_study(sampler=sampler).ask(space).params["x"]

    assert draw(1) == draw(1) != draw(2), "QMCSampler no longer calls _find_sample_id."


def test_hydras_loader_and_grammar_work_without_the_global_hydra():
    from hydra.core.plugins import Plugins

    Plugins.instance()
    loader = create_loader([("hydra", "pkg://hydra.conf")])
    assert "default" in loader.get_group_options("hydra/output"), "Update create_loader."
    values = override_parser().parse_override("a=choice(null,['b c'])").sweep_iterator()
    assert [plain_value(value) for value in values] == [None, ["b c"]], (
        "Update override_parser, whose choice() takes null, or plain_value, which unquotes."
    )


def test_mlflow_tells_a_metrics_last_step_and_a_databases_schema(output_dir):
    from mlflow.store.db import utils

    client = mlflow_database.open_client(None, output_dir)
    run_id = client.create_run("0").info.run_id
    client.log_metric(run_id, "m", 1.0, step=7)
    run = client.get_run(run_id)
    assert hasattr(run.data, "_metric_objs"), "latest_steps reads RunData._metric_objs."
    assert mlflow_database.latest_steps(run) == {"m": 7}
    why = "require_no_migration compares a database's schema with MLflow's through this function."
    assert parameters(utils, "_get_schema_version") == ["engine"], why
    assert parameters(utils, "_all_tables_exist") == ["engine"], why
    assert callable(getattr(utils, "_get_latest_schema_revision", None)), why


def test_traci_keeps_its_connections_by_label():
    assert isinstance(getattr(traci.connection, "_connections", None), dict), (
        "UserEnv closes leftover simulations through traci.connection._connections."
    )
