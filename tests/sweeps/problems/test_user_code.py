"""These tests run the environments and models of `tests/user_code`, in this process."""

import shutil
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import traci.main

from sweeps.cli import main
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.driver.preflight import preflight
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.learner import Learner
from sweeps.ppo.trainer import PPOTrainer, try_model
from sweeps.problems import load_problem
from sweeps.problems.user_code.working_dir import UserCodeError, UserFiles
from sweeps.training.evaluator import Episode, Evaluator, score_episode
from tests.helpers import scenarios
from tests.helpers.user_training import COPY, QUICK, edit, load, train

pytestmark = pytest.mark.usefixtures("user_code_cwd")


@pytest.mark.parametrize(
    ("line", "least"),
    [
        (COPY, 10),
        (f"{COPY} scenario.env_config.actions=multi", 10),
        (f"{COPY} scenario.env_config.actions=binary", 10),
        (f"{COPY} scenario.env_config.actions=box", 8.5),
        ("scenario.env=envs:Unlike scenario.env_config.large=3", 15),
        ("scenario.env=envs:Masked scenario.max_episode_steps=10", 10),
        ("scenario.env=turns:Turns", 10),
        (f"{COPY} model=custom model.module=modules:Module model.args.width=8", 10),
        (f"{COPY} model=custom model.module=models:OnlyAnActor model.args.outputs=2", 10),
        (
            f"{COPY} scenario.env_config.actions=box model.module=models:OnlyAnActor "
            "model.args.outputs=2",
            8,
        ),
    ],
)
def test_every_kind_of_environment_action_and_model_learns_and_exports(line, least):
    problem, policy = train(f"{QUICK} {line}")
    assert problem.score(policy, 1)["return"] >= least > problem.score("random", 1)["return"]


def test_a_policy_acts_in_the_users_environment_as_it_is():
    from tests.user_code.turns import Turns

    act, env, earned = train(f"{QUICK} scenario.env=turns:Turns")[1].acting_in(Turns()), Turns(), 0
    observations, _ = env.reset()
    while observations:
        observations, rewards, *_ = env.step(act(observations))
        earned += sum(rewards.values())
    assert earned == 10
    env = gymnasium.make("FrozenLake-v1")
    act = train("scenario.env=FrozenLake-v1 budget.steps=100 ppo.train_batch_size=100")[1]
    assert act.acting_in(env)(env.reset()[0]) in env.action_space


@pytest.mark.slow
def test_cartpole_is_solved_with_the_defaults():
    problem, policy = train("scenario.env=CartPole-v1")
    assert np.mean([problem.score(policy, seed)["return"] for seed in range(10)]) >= 475


@pytest.mark.long
@pytest.mark.slow
def test_sumo_rls_environment_trains_unmodified(tiny, monkeypatch):
    # TraCI would wait a whole second for SUMO at each reset.
    monkeypatch.setattr(traci.main, "time", SimpleNamespace(sleep=lambda s: time.sleep(s / 5)))
    shutil.copytree(tiny.parent, "net")
    (net,), (routes,) = (list(Path().glob(f"net/*.{kind}.xml")) for kind in ("net", "rou"))
    values = f"net_file={net} route_file={routes} num_seconds=200 sumo_warnings=false"
    problem, policy = train(
        f"scenario.env=sumo_rl:parallel_env {QUICK} budget.steps=600 ppo.gamma=0.8 "
        "scenario.objective=system_total_waiting_time scenario.direction=min "
        "scenario.aggregate=mean " + " ".join(f"scenario.env_config.{v}" for v in values.split())
    )
    learned, random = (problem.score(controller, 1) for controller in (policy, "random"))
    assert learned["episode_steps"] == 40
    assert learned["system_total_waiting_time"] < random["system_total_waiting_time"]


