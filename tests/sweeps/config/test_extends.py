"""These tests cover what a sweep with `extends` keeps of its parent's definition."""

import shutil
from pathlib import Path

import pytest

from sweeps.errors import BadInput
from sweeps.storage.definition import DefinitionMismatch, resumed_definition, write_definition
from sweeps.storage.run_folder import RunFolder
from tests.sweeps.driver.test_extends import compose_one


def stored(name, line):
    """Store only the definition of a sweep, which is all that composing another needs."""
    definition, folder = compose_one(line), RunFolder(Path("runs", name))
    write_definition(folder, definition, "digest"), folder.result.touch()
    return definition


@pytest.mark.parametrize("is_in_a_file", [False, True])
def test_a_mapping_adds_to_the_parents(tmp_path, monkeypatch, is_in_a_file):
    monkeypatch.chdir(tmp_path)
    stored("r", "ppo.lr=0.001,0.01 scenario.limits={waiting_s:9,stops:5}")
    words = "+search.space={ppo.gamma:'interval(0.83,0.9)'} +scenario.limits={stops:3}"
    if is_in_a_file:
        more = "search: {space: {ppo.gamma: 'interval(0.83,0.9)'}}\nscenario: {limits: {stops: 3}}"
        Path(words := "more.yaml").write_text(more)
        words = f"sweep={words}"
    new = compose_one(f"extends=r {words}")
    assert list(new.space) == ["ppo.lr", "ppo.gamma"]
    assert new.config.scenario.limits == {"waiting_s": 9, "stops": 3}
    assert compose_one("extends=r scenario.limits={}").config.scenario.limits == {}


def test_nothing_else_of_the_parents_definition_is_dropped_or_outranks_the_new(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored("net", "scenario.sumocfg=a.sumocfg scenario.end=600 ppo=default,large_batch")
    same = compose_one("extends=net scenario.sumocfg=./a.sumocfg ppo.gamma=0.5")
    assert same.config.scenario.end == "600"
    assert same.trial_config({"ppo": "large_batch"}).ppo.gamma == 0.5
    options = "{sumo:{device.rerouting.period:60},empty:{},size:1}"
    was = stored("own", f"scenario=gym scenario.env=a:B scenario.env_config={options}")
    now = compose_one("extends=own scenario.env_config.size=2").config.scenario.env_config
    assert now == was.config.scenario.env_config | {"size": 2} and now["empty"] == {}


def test_once_the_parent_sweep_is_deleted_only_its_own_extensions_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored("r", "name=r ppo.lr=0.001,0.01")
    lines = [
        "name=a extends=r ppo.gamma=0.5",
        "name=b extends=r budget.steps=50",
        "extends=r seed=3",
    ]
    begun = [stored(name, line) for name, line in zip("abc", lines, strict=True)]
    shutil.rmtree("runs/r")
    assert [compose_one(line).identity("") for line in lines] == [
        each.identity("") for each in begun
    ]
    for line in ("name=new extends=r", "extends=r", "extends=r ppo.gamma=0.5"):
        with pytest.raises(BadInput, match="There is no sweep called r"):
            compose_one(line)


def test_a_mapping_may_replace_a_number_and_another_kind_of_scenario_the_whole(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored("own", "scenario=gym scenario.env=a:B scenario.env_config={demand:0.5,road:{a:1}}")
    new = compose_one("extends=own scenario.env_config.demand={ns:0.2} scenario.env_config.road={}")
    assert new.config.scenario.env_config == {"demand": {"ns": 0.2}, "road": {}}
    assert (
        compose_one("extends=own scenario=arterial").config.scenario
        == compose_one("").config.scenario
    )
    stored("lights", "scenario.end=60 scenario.yellow_s=2,3 seed=1,2")
    assert list(compose_one("extends=lights scenario=highway").space) == ["seed"]


def test_a_sweep_with_variables_of_its_own_can_be_extended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored("r", "+w=8 model.hidden=[${w}] ppo.lr=0.1,0.2 ppo.entropy_coeff=${ppo.lr}")
    config = compose_one("extends=r ppo.gamma=0.5").trial_config({"ppo.lr": 0.2})
    assert (config.model.hidden, config.ppo.entropy_coeff) == ([8], 0.2)


def test_the_command_that_extends_leaves_out_an_entry_that_the_user_has_removed(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stored("r", "name=r scenario.limits={waiting_s:9,stops:5}")
    (folder := RunFolder(Path("runs/r"))).ledger.touch()
    with pytest.raises(DefinitionMismatch) as raised:
        resumed_definition(folder, compose_one(line := "name=r scenario.limits.stops=5"), "digest")
    assert compose_one(" ".join([line, *raised.value.overrides])).config.scenario.limits == {
        "stops": 5
    }
