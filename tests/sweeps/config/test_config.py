"""These tests cover composing a sweep's config from overrides and files, and refusing bad ones."""

import codecs
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from sweeps.cli import main
from sweeps.config.formatting import as_command, as_sweep_file
from sweeps.config.hydra.loader import GROUPS, ConfigSources, HydraLoader
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import KEYS
from sweeps.config.search_space import Choice, Range
from sweeps.config.secrets import without_secrets
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from tests.helpers.scenarios import CASES

USER_FILE = "search:\n  space:\n    ppo.gamma: interval(0.8, 0.99)\nbudget:\n  trials: 5\n"


def compose_one(line, **options):
    """Return the one sweep that a line of arguments defines."""
    (definition,) = compose_sweeps(
        [word for word in line.split() if word != "-m"], "-m" in line.split(), **options
    )
    return definition


def user_sweep(folder, content, name="mine"):
    """Write a user's sweep file into a config folder, and return the sweep that it defines."""
    (folder / "sweep").mkdir(parents=True, exist_ok=True)
    (folder / "sweep" / f"{name}.yaml").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return compose_one(f"sweep={name}", sources=ConfigSources(str(folder)))


@pytest.mark.parametrize(
    "choice",
    [f"{g}={option}" for g in GROUPS for option in HydraLoader(ConfigSources()).options(g)],
)
def test_every_shipped_file_composes(choice):
    definition = compose_one(choice)
    assert SweepConfig.from_json(definition.to_json()) == definition
    outside = [
        key for key, value in definition.defaults.items() if value not in definition.space[key]
    ]
    assert outside == []


def test_without_a_sweep_there_is_one_trial_and_no_finals():
    assert (compose_one("").budget.trials, compose_one("").budget.finals) == (1, 0)


def test_lists_on_the_command_line_are_a_grid_of_exactly_their_points():
    definition = compose_one("-m ppo.lr=1e-4,1e-3 ppo.entropy_coeff=0,0.01 budget.trials=2")
    assert [tuple(point.values()) for point in definition.points] == [
        (1e-4, 0),
        (1e-4, 0.01),
        (1e-3, 0),
        (1e-3, 0.01),
    ]
    assert definition.trials == 4


def test_ranges_go_to_optuna():
    definition = compose_one(
        "-m ppo.lr=tag(log,interval(1e-5,1e-2)) ppo.num_epochs=int(interval(1,8)) "
        "model.hidden=[8],[8,8]"
    )
    assert definition.points is None
    assert list(definition.space.values()) == [
        Range(1e-5, 1e-2, log=True),
        Range(1, 8, integer=True),
        Choice([[8], [8, 8]]),
    ]


def test_a_plain_override_pins_a_searched_key():
    definition = compose_one("sweep=lr_entropy ppo.lr=1e-3")
    assert list(definition.space) == ["ppo.entropy_coeff"] and definition.config.ppo.lr == 1e-3


def test_multirun_adds_to_a_sweep_files_space():
    definition = compose_one("sweep=lr_entropy -m ppo.gamma=0.8,0.9")
    assert len(definition.space) == 3 and definition.config.search.sampler == "tpe"


def test_a_chosen_sampler_is_never_overruled(tmp_path):
    user_sweep(tmp_path, "search: {sampler: random}")
    for line, sampler in (("search=tpe", "tpe"), ("-m seed=1,2", "random")):
        assert (
            compose_one(
                f"sweep=mine {line}", sources=ConfigSources(str(tmp_path))
            ).config.search.sampler
            == sampler
        )


def test_glob_sweeps_over_a_group():
    assert [d.label for d in compose_sweeps(["sweep=glob(*,exclude=ppo*)"], True)] == [
        "city",
        "highway",
        "lr_entropy",
        "merge",
        "smoke",
    ]


def test_swept_presets_are_one_experiment():
    definition = compose_one("-m ppo=default,large_batch ppo.gamma=0.5")
    configs = [definition.trial_config(point).ppo for point in definition.points]
    assert [(ppo.train_batch_size == 16000, ppo.gamma) for ppo in configs] == [
        (False, 0.5),
        (True, 0.5),
    ]


def test_each_scenario_gets_a_sweep_of_its_own():
    definitions = compose_sweeps(
        ["name=n", "scenario.sumocfg=a/é x.sumocfg,b/é x.sumocfg", "seed=1,2"], True
    )
    assert [d.config.name for d in definitions] == ["n-a_é_x", "n-b_é_x"]
    assert [d.points for d in definitions] == [[{"seed": 1}, {"seed": 2}]] * 2


def test_text_stays_text():
    config = compose_sweeps(
        ["scenario.sumocfg=/a b/(é),=.sumocfg", "scenario.lights=[1_2,007,a#1]", "name=2024"]
    )[0].config
    assert (config.scenario.sumocfg, config.name) == ("/a b/(é),=.sumocfg", "2024")
    assert config.scenario.lights == ["1_2", "007", "a#1"]


