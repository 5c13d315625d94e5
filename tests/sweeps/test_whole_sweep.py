"""These tests run one real sweep with finals, and all that a user does with it afterwards."""

import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np
import onnxruntime
import pytest
import sumo
from PIL import Image

from sweeps.policy import load_policy
from tests.helpers.commands import (
    assert_finished,
    mlflow_runs,
    most_at_once,
    prepare_output,
    quick_sweep,
    result,
    sweeps,
)

FINALS = ["finals.enabled=true", "finals.top=1", "finals.seeds=2", "finals.episodes=3"]
SUMO = Path(sumo.SUMO_HOME, "bin", "sumo")
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("swept")]


@pytest.fixture(scope="module")
def swept(tiny, tmp_path_factory, empty_mlflow):
    """Run the sweep once, and return the folder it ran in, its overrides and its output."""
    folder = tmp_path_factory.mktemp("swept") / "é %20 ?"
    folder.mkdir()
    prepare_output(folder, empty_mlflow)
    overrides = [
        *quick_sweep(tiny, 4, 600, tuning=2),
        *FINALS,
        "tracking.tensorboard=true",
        "tracking.wandb=true",
    ]
    return folder, overrides, sweeps(folder, "run", *overrides)


@pytest.fixture
def cli(cli, swept, monkeypatch):
    """Run commands in the folder in which the sweep ran."""
    monkeypatch.chdir(swept[0])
    return cli


def test_the_result_is_as_the_contract_says(swept):
    outcome = assert_finished(swept[0], 4)
    assert (outcome["format"], outcome["objective"]) == (
        1,
        {"metric": "delay_s", "direction": "min"},
    )
    assert outcome["trials"][0]["params"] == {"ppo.lr": 0.0015}
    assert {"node", "gpus", "error", "started", "ended", "steps"} <= outcome["trials"][0].keys()
    assert list(outcome["baselines"]) == ["existing", "actuated", "max_pressure", "retimed"]
    best = outcome["best"]
    assert (
        best["ci95"][0]
        < best["mean"]
        < min(best["ci95"][1], outcome["baselines"]["existing"]["mean"])
    )
    assert best["params"] == outcome["trials"][best["trial"]]["params"]
    assert [final["state"] for final in outcome["finals"]] == ["complete"] * 4


def test_trials_run_together_and_reuse_their_processes(swept):
    outcome = result(swept[0])
    at_once = outcome["plan"]["concurrent_trials"]
    searching, retraining = (
        {record["learners"][0]["pid"] for record in outcome[stage]}
        for stage in ("trials", "finals")
    )
    assert len(searching) == at_once and searching & retraining
    assert most_at_once(outcome["trials"]) >= min(2, at_once)


def test_the_terminal_tells_the_story_in_plain_lines(swept):
    lines = swept[2].splitlines()
    starts = [line.split()[0] for line in lines if line]
    order = [starts.index(word) for word in ("Plan", "trial", "Verdict", "Results", "Answer")]
    assert order == sorted(order) and len(lines) < 75 and "\x1b" not in swept[2]
    assert result(swept[0])["recommendation"]["reason"] in " ".join(swept[2].split())
    assert lines[-2].startswith("Next ") and lines[-1].split()[0] == "sweeps"


def test_a_recommended_sumo_file_gives_its_delay_in_plain_sumo(swept, tiny, tmp_path):
    recommendation, trips = result(swept[0])["recommendation"], tmp_path / "trips.xml"
    with_files = [c for c in recommendation["controllers"] if (c["file"] or "").endswith(".xml")]
    assert {each["controller"] for each in with_files} == {"actuated", "retimed"}
    for each in with_files:
        delays = []
        for seed in range(2_000_000, 2_000_003):
            command = ["-c", tiny, "-a", swept[0] / "runs/s" / each["file"], "--seed", seed]
            command += ["--tripinfo-output", trips, "--tripinfo-output.write-unfinished"]
            subprocess.run([SUMO, *map(str, command)], check=True, capture_output=True)
            ended = ElementTree.parse(trips).iter("tripinfo")
            delays.append(
                np.mean([float(t.get("timeLoss")) + float(t.get("departDelay")) for t in ended])
            )
        assert np.mean(delays) == pytest.approx(each["mean"], rel=0.01)


