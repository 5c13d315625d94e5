"""No option or element of a scenario changes who is measured, or lets a controller shed demand."""

import shutil

import pytest

from tests.helpers import scenarios
from traffic_env import ScenarioError
from traffic_env.scenario import load_scenario
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines import CONTROLLERS
from traffic_env.signals.inspection import inspect
from traffic_env.simulator import Simulator

EAST = 'from="left0A0" to="A0right0"'
WALK = '<walk from="bottom0A0" to="A0top0" arrivalPos="20"/>'
BUSY = f"""<flow id="we" {EAST} begin="0" end="600" vehsPerHour="700"/>
<flow id="sn" from="bottom0A0" to="A0top0" begin="0" end="600" vehsPerHour="900"/>"""
ROUTE = '<route id="r" edges="left0A0 A0right0"/>'
TARGET = '<flow begin="0" end="600" route="r" vehsPerHour="360"/>'


def case(name, **period):
    return load_network(load_scenario(scenarios.CASES / name / "a.sumocfg", **period))


def score(network, controller="existing", **options):
    return CONTROLLERS[controller](network, SignalSettings(), 1, **options)


def warnings(network, on_progress=None):
    return " ".join(inspect(network, SignalSettings(), on_progress)["warnings"])


def measures_from(scenario, start_s=None):
    with Simulator(scenario) as simulator:
        simulator.start(1, measure=True, start_s=start_s)
        simulator.advance(scenario.end_s)
        return simulator.finish()


def travellers(scenario, start_s=None):
    measures = measures_from(scenario, start_s)
    return measures.vehicles + measures.walkers


@pytest.fixture
def junction(tmp_path):
    """Write a scenario of ten minutes on one junction with sidewalks, and load it."""
    shutil.copy(scenarios.CASES / "walkers-lost-by-begin/a.net.xml", tmp_path)

    def write(routes=BUSY, additional="", options=None, begin=0):
        (tmp_path / "a.rou.xml").write_text(f"<routes>{routes}</routes>")
        (tmp_path / "a.add.xml").write_text(f"<additional>{additional}</additional>")
        files = {"n": "a.net.xml", "r": "a.rou.xml", "a": "a.add.xml"}
        config = scenarios.write_config(tmp_path / "a.sumocfg", **files, **options or {}, end=600)
        return load_scenario(config, begin)

    return write


def test_pedestrians_of_a_flow_that_began_earlier_are_there_in_evaluation_and_in_training():
    assert score(case("walkers-lost-by-begin", begin=600)).walkers == 60
    with SignalsEnv(case("walkers-lost-by-begin")) as env:
        step = env.reset(1, start=0.5)
        while not step.truncated:
            step = env.step(env.signal_state.current)
    assert (env.measures.vehicles, env.measures.walkers) == (60, 60)


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("kind", ["flow", "personFlow"])
@pytest.mark.parametrize(
    ("times", "in_second_half"),
    [
        ('begin="0" end="600" perHour="360"', 30),
        ('begin="0" end="600" number="60"', 30),
        ('begin="0" period="10" number="50"', 20),
        ('begin="0" number="60"', 30),
        ('begin="0:0:00" period="0:0:10"', 30),
    ],
)
def test_a_flow_goes_on_at_its_own_pace_after_a_late_begin(
    junction, times, in_second_half, kind, scale
):
    body = f"{EAST}/>" if kind == "flow" else f">{WALK}</personFlow>"
    routes = f'<{kind} id="f" {times} {body}'
    assert travellers(junction(routes).scaled(scale), 300) == in_second_half * scale
    assert travellers(junction(routes, begin=300).scaled(scale)) == in_second_half * scale


