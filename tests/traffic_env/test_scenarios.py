"""Scenarios are taken as they are, and bad ones are refused with their cause."""

import codecs
import gzip
import pickle
import shutil

import numpy as np
import pytest

from tests.helpers import scenarios
from traffic_env import ScenarioError
from traffic_env.scenario import load_scenario, xmlfiles
from traffic_env.signals import SignalsEnv, SignalSettings, load_network
from traffic_env.signals.baselines import CONTROLLERS, existing
from traffic_env.signals.inspection import inspect

PROGRAM = """<tlLogic id="A0" type="static" programID="{}">
<phase duration="20" state="GGgrrrGGgrrr"/><phase duration="{yellow}" state="yyyrrryyyrrr"/>
<phase duration="20" state="rrrGGgrrrGGg"/><phase duration="{yellow}" state="rrryyyrrryyy"/>
</tlLogic>"""


def inspected(sumocfg, **settings):
    return inspect(load_network(load_scenario(sumocfg)), SignalSettings(**settings))


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny.parent, tmp_path / "mes scénarios 100%")


def configure(folder, **options):
    defaults = {"net_file": "tiny.net.xml", "route_files": "tiny.rou.xml", "end": 240}
    options = {key: value for key, value in (defaults | options).items() if value is not None}
    return scenarios.write_config(folder / "own.sumocfg", **options)


def add(folder, text, **options):
    (folder / "own.add.xml").write_text(f"<additional>{text}</additional>")
    return configure(folder, additional_files="own.add.xml", **options)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        gzip.compress,
        lambda data: data.replace(b"UTF-8", b"utf8") + "<!-- ü -->".encode(),
        lambda data: data.decode().replace("UTF-8", "UTF-16").encode("utf-16"),
        lambda data: (
            data.decode().replace("UTF-8", "GB2312") + "<!-- 路 -->" * data.startswith(b"<?")
        ).encode("gb2312"),
    ],
    ids=["bom and crlf", "gzip", "utf8", "utf-16", "gb2312"],
)
def test_files_as_people_save_them_give_the_same_result(tiny, folder, save):
    for path in folder.iterdir():
        path.write_bytes(save(path.read_bytes()))
    assert inspected(folder / "tiny.sumocfg")["existing"] == inspected(tiny)["existing"]


def test_a_wizard_scenario_is_understood_and_left_untouched(wizard):
    before = scenarios.snapshot(wizard.parent.parent)
    found = inspected(wizard)
    assert (found["begin"], found["end"]) == (0, 600)
    assert found["demand"]["walkers"] == 30
    assert [light["id"][:6] for light in found["lights"]] == ["joined", "mid"]
    times = ("actions", "yellow_s", "all_red_s", "walker_clearance_s")
    assert [found["lights"][1][key] for key in times] == [2, 3, 2, 10]
    assert {(s["id"], s["reason"]) for s in found["skipped"]} == {
        ("block", "rail signal"),
        ("level", "rail crossing"),
    }
    network = load_network(load_scenario(wizard))
    assert all(run(network, SignalSettings(), 1).walkers == 30 for run in CONTROLLERS.values())
    assert scenarios.snapshot(wizard.parent.parent) == before


def test_a_scenario_runs_after_its_files_are_gone(tiny, folder):
    (folder / "parts").mkdir()
    (folder / "tiny.rou.xml").rename(folder / "parts" / "flows.xml")
    (folder / "tiny.rou.xml").write_text('<routes><include href="parts/flows.xml"/></routes>')
    shipped = pickle.dumps(load_scenario(folder / "tiny.sumocfg"))
    shutil.rmtree(folder)
    measures = existing(load_network(pickle.loads(shipped)), SignalSettings(), 0)
    assert measures.as_dict() == inspected(tiny)["existing"]


def test_the_digest_follows_contents_and_not_place(tiny, folder):
    assert load_scenario(folder / "tiny.sumocfg").digest() == load_scenario(tiny).digest()
    (folder / "tiny.rou.xml").write_text("<routes/>")
    assert load_scenario(folder / "tiny.sumocfg").digest() != load_scenario(tiny).digest()


