"""These tests cover training one policy on several demand levels, route files and networks."""

import gzip
import shutil

import numpy as np
import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import with_values
from sweeps.errors import BAD_INPUT
from sweeps.problems import load_problem
from tests.helpers.scenarios import CASES


def problem_of(sumocfg, *overrides):
    (definition,) = compose_sweeps([f"scenario.sumocfg={sumocfg}", *overrides])
    return load_problem(definition.config.scenario)


@pytest.fixture
def sunday(tmp_path):
    """Return a gzipped route file with seven vehicles, a byte order mark and an odd name."""
    routes = '<routes><flow id="up" end="240" number="7" from="bottom0A0" to="A0top0"/></routes>'
    path = tmp_path / "dimanche à 8h.rou.xml.gz"
    path.write_bytes(gzip.compress(b"\xef\xbb\xbf" + routes.encode()))
    return path


def test_each_kind_of_day_brings_its_own_traffic(tiny, sunday):
    also = f"scenario.also=[2,{sunday},{sunday}*2,{tiny},town:104*0.1]"
    days = problem_of(tiny, also, "scenario.lights=[A0]").days()
    first, doubled, *on_sunday, same, town = (d.score("existing", 1)["vehicles"] for d in days)
    assert on_sunday == [7, 14] and same == first and doubled > 1.5 * first and town > 10
    assert [day.config.lights for day in days] == [["A0"]] * 5 + [None]


def test_a_heavy_day_weighs_no_more_than_a_light_one(tiny):
    problem = problem_of(tiny, "scenario.also=3")
    existing, ours = (
        np.array([day.score(name, 1_000_000)["delay_s"] for day in problem.days()])
        for name in ("existing", "actuated")
    )
    assert existing[1] > 2 * existing[0]
    assert problem.score("existing", 1_000_000)["delay_s"] == pytest.approx(existing.mean())
    relative = problem.score("actuated", 1_000_000)["delay_s"] / existing.mean()
    assert relative == pytest.approx((ours / existing).mean())


def test_a_batch_holds_networks_with_other_numbers_of_lights_and_phases(start_trial):
    _, _, runner, spaces, learner = start_trial(**{"scenario.also": ["town:104"]})
    rollout = runner.sample(learner.weights(), 100).rollout
    phases = rollout.observations[rollout.acted, :, 0].sum(1)
    assert spaces.action.n == 3 and phases.tolist() == [2] * 120 + [3] * 40
    assert (rollout.actions[rollout.acted] < phases).all()
    assert np.isfinite(learner.update(rollout, 0.0)["policy_loss"])


def test_days_count_by_their_contents_also_when_packed(tiny, sunday, tmp_path, monkeypatch):
    problem = problem_of(tiny, f"scenario.also=[1.5,{sunday}*2,town:104]")
    moved = shutil.move(sunday, tmp_path / "moved.xml.gz")
    assert problem_of(tiny, f"scenario.also=[1.5,{moved}*2,town:104]").digest() == problem.digest()
    assert problem_of(tiny, f"scenario.also=[1.5,{moved}*3,town:104]").digest() != problem.digest()
    packed = problem.pack(tmp_path, "job")
    monkeypatch.chdir(tmp_path)
    scenario = with_values(compose_sweeps([])[0].config, packed).scenario
    assert load_problem(scenario).digest() == problem.digest()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scenario.also=0", "must be above 0"),
        ("scenario.also=monday.rou.xml", "which is no file"),
        ("scenario.town=3", "each name a network"),
    ],
)
def test_a_bad_day_is_refused(tiny, override, message):
    with pytest.raises(BAD_INPUT, match=message):
        problem_of(tiny, override)


def test_demand_that_sumo_ignores_on_a_further_day_is_warned_of(cli):
    day = CASES / "unsorted-flows/a.sumocfg"
    printed = cli("inspect", "scenario.end=60", f"scenario.also=[{day}]")
    assert f"On {day}: SUMO does not run all the demand" in printed and "ignoring 'sn'" in printed