@pytest.mark.parametrize(
    ("routes", "additional", "in_second_half"),
    [
        (f'<flow id="f" end="600" number="60" {EAST}/>', "", 30),
        (f'<flow id="f" end="200" period="9" {EAST}/><flow id="g" period="10" {EAST}/>', "", 30),
        (f'<flow id="f" period="20" {EAST}/><flow id="g" begin="0" period="20" {EAST}/>', "", 30),
        (f'<flow id="f" begin="0" probability="0.2" number="70" {EAST}/>', "", 10),
        (f'<interval begin="0" end="600"><flow id="f" number="60" {EAST}/></interval>', "", 30),
        ("", f'<personFlow id="p" begin="0" end="600" period="10">{WALK}</personFlow>', 30),
        (
            f'<trip id="t" depart="begin" {EAST}/><flow id="g" begin="0" period="10" {EAST}/>',
            "",
            30,
        ),
        (
            f'<flow id="f" begin="0" period="10" {EAST}/><trip id="t" depart="200" {EAST}/>'
            f'<flow id="unsorted" begin="100" period="10" {EAST}/>',
            "",
            30,
        ),
        (
            f'<flow id="f" begin="0" period="10" {EAST}/>',
            f'{ROUTE}<calibrator id="c" edge="left0A0" pos="20">{TARGET}</calibrator>',
            30,
        ),
        (
            f'<trip id="t" depart="400" {EAST}/><flow id="unsorted" period="10" {EAST}/>',
            "",
            1,
        ),
    ],
    ids=[
        *("no begin", "ended", "no begin before one with", "random and counted", "interval"),
        *("additional", "depart at begin", "unsorted", "calibrator", "unsorted with no begin"),
    ],
)
def test_a_runner_that_starts_midway_meets_the_demand_of_a_whole_episode(
    junction, routes, additional, in_second_half
):
    assert travellers(junction(routes, additional), 300) == pytest.approx(in_second_half, abs=1)


def test_a_runner_that_starts_midway_finds_the_vehicles_that_stay(junction):
    stop = '<stop lane="left0A0_1" endPos="50" duration="999"/>'
    with SignalsEnv(
        load_network(junction(f'<trip id="van" depart="0" {EAST}>{stop}</trip>'))
    ) as env:
        env.reset(1, start=0.5)
        assert env.simulator.sumo.vehicle.getIDList() == ("van",)
        assert env.now_ms == 300_000


def test_plain_demand_is_skipped_to_and_not_simulated(junction, public):
    assert junction().starts_anywhere
    assert all(load_scenario(public(name)).starts_anywhere for name in ("cologne8", "acosta"))


def test_a_timetable_keeps_its_times_when_its_flow_is_under_way(junction):
    stop = '<stop busStop="s" until="100"/>'
    routes = f'<flow id="bus" begin="0" period="200" {EAST}>{stop}</flow>'
    scenario = junction(routes, '<busStop id="s" lane="left0A0_1" startPos="20" endPos="50"/>')
    with Simulator(scenario.scaled(1.0001)) as simulator:
        simulator.start(1, start_s=300)
        simulator.advance(420)
        (bus,) = simulator.sumo.vehicle.getIDList()
        assert simulator.sumo.vehicle.getStops(bus)[0].until == pytest.approx(500, abs=0.1)


def test_a_calibrator_clears_no_queue():
    network = case("calibrator-clears-queue")
    delays = [score(network, controller).delay_s for controller in ("existing", "random")]
    assert delays == pytest.approx([37.9, 108.3], abs=0.05)
    assert "jamThreshold=0" in warnings(network)


@pytest.mark.parametrize("is_in_a_file", [False, True])
def test_a_calibrator_follows_the_begin_and_the_scale(junction, tmp_path, is_in_a_file):
    (tmp_path / "targets.xml").write_text(f"<additional>{TARGET}</additional>")
    rest = ' file="targets.xml"/>' if is_in_a_file else f">{TARGET}</calibrator>"
    calibrator = f'{ROUTE}<calibrator id="c" edge="left0A0" pos="20"{rest}'
    fewer = f'<flow id="f" begin="0" end="600" vehsPerHour="300" {EAST}/>'
    assert travellers(junction(fewer, calibrator, begin=300)) == pytest.approx(30, abs=2)
    assert travellers(junction(fewer, calibrator).scaled(0.5)) == pytest.approx(30, abs=2)
    with pytest.raises(ScenarioError, match="Calibrators such as 'c' insert most of the vehicles"):
        travellers(junction("", calibrator))


def test_vehicles_that_a_calibrator_turns_away_do_not_thin_out_the_delay(junction):
    routes = f'<flow id="f" begin="0" end="600" vehsPerHour="1200" {EAST}/>'
    calibrator = f'{ROUTE}<calibrator id="c" edge="left0A0" pos="20">{TARGET}</calibrator>'
    measures = measures_from(junction(routes, calibrator))
    assert measures.vehicles < 100 and measures.delay_s > 15