def test_clock_times_and_short_steps(folder):
    found = inspected(configure(folder, begin="0:01:00", end="0:3:0", step_length=".25"))
    assert (found["begin"], found["end"], found["step_s"]) == (60, 180, 0.25)


def test_an_open_period_follows_the_demand(folder):
    (folder / "late.xml").write_text(
        '<routes><flow id="f" begin="7:05:00" number="10" period="6" '
        'from="left0A0" to="A0B0"/></routes>'
    )
    found = inspected(configure(folder, route_files="late.xml", end=None))
    assert (found["begin"], found["end"], found["demand"]["vehicles"]) == (25200, 25860, 10)


def test_the_program_that_sumo_would_run_is_used_and_named(folder):
    light = inspected(add(folder, PROGRAM.format("am", yellow=4) + PROGRAM.format("pm", yellow=6)))[
        "lights"
    ][0]
    assert (light["program"], light["yellow_s"]) == ("pm", 6)


def test_a_schedule_cannot_take_a_light_from_its_controller(folder):
    schedule = """<WAUT id="w" refTime="0" startProg="am"><wautSwitch time="30" to="0"/></WAUT>
    <wautJunction wautID="w" junctionID="A0"/>"""
    program = PROGRAM.format("am", yellow=3)
    delays = [
        CONTROLLERS["actuated"](load_network(load_scenario(add(folder, text))), SignalSettings(), 1)
        for text in (program, program + schedule)
    ]
    assert delays[0] == delays[1]
    assert "by the clock" in inspected(add(folder, program + schedule))["warnings"][-1]


def test_namespaces_mean_as_little_as_they_do_to_sumo(folder):
    sumocfg = add(folder, "")
    (folder / "own.add.xml").write_text(
        f'<additional xmlns="x" xmlns:n="y">{PROGRAM.format("baseline", yellow=4)}'
        '<edgeData id="e" n:note="z" file="out.xml"/></additional>'
    )
    assert inspected(sumocfg)["lights"][0]["program"] == "baseline"
    assert CONTROLLERS["actuated"](
        load_network(load_scenario(sumocfg)), SignalSettings(), 1
    ).arrived


def test_devices_write_nowhere(folder, monkeypatch):
    monkeypatch.chdir(folder)
    device = (
        '<param key="device.ssm.probability" value="1"/><param key="has.ssm.device" value="true"/>'
    )
    sumocfg = add(folder, f'<vType id="DEFAULT_VEHTYPE">{device}</vType>')
    before = scenarios.snapshot(folder)
    inspected(sumocfg)
    assert scenarios.snapshot(folder) == before


def test_flows_that_leave_their_times_open_are_simulated_whole(folder):
    (folder / "open.xml").write_text(
        '<routes><flow id="f" number="50" period="20" from="left0A0" to="A0B0"/></routes>'
    )
    rerouter = '<rerouter id="r" edges="A0B0"><interval begin="0" end="60"/></rerouter>'
    found = inspected(add(folder, rerouter, route_files="open.xml", begin=25200, end=None))
    assert found["demand"]["vehicles"] == 50


def test_a_staggered_start_from_a_saved_state_simulates_up_to_it(folder):
    saving = "-c tiny.sumocfg --save-state.times 80 --save-state.files state.xml"
    scenarios.tool("sumo", folder, saving.split())
    with SignalsEnv(load_network(load_scenario(configure(folder, load_state="state.xml")))) as env:
        env.reset(1, start=0.5)
        assert env.simulator.sumo.simulation.getTime() == 160
        assert env.simulator.sumo.vehicle.getIDCount() > 0
        assert [env.step(np.zeros(2, int)).truncated for _ in range(20)] == [False] * 19 + [True]


def test_a_saved_state_sets_the_begin_and_is_taken_over_safely(folder):
    saving = "-c tiny.sumocfg --save-state.times 60 --save-state.files state.xml"
    scenarios.tool("sumo", folder, saving.split())
    network = load_network(load_scenario(configure(folder, load_state="state.xml")))
    assert network.scenario.begin_s == 60
    delays = [
        CONTROLLERS[name](network, SignalSettings(), 1).delay_s for name in ("actuated", "existing")
    ]
    assert delays[0] < delays[1]
    shown = []
    with SignalsEnv(network) as env:
        env.simulator.on_second = lambda sumo: shown.append(
            sumo.trafficlight.getRedYellowGreenState("A0")
        )
        env.reset(1)
        env.step(env.signal_state.current)
    assert shown == ["rrryyyrrryyy"] * 3 + ["GGgrrrGGgrrr"]