def test_the_default_name_ignores_what_may_change_between_invocations():
    def name(line, digest="a"):
        return compose_one(f"sweep=lr_entropy {line}").name("net", digest)

    same = "budget.trials=9 budget.minutes=1 cluster.runners=3 tracking.uri=http://x finals.top=5"
    assert name("") == name(same) == name("scenario.sumocfg=moved.sumocfg")
    assert len({name(""), name("budget.steps=1e4"), name("seed=1"), name("", "b")}) == 4


@pytest.mark.parametrize(
    "content",
    [
        "# @package _global_\n" + USER_FILE,
        codecs.BOM_UTF8 + ("# @package _global_\n" + USER_FILE).replace("\n", "\r\n").encode(),
        USER_FILE.replace("ppo.gamma:", "ppo:\n      gamma:"),
        USER_FILE.replace(", ", ",\u00a0"),
    ],
)
def test_a_users_sweep_files(tmp_path, content):
    definition = user_sweep(tmp_path / "mes réglages", content)
    assert (definition.space, definition.trials) == ({"ppo.gamma": Range(0.8, 0.99)}, 5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (USER_FILE.replace("gamma", "gama"), "Did you mean ppo.gamma"),
        (USER_FILE.replace("trials", "trails"), "mine.yaml: There is no key budget.trails"),
        (USER_FILE.replace("interval(0.8, 0.99)", "0.9"), "Write a form such as"),
        (USER_FILE.replace("interval(0.8, 0.99)", "{low: 0.1, high: 0.9}"), "Write a form such as"),
        (USER_FILE.replace("  trials", "\ttrials"), "mine.yaml is not valid YAML"),
        (USER_FILE.replace("interval(0.8, 0.99)", ""), "Write a form such as"),
        (USER_FILE.encode("utf-16"), "Save it as UTF-8"),
        ("- a\n- b\n", "mine.yaml"),
    ],
)
def test_bad_sweep_files(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        user_sweep(tmp_path, content)


def test_a_users_file_is_not_silently_shadowed(tmp_path):
    with pytest.raises(BadInput, match="Rename"):
        user_sweep(tmp_path, USER_FILE, "lr_entropy")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep=lr_entrpy", "Did you mean lr_entropy?"),
        ("ppo.lrr=1", "Did you mean ppo.lr?"),
        ("+lr=1", "Did you mean ppo.lr?"),
        ("-m ppo.nope=1,2", "no key ppo.nope"),
        ("-m ppo.lr=interval(1e-2,1e-4)", "reversed"),
        ("-m ppo.entropy_coeff=tag(log,interval(0,1))", "must be positive"),
        ("-m ppo.gamma=interval(0.5,1.5)", "at most 1"),
        ("-m scenario.decision_s=interval(0,5)", "scenario.decision_s is 0"),
        ("-m ppo.lr=interval(0.1,0.2) search.sampler=grid", "needs a list"),
        ("-m cluster.runners=1,2", "cannot be swept"),
        ("ppo.lr=0.1,0.2", "Add -m"),
        ("ppo.lr=nan", "must be above 0"),
        ("ppo.lr=true", "must be a number"),
        ("model.hidden=[8,0]", "is 0, but must be a whole number of at least 1 and at most 8192"),
        ("model.activation=gelu", "one of tanh, relu, silu"),
        ("model.args.x=nan", "finite numbers"),
        ("scenario=merge scenario.decision_s=1", "set scenario.decision_steps"),
        ("scenario=highway scenario.yellow_s=3", "is a key of scenario=arterial"),
        ("ppo.lr=interval(", "Cannot read the override"),
        ("budget.steps=2.5", "whole number"),
        ("budget.trials=0", "at least 1"),
        ("ppo.sgd_minibatch_size=64", "Write ppo.minibatch_size"),
        ("+ppo.num_gpus=4", "cluster.learners"),
        ("cluster.gpus_per_trial=4", "cluster.learners=4"),
        ("scenario.sumocfg=missing.sumocfg", "does not exist"),
        ("scenario.lights=[Z]", "has no light 'Z'"),
        ("name=../up", "no slash"),
        ("tracking.uri=./mlruns", "sqlite:"),
        ("lr_entropy", "Write key=value"),
        ("tracking.uri=http://***@host", "Write the real value"),
        ("tracking.uri=http://me:a/b@host", "Percent-encode"),
        ("cluster.address=ray://head:10001", "sweeps submit"),
        (f"seed={'9' * 400}", "whole number"),
        ("--config-dir nowhere", "not a folder"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(line, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["run", *line.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_cfg_prints_a_config_that_is_a_sweep_file(capsys, tmp_path):
    assert main(["run", "--cfg", "job", "sweep=ppo_full", "ppo.lr=0.01"]) == 0
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["ppo"]["lr"] == 0.01
    assert user_sweep(tmp_path, printed).identity("") == compose_one(
        "sweep=ppo_full ppo.lr=0.01"
    ).identity("")


def test_help_lists_the_groups_and_the_config(capsys):
    assert main(["run", "--help"]) == 0
    printed = capsys.readouterr().out
    assert (
        "sweep: city, highway, lr_entropy, merge, ppo_full, smoke" in printed
        and "entropy_coeff" in printed
    )


def test_a_winners_command_and_file_give_back_its_config(tmp_path):
    line = [
        "scenario.sumocfg=/l'été $x/a.sumocfg",
        "scenario.lights=[1_2,b#]",
        "ppo.lr=1.234e-05",
        "model.hidden=[8]",
    ]
    config = compose_sweeps(line)[0].config
    assert compose_sweeps(shlex.split(as_command(config))[2:])[0].config == config
    assert user_sweep(tmp_path, as_sweep_file(config)).config == config


def test_a_scenario_has_the_keys_of_its_own_kind_alone():
    signals, highway = (compose_one(line).config.scenario for line in ("", "scenario=highway"))
    assert hasattr(signals, "yellow_s") and not hasattr(signals, "lanes")
    assert hasattr(highway, "lanes") and not hasattr(highway, "yellow_s")


@pytest.mark.parametrize(
    ("swept", "sweeps"),
    [
        ("scenario.end=100,200", 2),
        ("evaluation.episodes=1,2", 2),
        ("search.pruner=none,median", 2),
        ("scenario=highway scenario.lanes=2,3", 2),
        ("scenario.yellow_s=3,4", 1),
        ("scenario.reward=delay,queue", 1),
        ("scenario=highway scenario.safe_speed=true,false", 1),
        ("budget.steps=100,200", 1),
        ("seed=1,2", 1),
    ],
)
def test_only_values_whose_scores_do_not_compare_get_a_sweep_each(swept, sweeps):
    assert len(compose_sweeps(swept.split(), multirun=True)) == sweeps


def test_secrets_are_hidden():
    assert (
        without_secrets("at https://me:p@s's@host/x?token=t now") == "at https://***@host/x?*** now"
    )


def test_every_key_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "configuration.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []


@pytest.mark.parametrize("options", ["default,flow_highway", "flow_highway,default"])
def test_a_swept_preset_keeps_its_own_model(options):
    definition = compose_one(f"-m scenario=highway ppo={options}")
    hidden = {p["ppo"]: definition.trial_config(p).model.hidden for p in definition.points}
    assert hidden == {"default": [32, 32], "flow_highway": [32, 32, 32]}


@pytest.mark.parametrize(
    ("override", "names"),
    [
        ("scenario.scale=1,1.2,0.5", ["y-1", "y-1.2", "y-0.5"]),
        ("scenario.also=[1.5],[1.2,2]", ["y-1.5", "y-1.2_2"]),
        ("scenario.sumocfg=net/osm.v1.sumocfg,net/osm.v2.sumocfg", ["y-osm.v1", "y-osm.v2"]),
    ],
)
def test_the_names_of_several_sweeps_show_the_value_that_differs(override, names):
    assert [each.config.name for each in compose_sweeps(["name=y", override], True)] == names


@pytest.mark.parametrize(
    "words",
    [
        ["ppo.grad_clip=null,0.5"],
        ["ppo.grad_clip=choice(null,0.5)"],
        ["+search.space={ppo.grad_clip:[null,0.5]}"],
        ["+search.space={ppo.grad_clip:'choice(null, 0.5)'}"],
        ["hydra.sweeper.params={ppo.grad_clip:[null,0.5]}"],
    ],
)
def test_null_is_a_choice_like_any_other(words):
    assert compose_sweeps(words, True)[0].space["ppo.grad_clip"].values == [None, 0.5]


def test_null_may_stand_in_a_sweepers_file_and_in_a_condition(cli, tmp_path):
    shutil.copytree(CASES / "null-in-choice/conf", tmp_path / "conf")
    shown = yaml.safe_load(cli("run", "--config-name", "tune", "--cfg", "job"))
    assert shown["search"]["space"] == {"ppo.grad_clip": [None, 0.5]}
    space = "{ppo.grad_clip:[null,0.5],ppo.minibatch_size:'choice(null,8) if ppo.grad_clip=null'}"
    (tmp_path / "again.yaml").write_text(cli("run", f"+search.space={space}", "--cfg", "job"))
    (again,) = compose_sweeps(["sweep=again.yaml", "search=grid"])
    assert [tuple(point.values()) for point in again.points] == [(None, None), (None, 8), (0.5,)]