@pytest.mark.parametrize(("number", "scale"), [(1, 2), (3, 2), (5, 1.2), (1, 4), (7, 0.5)])
def test_a_scaled_flow_of_a_few_vehicles_keeps_its_late_ones(junction, number, scale):
    scenario = junction(f'<flow id="f" begin="0" end="600" number="{number}" {EAST}/>').scaled(
        scale
    )
    spacing_s = 600 / number / scale
    assert travellers(scenario, 290) == sum(290 <= n * spacing_s < 599 for n in range(99))


def test_vehicles_wait_for_a_closed_road_to_open(junction):
    closing = '<closingReroute id="A0right0" disallow="passenger"/>'
    closure = f'<interval begin="100" end="400">{closing}</interval>'
    routes = f'<flow id="f" begin="0" period="10" {EAST}/>'
    rerouter = f'<rerouter id="r" edges="left0A0">{closure}</rerouter>'
    measures = measures_from(junction(routes, rerouter, {"ignore-route-errors": "true"}))
    assert measures.teleports == 0 and measures.delay_s > 80


@pytest.mark.parametrize(
    ("additional", "options", "named"),
    [
        ('<vaporizer id="left0A0" begin="100" end="200"/>', {}, "<vaporizer>"),
        (
            f'{ROUTE}<calibrator id="c" edge="A0right0" pos="20">{TARGET}</calibrator>',
            {},
            "calibrator 'c' .* beyond the light 'A0'",
        ),
        ("", {"meso-ltm": "true"}, "meso-ltm"),
    ],
)
def test_what_cannot_be_measured_fairly_is_refused_by_name(junction, additional, options, named):
    with pytest.raises(ScenarioError, match=named):
        load_network(junction(BUSY, additional, options))


def parameter(key, value):
    return f'<vType id="DEFAULT_VEHTYPE"><param key="{key}" value="{value}"/></vType>'


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"emissions.volumetric-fuel": "true"}, ""),
        ({"device.emissions.probability": 0.3, "device.emissions.begin": 300}, ""),
        ({"device.emissions.explicit": "we.1", "device.emissions.deterministic": "true"}, ""),
        ({"device.tripinfo.probability": 0.3, "precision": 0, "human-readable-time": "true"}, ""),
        ({"time-to-teleport": 10, "time-to-teleport.remove": "true"}, ""),
        ({"max-num-teleports": 0, "keep-after-arrival": 100, "max-num-persons": 1}, ""),
        ({"collision.action": "remove", "max-depart-delay": 1}, ""),
        ({}, parameter("has.tripinfo.device", "false")),
        ({}, parameter("device.tripinfo.probability", 0.3)),
        ({}, parameter("has.emissions.device", "false")),
        ({}, parameter("device.emissions.probability", 0.3)),
    ],
    ids=str,
)
def test_no_option_changes_a_unit_or_who_is_measured(junction, options, kind):
    demand = f'{BUSY}<personFlow id="p" begin="0" end="600" period="60">{WALK}</personFlow>'
    plain = score(load_network(junction(demand)), co2=True)
    assert score(load_network(junction(kind + demand, "", options)), co2=True) == plain


def test_fuel_is_in_kilograms_and_never_of_a_sample(junction):
    assert score(case("volumetric-fuel"), co2=True).fuel_kg == pytest.approx(7.139, abs=5e-4)
    assert measures_from(junction(options={"device.emissions.probability": 0.3})).co2_kg is None


def test_a_vehicle_that_collides_is_not_removed(junction):
    reckless = '<vType id="DEFAULT_VEHTYPE" tau="0.1" sigma="1" minGap="1"/>'
    default, removing = (
        measures_from(junction(reckless + BUSY, "", options))
        for options in ({}, {"collision.action": "remove"})
    )
    assert removing == default and default.collisions


def test_a_state_with_an_offset_begins_as_in_plain_sumo(tmp_path):
    network = case("state-offset")
    assert (network.scenario.begin_s, network.scenario.end_s) == (0, 600)
    measures = score(network)
    plain = scenarios.plain_sumo(scenarios.CASES / "state-offset/a.sumocfg", 1, tmp_path)
    assert (measures.delay_s, measures.vehicles) == (pytest.approx(plain[0]), 62)
    with pytest.raises(ScenarioError, match=r"load-state .* cannot begin at 100 s"):
        case("state-offset", begin=100)