def test_several_objectives_may_be_nested_values_of_info():
    objectives = "scenario.objective=[rewards.hit,return,rewards.by lane.left]"
    words = [COPY, "scenario.env_config.nests=true", "scenario.aggregate=sum", objectives]
    config = compose_sweeps(["scenario=gym", *words, "scenario.direction=[max,max,min]"])[0].config
    problem = load_problem(config.scenario)
    hits, total, left = map(problem.score("random", 1).get, problem.objective.metrics)
    assert hits == total > 0 and left == 20 and problem.objective.others[1].direction == "min"
    _, mistaken = load(f"{COPY} {words[1]} scenario.objective=rewards.hits scenario.direction=max")
    with pytest.raises(UserCodeError, match=r"Did you mean rewards\.hit"):
        mistaken.score("random", 1)


def test_an_info_value_is_the_objective_and_no_state_outlives_an_environment():
    named = f"{COPY} scenario.direction=min scenario.objective"
    scores = load(f"{named}=episodes")[1].score, load(f"{named}=episodes")[1].score
    assert [score("random", 1)["episodes"] for score in scores] == [1, 1]
    config = compose_sweeps(
        ["scenario=gym", COPY, *named.split()[1:2], "scenario.objective=miss rate"]
    )
    config = config[0].config
    for aggregate, steps in (("sum", 1), ("mean", 10)):
        config.scenario.aggregate = aggregate
        scores = load_problem(config.scenario).score("random", 1)
        assert steps * scores["miss_rate"] == pytest.approx(10 - scores["return"])


def test_code_and_files_travel_and_a_change_to_them_is_another_sweep(user_code_cwd, monkeypatch):
    Path("data").mkdir(), Path("data/steps é.txt").write_text("7")
    Path("helper.py").write_text("STEPS = int(open('data/steps é.txt').read())", "utf-8-sig")
    with pytest.raises(UserCodeError, match=r"(?s)helper.py, line 1.*list it in scenario.files"):
        load(COPY)[1].score("random", 1)
    problem = load(f"{COPY} scenario.files=[data]")[1]
    assert set(problem.user_files.contents) == {"envs.py", "helper.py", "data/steps é.txt"}
    Path("data/steps é.txt").write_text("8")
    assert load(f"{COPY} scenario.files=[data]")[1].digest() != problem.digest()
    monkeypatch.chdir(user_code_cwd.parent), shutil.rmtree(user_code_cwd)
    assert problem.score("random", 1)["episode_steps"] == 7


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import time", "import tiem", "No module named 'tiem'"),
        ("import gymnasium", "import gym", "That is the old Gym"),
        ("class Copy(gymnasium.Env):", "class Copy(", "SyntaxError"),
        ("self.left -= 1", "self.left /= 0", "ZeroDivisionError"),
        ("def reset(self, *, seed=None, options=None)", "def reset(self)", "old Gym API"),
        ("def step(self, action):", "def step(self, _): return 0, 0, 0, {}\n", "old Gym API"),
        (
            "def step(self, action):",
            "def step(self, _): return [0, 3], 0, 0, 0, {}\n",
            "the observation[1] is 3, but its space allows -1 to 1",
        ),
        (
            "def step(self, action):",
            "def step(self, _): return [0, 0], np.nan, 0, 0, {}\n",
            "returns the reward",
        ),
    ],
)
def test_a_broken_environment_exits_with_2_and_the_users_line(old, new, message, capsys):
    line = edit("envs.py", old, new + "    def unused(self):" * new.endswith("\n"))
    assert main(["run", "scenario=gym", COPY]) == 2
    printed = " ".join(capsys.readouterr().err.split())
    assert message in printed and "Traceback" not in printed
    assert f" envs.py, line {line}" in f" {printed}" or message == "SyntaxError"
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "scenario.env is not set"),
        ("scenario.env=envs.py:Copy", "scenario.env=my_file:MyEnv"),
        ("scenario.env=envs:Cpoy", "Did you mean Copy?"),
        ("scenario.env=env:Copy", "neither env.py in the current folder nor installed"),
        ("scenario.env=CartPol-v1", "CartPole"),
        ("scenario.env=envs:Unlike", "missing a required argument: 'large'"),
        (f"{COPY} scenario.files=[nte]", "matches nothing"),
        (f"{COPY} scenario.objective=episodes", "scenario.direction=min or max"),
        (f"{COPY} scenario.objective=episode scenario.direction=min", "Did you mean episodes?"),
        (f"{COPY} scenario.lanes=2", "highway"),
        (f"{COPY} model=custom", "model.module is not set"),
        (
            f"{COPY} model.module=models:OnlyAnActor model.args.outputs=3",
            "models.py, line 17: OnlyAnActor.forward gives logits of shape (7, 3)",
        ),
    ],
)
def test_wrong_settings_exit_with_2_and_the_way_out(line, message, capsys):
    assert main(["run", "scenario=gym", *line.split()]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class M: pass", "must be a torch.nn.Module"),
        ("class M(nn.Linear): pass", "missing a required argument: 'in_features'"),
        (
            """
            class M(nn.Linear):
                def __init__(self): super().__init__(2, 2)
                def forward(self, x): return super().forward(x), x
            """,
            r"values of shape \(7, 2\)",
        ),
        (
            """
            class M(nn.Linear):
                def __init__(self): super().__init__(2, 2)
                def forward(self, x): return super().forward(x).detach()
            """,
            "computed with torch",
        ),
    ],
)
def test_a_model_that_cannot_train_is_refused(source, message):
    Path("mine.py").write_text("from torch import nn\n" + textwrap.dedent(source))
    config, problem = load(f"{COPY} model.module=mine:M")
    with pytest.raises(UserCodeError, match=message):
        try_model(problem, config)


