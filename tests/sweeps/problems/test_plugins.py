"""These tests cover how a sweep checks, ships, tunes and trusts the user's plug-ins."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import marked
from sweeps.config.schema import Trait
from sweeps.driver import warm_start
from sweeps.driver.outputs import write_baseline_files
from sweeps.driver.preflight import preflight
from sweeps.errors import BAD_INPUT, BadInput
from sweeps.evaluation.baselines import Baselines
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.evaluation.sweep_state import SweepState
from sweeps.evaluation.tunable_weights import weight_scales
from sweeps.models.inference import Policy
from sweeps.policy import load_policy
from sweeps.problems import plugin_checks
from sweeps.storage.policy import SHIPPED, Origin, SavedPolicy, read_policy, save_policy
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import BaselineFile
from sweeps.trainers import problem_for
from tests.helpers.user_training import edit

pytestmark = pytest.mark.usefixtures("user_code_cwd")
STREET = Path(__file__).parents[3] / "examples/plugins/net/street.sumocfg"


@pytest.fixture
def define(tiny):
    return lambda line: compose_sweeps([f"scenario.sumocfg={tiny}", *line.split()], True)[0]


def protocol_of(definition):
    problem = problem_for(definition.config, definition.variants())
    return EvaluationProtocol(definition, problem, problem.digest())


def tune(protocol, scores, measures):
    """Score all that the baselines need with `measures(spec)`, and return them and the new keys."""
    added = []
    while True:
        baselines = Baselines(protocol, dict(scores), {})
        needed = {protocol.key(*each): each[0] for each in baselines.needed_episodes(True)}
        if not (missing := {key: spec for key, spec in needed.items() if key not in scores}):
            return baselines.results(protocol.search_seeds), added
        scores |= {key: measures(spec) for key, spec in missing.items()}
        added += missing


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "scenario.reward=log_delay,lights:fails_later",
            r"  lights.py, line 16, in fails_later\n    return 1 / ",
        ),
        ("scenario.observation=lights:wrong_shape", r"\(lights.py, line 19\) returned an array"),
        ("scenario.reward=lights:rewad", "lights.py has no rewad. Did you mean reward"),
        ("scenario.reward=lights.py:reward", "write my_file:my_name"),
        ("baselines.custom.a=deciders:no_phase", "returned 'green' for light A0"),
        ("baselines.custom.a=deciders:no_default", "gap_s, so give that parameter a default"),
        ("baselines.custom.actuated=deciders:first", "needs another name"),
        ("baselines.custom.a=first", "write my_file:my_name"),
        ("sweep=city scenario.observation=lights:features", "=discharge\\+lights:features"),
        (
            "model.init=rival scenario.observation=discharge+lights:features",
            "model.init=pretrained",
        ),
        (
            "scenario.objective=bus_delay_s",
            "no vehicle of the class bus. Its classes are passenger",
        ),
        ("scenario.limits.tram_delay_s=5", "scenario.limits names tram_delay_s"),
    ],
)
def test_a_mistake_is_refused_before_training(define, line, message):
    with pytest.raises(BAD_INPUT, match=message):
        preflight(define(line))


def test_an_edited_reward_is_another_sweep_and_an_edited_baseline_is_scored_again(define):
    line = "scenario.reward=lights:reward baselines.tuning_episodes=4 baselines.skip=[retimed]"
    without = problem_for(define(line).config).digest()
    definition, scores = define(f"{line} baselines.custom.mine=deciders:busiest"), {}
    assert problem_for(definition.config).digest() == without
    assert set(problem_for(definition.config).user_files.contents) == {"lights.py", "deciders.py"}
    tune(protocol_of(definition), scores, lambda _: {"delay_s": 9.0})
    edit("deciders.py", "argmax", "argmin")
    results, added = tune(protocol_of(definition), scores, lambda _: {"delay_s": 5.0})
    assert {key.controller.baseline for key in added} == {"mine"}
    assert (results["mine"].mean, results["actuated"].mean) == (5, 9)
    edit("lights.py", "/ 10", "/ 20")
    assert problem_for(definition.config).digest() != without


@pytest.mark.parametrize("more", ["", "finetune.episodes=4"])
def test_a_baseline_is_tuned_in_its_ranges_and_within_the_limits(define, more):
    names = "timer=deciders:Timer", "busiest=deciders:busiest", "first=deciders:first"
    line = " ".join(f"baselines.custom.{name}" for name in names)
    line += " baselines.skip=[actuated,max_pressure,retimed] baselines.tuning_episodes=32"

    def measures(spec):
        tuned = spec.controller.tuned
        green_s = tuned.get("green_s", 40) if spec.name == "timer" else 20
        return {"delay_s": green_s - (tuned.get("by") == "wait"), "stops": 100 / green_s}

    protocol = protocol_of(define(f"{line} scenario.limits.stops=existing {more}"))
    results = tune(protocol, {}, measures)[0]
    assert 20 <= results["timer"].tuned["green_s"] < 27
    assert results["busiest"].tuned == {"by": "wait"} and results["busiest"].tuning_episodes < 10
    assert results["first"].tuning_episodes == 0 and results["first"].file is None


def test_own_features_join_the_pretrained_policy_and_change_nothing_yet(define, tmp_path):
    checked = preflight(define("sweep=city scenario.observation=discharge+lights:features"))
    [widened], shipped = checked.initial_policies.values(), read_policy(SHIPPED)
    config = checked.definition.trial_config({})
    problem = checked.problem.configured(config.scenario)
    assert "own_0" in weight_scales(problem.features())
    rows = np.random.default_rng(0).random((9, 4, len(problem.features())), np.float32)
    logits = [
        Policy(each.weights, shipped.config.model).forward_step(seen, seen)[0]
        for each, seen in ((widened, rows), (shipped, np.delete(rows, 3, 2)))
    ]
    assert np.allclose(*logits, atol=1e-5)
    assert not list(warm_start.changed_policy_warnings(checked.initial_policies))
    warm_start.copy_initial_policies(checked.initial_policies, tmp_path)
    copies = warm_start.find_initial_policies(checked.definition, tmp_path)
    assert copies["pretrained"].weights.digest() == shipped.weights.digest()
    widened.weights["direct"][3] = 1
    save_policy(tmp_path / "policy", widened)
    with pytest.raises(BadInput, match=r"add scenario.observation=discharge\+lights:features"):
        preflight(define(f"model.init={tmp_path / 'policy'}"))


def test_a_policy_runs_only_the_features_that_the_user_names(
    cli, user_code_cwd, start_trial, tiny, monkeypatch
):
    monkeypatch.chdir(user_code_cwd)
    values = {"scenario.observation": "lights:features", "scenario.observation_args.near_m": 9}
    config, problem, runner, _, learner = start_trial(**values)
    runner.close()
    code = problem.user_files.source_digest("lights:features")
    origin = Origin("s", "tiny", "trial 0", False, {}, 0, features_code=code)
    save_policy(
        Path("policy"), SavedPolicy(learner.weights(), marked(config, Trait.CARRIED), origin)
    )
    shutil.copy("lights.py", "policy")
    command = ["--controller", "./policy", "--seeds", "1", "--json", f"scenario.sumocfg={tiny}"]
    assert "add scenario.observation=lights:features" in cli("evaluate", *command, status=2)
    assert "add scenario.observation=lights:features" in cli("replay", "policy", status=2)
    scored = json.loads(cli("evaluate", *command, "scenario.observation=lights:features"))
    assert "policy.onnx" in cli("export", "policy") and not scored["warnings"]

    with pytest.raises(BadInput, match=r"lights:features. Import .* observation="):
        load_policy("policy")
    from tests.user_code.lights import features

    policy = load_policy("policy", observation=features)
    with gymnasium.make("traffic_env:TrafficLights-v0", sumocfg=tiny, **policy.scenario) as env:
        observation, info = env.reset(seed=1)
        while "delay_s" not in info:
            observation, *_, info = env.step(policy(observation))
    assert info["delay_s"] == scored["mean"]
    with pytest.raises(BadInput, match="takes 4 features for each phase, and was given 5"):
        policy(np.ones((2, 2, 5)))

    edit("lights.py", "< near_m", "> near_m")
    assert "has changed" in cli("evaluate", *command, "scenario.observation=lights:features")
    with pytest.warns(UserWarning, match="has changed since this policy was trained"):
        load_policy("policy", observation=edit)


def test_a_policy_cannot_name_code_through_other_keys(cli):
    shipped = read_policy(SHIPPED)
    code = {"scenario.reward": "p.x:f", "baselines.custom.a": "p.x:f"}
    save_policy(Path("p"), shipped._replace(settings=shipped.settings | code))
    assert read_policy(Path("p")).settings == shipped.settings

    Path("p/x.py").write_text("def f(light):\n    raise SystemExit")
    for env, arguments in (("TrafficLights-v0", {"reward": "p.x:f"}), ("p.x:f", {})):
        settings = {"scenario.kind": "gym", "scenario.env_config": arguments}
        origin = Origin("s", "s", "trial 0", False, {}, 0, env)
        save_policy(Path("p"), SavedPolicy(shipped.weights, settings, origin))
        assert "trust" in cli("evaluate", "--controller=./p", status=2)


def test_evaluate_scores_a_controller_and_its_tuned_file(cli, user_code_cwd, tiny, monkeypatch):
    monkeypatch.chdir(user_code_cwd)
    BaselineFile("t", {"green_s": 6.0}, {}).save(Path("t.json"))

    def mean(*words):
        printed = cli("evaluate", "--seeds=1", "--json", f"scenario.sumocfg={tiny}", *words)
        return json.loads(printed)["mean"]

    tuned = mean("--controller=t.json", "baselines.custom.t=deciders:Timer")
    assert tuned != mean("--controller=deciders:Timer")
    assert "baselines.custom.t=module:name" in cli("evaluate", "--controller=t.json", status=2)
    for value in ("NaN", '"6"', "99"):
        Path("T.JSON").write_text(Path("t.json").read_text().replace("6.0", value))
        words = ["--controller=T.JSON", "baselines.custom.t=deciders:Timer"]
        assert "holds no settings" in cli("evaluate", *words, status=2)


def test_a_baselines_file_keeps_its_defaults_and_notices_an_edit(
    cli, define, user_code_cwd, tiny, monkeypatch
):
    monkeypatch.chdir(user_code_cwd)
    own, folder = "baselines.custom.t=deciders:Timer", RunFolder(Path("run"))

    def write():
        skipped = "baselines.skip=[actuated,max_pressure,retimed] baselines.tuning_episodes=0"
        protocol, scores = protocol_of(define(f"{own} {skipped}")), {}
        tune(protocol, scores, lambda _: {"delay_s": 9.0})
        problem = problem_for(protocol.definition.config)
        write_baseline_files(SweepState(protocol, [], [], scores), problem, folder)
        return BaselineFile.load(folder.baseline_file("t")).tuned

    def evaluate():
        words = ["--controller=run/baselines/t.json", own, f"scenario.sumocfg={tiny}"]
        return json.loads(cli("evaluate", "--seeds=1", "--json", *words))

    assert write() == {"green_s": 40.0, "step": 1}
    before = evaluate()
    edit("deciders.py", "green_s=40.0", "green_s=4")  # This is outside its range.
    after = evaluate()
    assert after["mean"] == before["mean"] and not before["warnings"]
    assert "The code of t has changed" in after["warnings"][0]
    assert write()["green_s"] == 4 and not evaluate()["warnings"]


def test_a_tuned_baseline_keeps_the_priority_that_it_was_tuned_with(cli):
    BaselineFile("actuated", {"priority_s": 8.0}, {}, priority={"bus": 9}).save(Path("a.json"))
    command = ["evaluate", "--seeds=1", "--json", f"scenario.sumocfg={STREET}", "scenario.end=300"]
    kept, changed = (
        json.loads(cli(*command, "--controller=a.json", *more))["episodes"][0]["bus_delay_s"]
        for more in ([], ["scenario.priority.bus=1"])
    )
    assert kept < changed / 2


def test_arguments_without_a_plugin_get_a_warning(define):
    warnings = preflight(define("scenario.reward_args.weight=1,2")).warnings
    assert any("scenario.reward_args has no effect" in warning for warning in warnings)


def test_a_secret_argument_reaches_the_plugin(define):
    Path("mine.py").write_text(
        "def f(light, api_key):\n    assert api_key == 'abc-123'\n    return 0"
    )
    definition = define("scenario.reward=mine:f scenario.reward_args.api_key=abc-123")
    assert "abc-123" not in json.dumps(definition.to_json())
    problem = problem_for(definition.config, secrets=definition.secrets)
    plugin_checks.try_plugins(problem, [definition.config.scenario])


@pytest.mark.parametrize(
    ("line", "priority"),
    [
        ("scenario.objective=bus_delay_s", {"bus": 30}),
        ("scenario.objective=person_delay_s", {"person": 1}),
        ("scenario.objective=bus_delay_s scenario.priority.bus=1", {"bus": 1}),
        ("scenario.objective=[delay_s,bus_delay_s]", {}),
    ],
)
def test_the_objective_sets_the_priority_of_policy_and_baselines_alike(define, line, priority):
    definition = define(f"scenario.sumocfg={STREET} scenario.end=60 {line}")
    protocol = protocol_of(definition)
    assert definition.trial_config({}).scenario.priority == priority
    assert protocol.baseline("actuated", {}).config.scenario.priority == priority
    assert ("priority_s" in protocol.baseline_spaces["actuated"].space) == bool(priority)


def test_a_class_counts_only_on_the_days_that_have_it(define):
    line = f"scenario.objective=bus_delay_s scenario.also=[{STREET}]"
    problem = problem_for(define(line).config)
    with_buses = problem.days()[1].score("existing", 1)["bus_delay_s"]
    assert problem.score("existing", 1)["bus_delay_s"] == with_buses > 0