def test_the_lights_are_compared_over_several_episodes(swept):
    roads = json.loads((swept[0] / "runs/s/roads.json").read_text())
    recommended = result(swept[0])["recommendation"]["controller"]
    assert set(roads["lost_s"]) == {"existing", recommended, "policy"}
    for name, by_light in roads["light_lost_s"].items():
        assert {light: len(lost) for light, lost in by_light.items()} == {"A0": 3, "B0": 3}
        share = np.mean(list(by_light.values()), axis=1).sum() / sum(roads["lost_s"][name].values())
        assert 0.6 < share <= 1  # The rest is lost after a vehicle's last light.


def test_mlflow_has_trials_baselines_finals_and_the_winners_files(swept):
    client, runs = mlflow_runs(swept[0])
    by_label = {run.data.tags["label"]: run for run in runs}
    assert len(runs) == len(by_label) == 4 + 4 + 4
    first = by_label["trial 0"]
    assert first.info.run_name.endswith("trial 0 lr=0.0015") and first.data.tags["version.ray"]
    assert len(first.data.params) < 50 and len(first.data.metrics) < 40
    assert first.data.metrics["eval/delay_s"] == result(swept[0])["trials"][0]["objective"]
    assert "config.yaml" in {file.path for file in client.list_artifacts(first.info.run_id)}
    (winner,) = (run for run in runs if "winner" in run.data.tags)
    assert {"policy", "report.html", "recommendation.md"} <= {
        file.path for file in client.list_artifacts(winner.info.run_id)
    }
    reason = result(swept[0])["recommendation"]["reason"]
    assert winner.info.run_name.startswith("★") and len(winner.outputs.model_outputs) == 1
    assert winner.data.tags["mlflow.note.content"].startswith(reason)
    assert client.get_experiment_by_name("s").tags["mlflow.note.content"].startswith(reason)


def test_the_other_trackers_have_every_run(swept):
    run = swept[0] / "runs" / "s"
    events = list(run.glob("tensorboard/trial 0*/events.*"))
    assert b"".join(path.read_bytes() for path in events).count(b"eval/delay_s") == 2
    assert len(list(run.glob("tensorboard/*"))) == len(list(run.glob("wandb/offline-run-*"))) == 12


def test_optuna_dashboard_opens_the_ledger(swept):
    from wsgiref.util import setup_testing_defaults

    import optuna_dashboard

    from sweeps.search.trial_store import open_storage

    setup_testing_defaults(request := {"PATH_INFO": "/api/studies/1"})
    app = optuna_dashboard.wsgi(open_storage(swept[0] / "runs/s/ledger.db"))
    assert len(json.loads(b"".join(app(request, lambda *_: None)))["trials"]) == 4


def test_a_finished_sweep_trains_nothing_and_a_changed_one_is_refused(cli, swept):
    folder, overrides, _ = swept
    before = result(folder)
    assert "Plan" not in (again := cli("run", *overrides)) and "Verdict" in again
    assert result(folder) == before
    assert "was 600, now 60" in cli("run", *overrides, "budget.steps=60", status=2)


@pytest.mark.parametrize("folder", ["policy", "trials/2", "finals/1/"])
def test_evaluate_gives_any_weights_the_score_that_chose_them(cli, tiny, folder):
    outcome, policy = result(Path()), json.loads(Path("runs/s/policy/policy.json").read_text())
    expected = {
        "policy": policy["origin"]["delay_s"],
        "trials/2": outcome["trials"][2]["best"]["objective"],
        "finals/1/": outcome["finals"][1]["best"]["objective"],
    }
    evaluate = ["evaluate", "--controller", f"runs/s/{folder}", "--seeds", 1_000_000]
    scored = json.loads(cli(*evaluate, "--json", f"scenario.sumocfg={tiny}"))
    assert (scored["mean"], scored["warnings"]) == (pytest.approx(expected[folder]), [])
    assert json.loads(cli(*evaluate, "--json")) == scored  # It takes the sweep's scenario.
    assert cli(*evaluate, "scenario=arterial", "scenario.end=60").splitlines()[0] == (
        "This policy was trained on tiny, and is now run on arterial. For its own network, add "
        "scenario.sumocfg=PATH."
    )
    assert policy["model"] == "scorer"


