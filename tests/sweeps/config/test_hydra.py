"""These tests check that the habits of someone who knows Hydra work here too."""

import os
import subprocess
import sys

import pytest
import yaml
from hydra.core.hydra_config import HydraConfig

from sweeps.cli import main
from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.search_space import Choice, Range
from sweeps.config.sweep_config import SweepConfig
from sweeps.driver.preflight import preflight
from sweeps.errors import BadInput
from tests.helpers.fake_sweep import FakeSweep

GLOBAL = "# @package _global_\n"
OPTUNA = """\
defaults:
  - override /hydra/sweeper: optuna
hydra:
  mode: MULTIRUN
  sweeper:
    _target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper
    storage: null
    study_name: étude
    n_jobs: 1
    direction: minimize
    n_trials: 7
    max_failure_rate: 0.0
    sampler:
      _target_: optuna.samplers.RandomSampler
      seed: 12
      n_startup_trials: 10
    params:
      ppo.lr: tag(log, interval(0.0001, 0.1))
      ppo.train_batch_size: choice(120, 240)
      +model.hidden: choice("[128, 32]", "[64]")
      ppo.num_epochs: 3
"""
PROJECT = {
    "train.yaml": GLOBAL
    + """\
defaults:
  - _self_
  - model: default
  - paths: default
  - hydra: default
  - experiment: null
  - hparams_search: null
  - optional local: default
batch: 100
ppo:
  train_batch_size: ${batch}
""",
    "model/default.yaml": "hidden: [16]",
    "paths/default.yaml": "root: ${hydra:runtime.cwd}\nlogs: ${paths.root}/logs",
    "hydra/default.yaml": "run:\n  dir: ${paths.logs}/runs\nsweep:\n  dir: ${paths.logs}/multiruns",
    "experiment/fast.yaml": GLOBAL + "defaults: [{override /ppo: large_batch}]\nseed: 5",
    "hparams_search/optuna.yaml": GLOBAL + OPTUNA,
}


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Change into the test's folder, and return a function that writes config files there."""
    monkeypatch.chdir(tmp_path)

    def write(files, folder="conf"):
        for name, text in files.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")

    return write


def compose_one(*words, **sources):
    """Return the one sweep that these arguments define."""
    (definition,) = compose_sweeps(
        [w for w in words if w != "-m"], "-m" in words, ConfigSources(**sources)
    )
    return definition


def trials(definition):
    """Return the config of each grid point, after a round trip of the sweep through JSON."""
    stored = SweepConfig.from_json(definition.to_json())
    return [stored.trial_config(point) for point in stored.points]


@pytest.mark.parametrize(
    "interpolation",
    [
        "ppo.minibatch_size=${ppo.train_batch_size}",
        "ppo.minibatch_size=${.train_batch_size}",
        "ppo.minibatch_size=${oc.select:ppo.train_batch_size,9}",
        "ppo.minibatch_size=${size} +size=${ppo.train_batch_size}",
        "ppo.minibatch_size=${ppo.train_batch_size} ppo=default,large_batch",
    ],
)
def test_an_interpolation_follows_the_searched_key_in_each_trial(interpolation):
    configs = trials(compose_one("-m", "ppo.train_batch_size=120,360", *interpolation.split()))
    assert {(c.ppo.train_batch_size, c.ppo.minibatch_size) for c in configs} == {
        (120, 120),
        (360, 360),
    }


def test_an_interpolation_follows_within_a_list_and_the_users_own_keys():
    definition = compose_one(
        *("-m", "model.module=m:M", "model.args.width=8,16", "model.args.twin=${.width}"),
        "model.hidden=[${model.args.twin},4]",
    )
    assert [(c.model.hidden, c.model.args["twin"]) for c in trials(definition)] == [
        ([8, 4], 8),
        ([16, 4], 16),
    ]


def test_an_interpolation_follows_a_key_whose_values_get_a_sweep_each():
    parts = compose_sweeps(["scenario.scale=3,4", "scenario.decision_s=${scenario.scale}"], True)
    assert [(part.config.scenario.decision_s, part.links) for part in parts] == [(3, {}), (4, {})]


def test_an_interpolation_of_a_searched_key_makes_another_sweep():
    plain = compose_one("-m", "ppo.train_batch_size=120,360", "ppo.minibatch_size=240")
    linked = compose_one(
        "-m", "ppo.train_batch_size=120,360", "ppo.minibatch_size=${.train_batch_size}"
    )
    assert plain.config == linked.config and plain.name("n", "d") != linked.name("n", "d")


def test_the_printed_config_keeps_an_interpolation_of_a_searched_key(write, capsys):
    words = ["-m", "ppo.num_epochs=2,3", "ppo.minibatch_size=${size}", "+size=${ppo.num_epochs}"]
    assert main(["run", "--cfg", "job", *words]) == 0
    write({"sweep/again.yaml": capsys.readouterr().out})
    assert [config.ppo.minibatch_size for config in trials(compose_one("sweep=again"))] == [2, 3]