def test_a_fault_that_only_some_searched_values_cause_does_not_stop_the_sweep():
    (some,) = compose_sweeps(["scenario=gym", COPY, "scenario.env_config.fragile=true,false"], True)
    checked = preflight(some)
    baseline = Episode("random", 1, checked.definition.baseline_config)
    assert (
        Evaluator(PPOTrainer()).run(checked.problem, score_episode, baseline).value["episode_steps"]
        == 10
    )
    (every,) = compose_sweeps(["scenario=gym", COPY, "scenario.env_config.fragile=1,2"], True)
    with pytest.raises(UserCodeError, match="it broke"):
        preflight(every)


@pytest.mark.parametrize(
    ("parameters", "size"),
    [
        ("render_mode=None, **more", "more['size']"),
        ("size=5", "size"),
        ("settings", "settings['size']"),
        ("env_config=None, render_mode=None", "env_config['size']"),
        ("cfg={'size': 1}", "cfg['size']"),
        ("cfg='a.sumocfg', size=5", "cfg == 'a.sumocfg' and size"),
        ("cfg=None, size=5", "cfg is None and size"),
        ("config: str | None = None, **more", "config is None and more['size']"),
        ("cfg=None, **more", "cfg is None and more['size']"),
        ("cfg=None, render_mode=None", "cfg['size']"),
        ("config: 'str | dict' = None", "config['size']"),
        ("config=None, size=5", "size == 9 and config['size']"),
        ("config, size=5", "size == 9 and config['size']"),
    ],
)
def test_env_config_reaches_every_kind_of_constructor(parameters, size):
    Path("mine.py").write_text(
        f"import envs\ndef make({parameters}):\n    assert {size} == 9\n    return envs.Masked()"
    )
    problem = load("scenario.env=mine:make scenario.env_config.size=9")[1]
    problem.make_env().close()


def test_an_episode_ends_with_its_last_agent_and_spaces_may_come_from_methods():
    edit("turns.py", '{"__all__": over}', "dict.fromkeys(self.agents, over)")
    for kind in ("observation", "action"):
        edit("turns.py", f"self.{kind}_spaces = dict.fromkeys(self.agents, ", "(")
        with Path("turns.py").open("a") as source:
            source.write(f"\n    def get_{kind}_space(self, agent): return spaces.Discrete(2)\n")
    problem = load("scenario.env=turns:Turns scenario.max_episode_steps=50")[1]
    assert problem.score("random", 1)["episode_steps"] == 10