def test_evaluate_tells_other_rules_but_not_other_demand(cli, tiny):
    evaluate = ["evaluate", "--controller", "runs/s", "--seeds", 1, f"scenario.sumocfg={tiny}"]
    assert "trained" not in cli(*evaluate, "scenario.end=60")
    assert "For those, add scenario.yellow_s=null" in cli(*evaluate, "scenario.yellow_s=1")


def test_the_policy_runs_on_another_network(cli, wizard):
    def delay(controller):
        printed = cli(
            "evaluate",
            "--controller",
            controller,
            "--seeds",
            1,
            "--json",
            f"scenario.sumocfg={wizard}",
        )
        return json.loads(printed)["episodes"][0]["delay_s"]

    assert delay("runs/s/policy") < delay("random")
    assert "Did you mean actuated?" in cli("evaluate", "--controller", "actuate", status=2)
    assert "--seeds" in cli("evaluate", "--seeds", "1;2", status=2)


def test_the_policy_drives_sumo_without_ray_or_torch(swept, tiny):
    script = """
import sys, gymnasium
from sweeps.policy import load_policy
policy = load_policy("runs/s/policy")
env = gymnasium.make("traffic_env:TrafficLights-v0", sumocfg=sys.argv[1], **policy.scenario)
observation, info = env.reset(seed=1)
while "delay_s" not in info:
    observation, *_, info = env.step(policy(observation))
print(info["delay_s"] > 0, {"ray", "torch"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tiny], cwd=swept[0])
        == b"True set()\n"
    )


def test_onnx_chooses_the_same_actions_through_a_whole_episode(cli):
    cli("export")
    session, policy = (
        onnxruntime.InferenceSession("runs/s/export/policy.onnx"),
        load_policy("runs/s"),
    )
    with gymnasium.make("traffic_env:TrafficLights-v0", **policy.scenario) as env:
        observation, truncated, chosen = env.reset(seed=1)[0], False, set()
        while not truncated:
            (actions,) = session.run(["actions"], {"observations": observation})
            assert np.array_equal(actions, policy(observation))
            chosen.update(actions)
            observation, _, _, truncated, _ = env.step(actions)
    assert len(chosen) > 1
    printed = cli(
        "run", "--config-dir", "runs/s/export", "sweep=winner", "--cfg", "job", "-p", "ppo.lr"
    )
    assert float(printed) == result(Path())["best"]["params"]["ppo.lr"]


def test_replay_without_a_screen_animates_the_recommended_controller(cli):
    recommended = result(Path())["recommendation"]["controller"].replace("existing", "policy")
    assert f"shows {recommended} beside existing" in cli("replay", "s", "--seconds", 20)
    assert Image.open("runs/s/replay.gif").n_frames == 20


def test_replay_shows_any_controller_that_evaluate_takes(cli, tiny):
    def animation(controller, *target):
        cli("replay", *target, "--controller", controller, "--seconds", 2, "-o", "a.gif")
        image = Image.open("a.gif").convert("RGB")
        return image.crop((0, image.height // 2 + 30, image.width, image.height)).tobytes()

    Path("first_phase.py").write_text("def choose(light):\n    return 0\n")
    names = (
        "existing",
        "max_pressure",
        "random",
        "policy",
        "runs/s/trials/2",
        "first_phase:choose",
    )
    assert len({animation(name) for name in names}) >= 5  # Two policies may act alike.
    tuned = animation("actuated", "s")
    assert tuned == animation("runs/s/actuated.add.xml")
    assert animation("max_pressure", f"scenario.sumocfg={tiny}") != tuned
    assert "Did you mean actuated?" in cli("replay", "--controller", "actuate", status=2)


def test_report_status_and_stop_find_the_sweep(cli, swept):
    Path("runs/s/report.html").unlink()
    cli("report", *swept[1])
    assert "What to deploy" in Path("runs/s/report.html").read_text()
    rows = list(csv.DictReader(Path("runs/s/trials.csv").read_text().splitlines()))
    assert len(rows) == 4 and all(float(row["longest_wait_s"]) > 0 for row in rows)
    assert json.loads(cli("status", "--json"))[0]["state"] == "finished"
    assert "No such sweep is running" in cli("stop")
    assert "\nPlan      " in cli("logs") and "\nAnswer    " in cli("logs", "--follow", "s")
    assert "It holds: s" in cli("report", "other", status=2)
