"""These tests cover the habits of environments from public projects."""

import shlex
import shutil
from pathlib import Path

import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.errors import BadInput
from sweeps.problems import load_problem
from tests.helpers.user_training import COPY, QUICK, edit, load, train

pytestmark = pytest.mark.usefixtures("user_code_cwd")


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("cluster_1_2_#3more", "cluster_1_2_#3more"),
        ("12_34", "12_34"),
        ("-12#0", "-12#0"),
        (":J#1_0", ":J#1_0"),
        ("[12_34,a#1,5]", ["12_34", "a#1", 5]),
        ("{light:12_34,size:2}", {"light": "12_34", "size": 2}),
        ("100_000", 100_000),
        ("'100_000'", "100_000"),
    ],
)
def test_an_id_arrives_as_text(written, value):
    assert (
        load(f"{COPY} scenario.env_config.light={written}")[0].scenario.env_config["light"] == value
    )


def test_ids_can_be_searched_and_yaml_misreads_none_in_silence():
    (swept,) = compose_sweeps(["scenario=gym", COPY, "scenario.env_config.light=12_34,a#1"], True)
    assert [point["scenario.env_config.light"] for point in swept.points] == ["12_34", "a#1"]
    Path("a.yaml").write_text("scenario: {env_config: {light: 12_34}}")
    with pytest.raises(BadInput, match='write "12_34"'):
        compose_sweeps(["scenario=gym", COPY, "sweep=a.yaml"])


def test_a_number_stays_a_number_however_its_digits_are_grouped():
    Path("a.yaml").write_text("budget: {steps: 1_00_000}")
    (definition,) = compose_sweeps(["sweep=a.yaml", "ppo.train_batch_size=1_0000"])
    assert definition.config.budget.steps == 10 * definition.config.ppo.train_batch_size == 100_000


def test_spaces_are_those_after_the_first_reset():
    edit("envs.py", "observation_space = spaces.Box(-1.0, 1.0, (2,))", "observation_space = None")
    edit(
        "envs.py",
        "self.left = STEPS",
        "self.left, self.observation_space = STEPS, spaces.Box(-1, 1, (2,))",
    )
    problem, policy = train(f"{QUICK} {COPY}")
    assert "shape (2,)" in problem.inspect().summary and problem.score(policy, 1)["return"] == 10


@pytest.mark.parametrize(
    ("opening", "missing"),
    [
        (
            'traci.start(["sumo", "-c", stem + ".sumocfg"], numRetries=1); traci.close()',
            "net é/tiny.sumocfg",
        ),
        ('libsumo.start(["sumo", "-c", stem + ".sumocfg"])', "net é/tiny.sumocfg"),
        ('open(os.path.join(os.path.dirname(__file__), stem + ".rou.xml"))', "net é/tiny.rou.xml"),
        (
            'subprocess.check_call(["netconvert", "-n", "a.nod.xml", "--edge-files=a.edg.xml"])',
            "a.edg.xml, a.nod.xml",
        ),
    ],
    ids=["traci", "libsumo", "open", "netconvert"],
)
def test_a_file_that_the_copy_lacks_is_named_with_the_override_that_brings_it(
    tiny, opening, missing
):
    shutil.copytree(tiny.parent, "net é")
    Path("a.nod.xml").write_text(
        '<nodes><node id="a" x="0" y="0"/><node id="b" x="9" y="0"/></nodes>'
    )
    Path("a.edg.xml").write_text('<edges><edge id="ab" from="a" to="b"/></edges>')
    Path("mine.py").write_text(
        f"import os, subprocess, envs, {'libsumo' if 'libsumo' in opening else 'traci'}\n"
        "def make(stem='net é/tiny'):\n"
        f"    try: {opening}\n"
        "    except Exception: raise RuntimeError('no simulation') from None\n"
        "    return envs.Clock(3)\n"
    )
    with pytest.raises(
        BadInput, match=f"private copy of its files, which lacks {missing}. Add"
    ) as fault:
        load("scenario.env=mine:make")[1].inspect()
    (override,) = shlex.split(str(fault.value).partition(". Add ")[2].splitlines()[0])
    config = compose_sweeps(["scenario=gym", "scenario.env=mine:make", override])[0].config
    assert load_problem(config.scenario).inspect().episode_steps == 3