def test_the_baselines_run_under_a_rule_that_follows_a_searched_key(tmp_path):
    fake_sweep = FakeSweep(tmp_path).open(
        "ppo.num_epochs=6,9 scenario.min_green_s=${ppo.num_epochs}"
    )
    baseline = fake_sweep.protocol.baseline("max_pressure", {"ppo.num_epochs": 9})
    assert baseline.config.scenario.min_green_s == 9


def test_a_name_cannot_follow_a_searched_key_and_says_so():
    (note,) = compose_one("-m", "ppo.lr=0.1,0.2", "name=lr${ppo.lr}").notes
    assert "name is the same for all trials" in note


def test_a_file_for_the_optuna_sweeper_carries_over(write):
    write({"sweep/mine.yaml": OPTUNA})
    definition = compose_one("sweep=mine")
    assert definition.space == {
        "ppo.lr": Range(1e-4, 0.1, log=True),
        "ppo.train_batch_size": Choice([120, 240]),
        "model.hidden": Choice([[128, 32], [64]]),
    }
    config = definition.config
    assert (definition.trials, config.search.sampler, config.seed) == (7, "random", 12)
    assert (config.name, config.cluster.concurrent_trials, config.ppo.num_epochs) == ("étude", 1, 3)
    (note,) = definition.notes
    assert "n_startup_trials has no effect" in note and note in preflight(definition).warnings

    pinned = compose_one(
        "sweep=mine", "ppo.lr=0.01", "hydra.sweeper.n_trials=3", "ppo.gamma=0.8,0.9"
    )
    assert "ppo.lr" not in pinned.space and "ppo.gamma" in pinned.space and pinned.trials == 3
    with pytest.raises(BadInput, match="the objective is delay_s, to minimize"):
        preflight(compose_one("sweep=mine", "hydra.sweeper.direction=maximize"))


@pytest.mark.parametrize(("more", "count", "sampler"), [("", 4, "grid"), ("n_trials: 3", 3, "tpe")])
def test_listed_params_are_a_grid_unless_trials_are_asked_for(write, more, count, sampler):
    params = "params: {ppo.lr: '0.1,0.2', ppo.gamma: 'range(0.8,0.95,0.1)'}"
    write({"sweep/mine.yaml": f"hydra:\n  sweeper:\n    {params}\n    {more}"})
    assert (compose_one("sweep=mine").trials, compose_one("sweep=mine").config.search.sampler) == (
        count,
        sampler,
    )


@pytest.mark.parametrize("word", ["+experiment=fast", "experiment=fast"])
def test_a_users_group_in_conf_is_found(write, word):
    write({"experiment/fast.yaml": PROJECT["experiment/fast.yaml"], "config.yaml": "foreign: 1"})
    definition = compose_one("sweep=lr_entropy", word)
    assert (definition.config.seed, definition.config.ppo.train_batch_size) == (5, 16000)
    assert "seed" in definition.given.keys and compose_one(word).label == "fast"


def test_each_option_of_a_users_group_gets_a_sweep(write):
    write({"experiment/a.yaml": GLOBAL + "seed: 1", "experiment/b.yaml": GLOBAL + OPTUNA})
    first, second = compose_sweeps(["+experiment=a,b"], True)
    assert (first.label, first.trials, second.label, second.trials) == ("a", 1, "b", 7)


def test_a_project_with_its_own_primary_config_runs(write, tmp_path):
    write(PROJECT, "configs")
    sources = {"config_path": "configs", "config_name": "train"}
    config = compose_one(**sources).config
    assert (config.model.hidden, config.output_dir) == ([16], f"{tmp_path}/logs/runs")
    assert compose_one("batch=50", "ppo=default", **sources).config.ppo.train_batch_size == 50

    definition = compose_one("experiment=fast", "hparams_search=optuna", **sources)
    config = definition.config
    assert (config.seed, config.ppo.gamma, definition.trials) == (5, 0.99, 7)
    assert config.output_dir == f"{tmp_path}/logs/multiruns"
    assert any("sampler.seed is not used" in note for note in definition.notes)
    assert not HydraConfig.initialized()


@pytest.mark.parametrize("text", ["seed: 3", "defaults: [config, _self_]\nseed: 3"])
def test_a_primary_config_in_conf_needs_only_its_name(write, text):
    write({"mine.yaml": text})
    definition = compose_one("sweep=lr_entropy", config_name="mine")
    assert (definition.config.seed, definition.trials) == (3, 8)