def test_a_light_that_no_green_could_serve_fully_is_skipped(folder):
    program = (
        PROGRAM.format("odd", yellow=3)
        .replace("rrrGGgrrrGGg", "rrrGGgrrrrrr")
        .replace("rrryyyrrryyy", "rrryyyrrrGGg")
    )
    assert (
        "green only while others show yellow"
        in inspected(add(folder, program))["skipped"][0]["reason"]
    )


def test_crossings_that_share_a_signal_are_all_sensed(wizard, tmp_path):
    folder = shutil.copytree(wizard.parent, tmp_path / "grouped")
    scenarios.tool(
        "netconvert",
        folder,
        ["-s", "osm.net.xml.gz", "-o", "osm.net.xml.gz", "--tls.group-signals"],
    )
    counts = [
        sum(
            len(link.crossings)
            for light in load_network(load_scenario(path)).lights
            for link in light.links
        )
        for path in (wizard, folder / wizard.name)
    ]
    assert counts[0] == counts[1] > 0


def test_left_hand_traffic_trains_like_any_other(tmp_path):
    network = load_network(load_scenario(scenarios.tiny(tmp_path, "--lefthand")))
    scores = {name: run(network, SignalSettings(), 1).delay_s for name, run in CONTROLLERS.items()}
    assert scores["max_pressure"] < scores["existing"] / 2


def test_a_subset_leaves_the_other_lights_alone(tiny):
    found = inspected(tiny, lights=["B0"])
    assert [light["id"] for light in found["lights"]] == ["B0"]
    assert found["skipped"] == [{"id": "A0", "reason": "not selected"}]


def test_gridlock_is_warned_of_and_nobody_is_dropped(folder):
    stuck = PROGRAM.format("stuck", yellow=3).replace('"20"', '"9999"')
    found = inspected(add(folder, stuck, max_depart_delay=5))
    assert found["existing"]["never_let_in"] > 10
    assert found["demand"] == inspected(folder / "tiny.sumocfg")["demand"]
    assert "max-depart-delay" in found["warnings"][0] and "gridlocks" in found["warnings"][1]


def test_light_traffic_that_is_still_on_long_roads_is_no_gridlock(tmp_path):
    arms = [(("r" * 3 * arm + "GGg").ljust(12, "r"), 38) for arm in range(4)]
    flows = dict.fromkeys(scenarios.THROUGH, 0.04)
    found = inspected(
        scenarios.crossroads(tmp_path, scenarios.with_yellows(*arms), flows, arm_m=1000)
    )
    assert found["existing"]["unfinished"] > 0.25 * found["demand"]["vehicles"]
    assert found["existing"]["delay_s"] > 60 and found["warnings"] == []


def test_a_placeholder_for_a_yellow_is_warned_of(folder):
    sumocfg = add(folder, PROGRAM.format("draft", yellow=99))
    assert any(
        "yellow of 99 s" in w and "scenario.yellow_s" in w for w in inspected(sumocfg)["warnings"]
    )
    assert not any("yellow" in warning for warning in inspected(sumocfg, yellow_s=3)["warnings"])


def routes(folder, text):
    (folder / "own.rou.xml").write_text(text)
    return configure(folder, route_files="own.rou.xml", end=900)


def without_version(folder):
    (folder / "own.net.xml").write_text("<net></net>")
    return configure(folder, net_file="own.net.xml")