@pytest.mark.parametrize("saving", [[], ["--save-state.transportables"]])
def test_pedestrians_go_on_once_after_a_saved_state(junction, tmp_path, saving):
    routes = f'<personFlow id="p" begin="5" end="600" period="10">{WALK}</personFlow>'
    junction(routes)
    saving = [
        "-c",
        "a.sumocfg",
        "--save-state.times",
        "300",
        "--save-state.files",
        "s.xml",
        *saving,
    ]
    scenarios.tool("sumo", tmp_path, saving)
    assert 30 <= travellers(junction(routes, "", {"load-state": "s.xml"})) < 55


def test_demand_that_sumo_ignores_is_named_even_if_the_check_stops_before_it(junction):
    assert "ignoring 'sn'" in (messages := warnings(case("unsorted-flows")))
    assert "gridlock" not in messages
    trips = (f'<trip id="{at}" depart="{at}" {EAST}/>' for at in (0, 40, 500, 550, 520))
    assert "ignoring '520'" in warnings(load_network(junction("".join(trips))), lambda _: False)


def test_a_vehicle_with_no_route_is_named_and_locks_no_road(junction):
    lost = '<trip id="lost" depart="1" from="A0right0" to="left0A0"/>'
    routes = f'<flow id="f" begin="0" period="10" {EAST}/>{lost}'
    network = load_network(junction(routes, "", {"ignore-route-errors": "true"}))
    assert "No route for vehicle 'lost'" in (messages := warnings(network))
    assert "gridlock" not in messages and score(network).delay_s < 40


def test_a_light_that_a_schedule_switches_on_later_is_controlled():
    network = case("waut-off-at-begin")
    assert [(light.id, light.program) for light in network.lights] == [("A0", "0")]
    delays = {name: score(network, name).delay_s for name in CONTROLLERS}
    assert delays["existing"] == pytest.approx(17.8, abs=0.05)
    assert max(delays["actuated"], delays["max_pressure"]) < delays["existing"]
    with pytest.raises(ScenarioError, match="switched off"):
        case("waut-off-at-begin", end=50).select(None)


def test_of_the_later_programs_the_one_that_runs_longest_is_controlled(junction):
    (light,) = load_network(junction()).lights
    phases = "".join(f'<phase duration="9" state="{phase.state}"/>' for phase in light.phases)
    flashing = f'<phase duration="9" state="{"o" * len(light.links)}"/>'
    additional = f"""<tlLogic id="A0" type="static" programID="day">{phases}</tlLogic>
    <tlLogic id="A0" type="static" programID="night">{flashing}</tlLogic>
    <WAUT id="w" refTime="0" startProg="night">
    <wautSwitch time="50" to="0"/><wautSwitch time="100" to="day"/></WAUT>
    <wautJunction wautID="w" junctionID="A0"/>"""
    assert load_network(junction(BUSY, additional)).lights[0].program == "day"


def test_max_pressure_holds_no_green_for_vehicles_that_cannot_move():
    network = case("blocked-approach")
    assert score(network, "max_pressure").delay_s < score(network).delay_s < 142


def test_every_baseline_runs_where_vehicles_queue_in_a_traffic_zone(junction):
    zones = '<taz id="west" edges="left0A0"/><taz id="east" edges="A0right0"/>'
    routes = '<flow id="f" fromTaz="west" toTaz="east" begin="0" end="600" period="0.5"/>'
    network = load_network(junction(routes, zones, {"junction-taz": "true"}, begin=500))
    assert [score(network, name).vehicles for name in CONTROLLERS] == [199] * len(CONTROLLERS)


@pytest.mark.parametrize("backend", ["libsumo", "traci"])
def test_a_wrong_command_is_not_blamed_on_the_scenario(junction, backend):
    with Simulator(junction(), backend) as simulator:
        simulator.start(1)
        simulator.on_second = lambda sumo: sumo.lane.getShape("nowhere")
        with pytest.raises(RuntimeError, match=r"'nowhere' .* a fault of traffic-sweeps"):
            simulator.advance(2)