@pytest.mark.parametrize("path", ["mes réglages/a,b.yaml", "mine.yml"])
def test_a_sweep_may_be_given_by_its_path(write, path):
    write({path: "\ufeffdefaults: [lr_entropy, _self_]\r\nbudget: {trials: 3}\r\n"}, ".")
    definition = compose_one(f"sweep={path}")
    assert (definition.trials, len(definition.space)) == (3, 2)
    assert definition.label in ("a,b", "mine") and definition.given.keys == ("budget.trials",)


def test_a_folder_that_the_clock_names_is_noted_for_the_command_that_resumes():
    definition = compose_one("hydra.run.dir=${now:%Y}/x", "name=${now:%S}")
    config = definition.config
    assert definition.pinned_location == {"name": config.name, "output_dir": config.output_dir}
    assert (
        config.output_dir[:4].isdigit()
        and not compose_one("name=a", "output_dir=b").pinned_location
    )


def test_hydras_folders_set_the_output():
    assert compose_one("hydra.run.dir=là (1)").config.output_dir == "là (1)"
    both = ("hydra.run.dir=a", "hydra.sweep.dir=b")
    assert compose_one(*both).config.output_dir == "a"
    assert compose_one("-m", "ppo.lr=0.1,0.2", *both).config.output_dir == "b"
    assert compose_one("output_dir=c", *both).config.output_dir == "c"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hydra/launcher=joblib", "cluster.concurrent_trials"),
        ("hydra/sweeper=ax", "search.space"),
        ("hydra/job_logging=none", "sweep.log"),
        ("hydra.verbose=true", "sweep.log"),
        ("hydra.job.chdir=true", "Set output_dir"),
        ("hydra.sweeper.storage=sqlite:///a.db", "ledger.db"),
        ("hydra.searchpath=[file://a]", "--config-dir"),
        ("hydra.nonsense=1", "--cfg hydra"),
        ("-m hydra.run.dir=a,b", "cannot be swept"),
        ("sweep=launched", "cluster.address"),
        ("+experiment=bare", "@package _global_"),
        ("+experiment=bar", "Did you mean bare?"),
        ("--config-name nowhere", "no config called nowhere"),
        ("-m ppo.num_epochs=1,2 evaluation.count=${ppo.num_epochs}", "would not compare"),
        ("-m ppo.gamma=0.8,0.9 ppo.minibatch_size=${ppo.gamma}", "whole number"),
        ("-m scenario.reward=delay,${name}", "among its values"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_way_out(write, capsys, line, message):
    launched = "defaults: [{override /hydra/launcher: submitit_slurm}]"
    write({"sweep/launched.yaml": launched, "experiment/bare.yaml": "seed: 1"})
    assert main(["run", "--cfg", "job", *line.split()]) == 2
    assert message in capsys.readouterr().err


def test_cfg_hydra_shows_only_what_has_an_effect_and_is_a_sweep_file(write, capsys):
    assert main(["run", "--cfg", "hydra", "sweep=lr_entropy"]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["hydra"].keys() == {"mode", "run", "sweep", "sweeper"}
    write({"sweep/again.yaml": printed})
    again = compose_one("sweep=again")
    assert (again.space, again.trials, again.notes) == (
        compose_one("sweep=lr_entropy").space,
        8,
        (),
    )


def test_info_names_the_files_in_their_order(write, capsys):
    write({"experiment/fast.yaml": PROJECT["experiment/fast.yaml"]})
    assert main(["run", "+experiment=fast", "--info", "defaults"]) == 0
    printed = capsys.readouterr().out
    assert printed.index("ppo/large_batch") < printed.index("conf/experiment/fast.yaml")


@pytest.mark.parametrize(
    "locale",
    [{"PYTHONIOENCODING": "ascii"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}],
)
def test_cfg_prints_an_accented_name_in_any_locale(write, locale):
    write({"sweep/mine.yaml": "name: été"})
    command = [sys.executable, "-m", "sweeps", "run", "--cfg", "job", "sweep=mine"]
    printed = subprocess.check_output(command, env=os.environ | locale)
    assert "name: été".encode() in printed


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sweeps re", ["report ", "replay "]),
        ("sweeps run ppo.l", ["ppo.lr=", "ppo.lr_final_fraction=", "ppo.lambda_="]),
        ("sweeps run -m +exp", ["+experiment="]),
        ("sweeps plan experiment=", ["fast "]),
        ("sweeps run -cd other sweep=m", ["merge ", "mine "]),
        ("sweeps run -cd ", [""]),
    ],
)
def test_completion_offers_commands_keys_and_options(write, monkeypatch, capsys, line, offered):
    write({"experiment/fast.yaml": ""})
    write({"sweep/mine.yaml": ""}, "other")
    monkeypatch.setenv("COMP_LINE", line)
    assert main(["-sc", "query=bash", "sweeps", "word", "before"]) == 0
    assert capsys.readouterr().out.splitlines() == offered