def trips(last):
    fine = "".join(
        f'<trip id="{t}" depart="{t}" from="left0A0" to="A0B0"/>' for t in range(0, 800, 50)
    )
    return f'<routes>{fine}<trip id="late" depart="850" {last}/></routes>'


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
LAUGHS = f'<!DOCTYPE routes [<!ENTITY e0 "ha">{LAUGHS}]><routes id="&e9;"/>'
OUTSIDE = '<!DOCTYPE routes [<!ENTITY e SYSTEM "tiny.rou.xml">]><routes>&e;</routes>'
BAD = {
    "missing config": (lambda f: f / "nope.sumocfg", "nope.sumocfg does not exist"),
    "a folder": (lambda f: f, "is a folder. Pass .*tiny.sumocfg"),
    "a network": (lambda f: f / "tiny.net.xml", "is a network, not a SUMO configuration"),
    "missing file": (lambda f: configure(f, route_files="gone.xml"), "gone.xml does not exist"),
    "unknown option": (lambda f: configure(f, stepp_length=1), "Did you mean step-length"),
    "bad time": (lambda f: configure(f, end="noon"), "own.sumocfg: 'noon' is not a time"),
    "reversed period": (lambda f: configure(f, begin=500), "end must come after"),
    "malformed": (lambda f: routes(f, "<routes>\n<trip></routes>"), "own.rou.xml .* line 2"),
    "unknown edge": (lambda f: routes(f, trips('from="mars" to="A0B0"')), "edge 'mars'"),
    "no route": (
        lambda f: routes(f, trips('from="B0right0" to="left0A0"')),
        "'late' has no valid route",
    ),
    "no demand": (lambda f: configure(f, begin=5000, end=6000), "no demand from 5000 s to 6000 s"),
    "no lights": (lambda f: configure(f, **{"tls.all-off": "true"}), r"2 skipped \(switched off\)"),
    "mesoscopic": (lambda f: configure(f, mesosim="true"), "mesosim"),
    "crashes sumo": (without_version, "own.sumocfg"),
    "entities": (lambda f: routes(f, LAUGHS), "entity amplification"),
    "an entity that reads a file": (lambda f: routes(f, OUTSIDE), "Entity 'e'"),
    "includes itself": (
        lambda f: routes(f, '<routes><include href="own.rou.xml"/></routes>'),
        "includes itself",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_scenario_is_refused_with_its_cause(folder, case):
    make, message = BAD[case]
    with pytest.raises(ScenarioError, match=message) as raised:
        inspected(make(folder))
    assert "traffic-scratch" not in str(raised.value)


def test_an_unknown_light_suggests_the_nearest(wizard):
    with pytest.raises(ScenarioError, match="Did you mean mid"):
        inspected(wizard, lights=["mit"])
    with pytest.raises(ScenarioError, match="cannot be controlled: rail crossing"):
        inspected(wizard, lights=["level"])


def test_the_size_limit_counts_uncompressed_bytes(folder, monkeypatch):
    monkeypatch.setattr(xmlfiles, "SIZE_LIMIT_BYTES", 2**22)
    (folder / "big.xml.gz").write_bytes(gzip.compress(b"<routes>" + b" " * 2**23 + b"</routes>"))
    with pytest.raises(ScenarioError, match=r"big.xml.gz, the scenario's files exceed"):
        load_scenario(configure(folder, route_files="big.xml.gz"))


def test_a_vehicle_whose_trigger_never_comes_is_not_due_but_a_blocked_driver_is(folder):
    east, up = '<route edges="left0A0 A0B0"/>', '<route edges="bottom0A0 A0top0"/>'
    ride = '<ride from="left0A0" to="A0B0" lines="blocked"/>'
    (folder / "own.rou.xml").write_text(
        f"""<routes><vType id="long" length="105"/>
        <vehicle id="wall" type="long" depart="0" departPos="106">{east}
            <stop lane="left0A0_0" endPos="106" duration="999"/></vehicle>
        <vehicle id="due" depart="0">{east}</vehicle>
        <vehicle id="blocked" depart="triggered">{east}</vehicle>
        <vehicle id="no_driver" depart="triggered">{up}</vehicle>
        <vehicle id="no_load" depart="containerTriggered">{up}</vehicle>
        <vehicle id="no_split" depart="split">{up}</vehicle>
        <person id="driver" depart="40">{ride}</person></routes>"""
    )
    measures = inspected(configure(folder, route_files="own.rou.xml", end=100))["existing"]
    assert (measures["vehicles"], measures["never_let_in"]) == (3, 2)
    assert measures["delay_s"] == pytest.approx((0 + 100 + 60) / 3, abs=0.5)
