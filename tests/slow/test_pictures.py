"""These tests draw the report's pictures and the replay for every odd scenario."""

import io
import json

import pytest
from PIL import Image

from sweeps.config.keys import with_values
from sweeps.driver.recordings import drawings
from sweeps.models.inference import Policy
from sweeps.problems import load_problem
from sweeps.report import result_tables, traffic_plots
from sweeps.report.animation import animate
from sweeps.report.drawing import as_svg
from sweeps.storage.files import write_json
from sweeps.storage.policy import SHIPPED, read_policy
from tests.helpers import scenarios
from tests.slow.test_real_scenarios import REFUSED
from traffic_env.scenario import load_scenario

GAMES = [path for path in sorted(scenarios.GAME.glob("*.sumocfg")) if path.stem not in REFUSED]
CASES = sorted(scenarios.CASES.glob("*/a.sumocfg"))


def assert_drawn(sumocfg, tmp_path):
    """Draw the map, the table of phases and the animation of its first two minutes."""
    saved, end_s = read_policy(SHIPPED), load_scenario(sumocfg).begin_s + 120
    config = with_values(saved.config, {"scenario.sumocfg": str(sumocfg), "scenario.end": end_s})
    problem, policy = load_problem(config.scenario), Policy(saved.weights, config.model)
    controllers = {"existing": "existing", "policy": policy}
    watched = {name: problem.watch(each, 1, film_s=2) for name, each in controllers.items()}
    write_json(path := tmp_path / "roads.json", drawings({n: [e] for n, e in watched.items()}))
    roads = json.loads(path.read_text())
    assert len(list(traffic_plots.road_maps(roads, problem.objective))) == 2
    assert "East (m)" in as_svg(traffic_plots.change_map(roads, *controllers))
    assert len(result_tables.phase_use(roads, problem.objective)) > 2
    assert Image.open(io.BytesIO(animate(watched))).n_frames == 2


@pytest.mark.parametrize(
    "sumocfg", GAMES + CASES, ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_an_odd_scenario_is_drawn(sumocfg, tmp_path):
    assert_drawn(sumocfg, tmp_path)


def test_crossings_trams_and_a_zone_at_every_junction_are_drawn(wizard, tmp_path):
    zoned = scenarios.tiny(tmp_path / "zoned", "--lefthand")
    zoned.write_text(zoned.read_text().replace("<end", '<junction-taz value="true"/><end'))
    for sumocfg in (wizard, scenarios.trams(tmp_path / "trams"), zoned):
        assert_drawn(sumocfg, tmp_path)


@pytest.mark.parametrize("name", ["acosta", "cologne1", "cologne8", "ingolstadt1", "ingolstadt7"])
def test_a_public_scenario_is_drawn(public, name, tmp_path):
    assert_drawn(public(name), tmp_path)