def test_an_action_at_its_bound_stays_inside_a_float64_space():
    edit("envs.py", "Box(9.0, 11.0, (2, 1))", "Box(-0.1, 0.1, (2, 1), np.float64)")
    problem = load(f"{COPY} scenario.env_config.actions=box")[1]
    assert problem.score(lambda _: np.full((1, 2), 0.1, np.float32), 1)["episode_steps"] == 10


def test_a_models_files_travel_and_nothing_that_it_leaves_reaches_the_next_trial():
    Path("given.txt").write_text("given")
    Path("mine.py").write_text(
        textwrap.dedent("""
        import os, torch
        built = []
        class M(torch.nn.Linear):
            def __init__(self):
                super().__init__(5, 1)
                assert not built and open("given.txt").read() == "given"
                built.append(os.mkdir("made")), open("given.txt", "w").write("taken!")
        """)
    )
    config = compose_sweeps(
        ["scenario=highway", "model.module=mine:M", "scenario.files=[given.txt]"]
    )
    config, runner = config[0].config, EnvRunner()
    problem = load_problem(config.scenario, [config])
    for _ in range(2):
        spaces = runner.start_trial(problem, config)
        with problem.user_files.entered():
            Learner(spaces, config, torch.device("cpu"), find=problem.user_files.find)
    runner.close()


def test_sumo_runs_in_the_copy_with_the_wizards_files_and_its_outputs(wizard, tmp_path):
    net = shutil.copytree(wizard.parent, Path("net"))
    (net / "missing.view.xml").write_text("<viewsettings/>"), (net / "edges").mkdir()
    (net / "output.add.xml").write_text('<add><edgeData id="all" file="edges/all.xml"/></add>')
    Path("out").mkdir(), Path("logs").mkdir(), Path("out/trips.xml").write_text("<tripinfos/>")
    Path("mine.py").write_text(f"NAMES = 'net/{wizard.name}', 'out/trips.xml', f'logs/{{1}}.csv'")
    user_files = UserFiles.collect(Path.cwd(), ["mine:Env"])
    assert {"out", "logs"} <= set(user_files.folders) and "out/trips.xml" not in user_files.contents
    command = ["-c", str(net / wizard.name), "--tripinfo-output", "out/trips.xml", "--end", "5"]
    scenarios.tool("sumo", user_files.write(tmp_path / "copy"), command)

    Path(made_later := "net/osm.bus.trips.xml").unlink()
    assert {*UserFiles.collect(Path.cwd(), ["mine:Env"]).contents} == {*user_files.contents} - {
        made_later
    }


def test_a_first_parameter_called_cfg_keeps_its_default(user_code_cwd):
    shutil.copytree(scenarios.CASES / "env-first-parameter-cfg", user_code_cwd, dirs_exist_ok=True)
    lines = ("", "scenario.env_config.steps=3")
    problems = [load(f"scenario.env=crossing:Crossing {line}")[1] for line in lines]
    assert [problem.score("random", 1)["episode_steps"] for problem in problems] == [20, 3]
    Path("mine.py").write_text("def make(net_file=None): ...")
    with pytest.raises(UserCodeError, match=r"does not fit scenario\.env_config"):
        load("scenario.env=mine:make scenario.env_config.size=9")[1].score("random", 1)


@pytest.mark.parametrize(
    ("name", "other"),
    [("traffic_env", "a package of traffic-sweeps"), ("queue", "a module of Python")],
)
def test_a_module_that_another_would_hide_is_named(name, other, capsys):
    shutil.copy("envs.py", f"{name}.py")
    assert main(["inspect", "scenario=gym", f"scenario.env={name}:Copy"]) == 2
    assert f"Your {name}.py has the same name as {other}" in capsys.readouterr().err
