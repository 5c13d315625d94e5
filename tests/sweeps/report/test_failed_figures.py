"""These tests check that a failed figure neither fails a sweep nor is blamed on the user."""

import json
import logging

import pytest

from sweeps.driver.recordings import request_recordings
from sweeps.logs import capture_messages
from sweeps.report import dataframes, plots, tables
from sweeps.storage.policy import read_policy
from sweeps.training.messages import Fault
from tests.helpers.commands import result
from tests.helpers.stored_runs import command, open_run_state, restore
from traffic_env import ScenarioError
from traffic_env.signals.arterial import arterial_scenario
from traffic_env.signals.baselines.programs import Programs


def broken(*_):
    raise ZeroDivisionError("a slip")


def test_a_sweep_ends_with_the_rest_of_its_report_and_names_what_is_left_out(
    cli, tmp_path, monkeypatch
):
    folder = restore("merge", tmp_path)
    for module, name in (
        (plots, "comparison"),
        (tables, "ranking_table"),
        (dataframes, "curves_csv"),
    ):
        monkeypatch.setattr(module, name, broken)
    roads = json.loads((folder / "roads.json").read_text())
    (folder / "roads.json").write_text(json.dumps(roads | {"shapes": {}}))
    printed, page = cli(*command("merge")), (folder / "report.html").read_text()
    assert result(tmp_path, "merge")["state"] == "finished" and "Learning curves" in page
    assert "The ranking is left out, by a fault of traffic-sweeps" in printed
    for part in ("The figure of the comparison", "The figure of the roads", "curves.csv"):
        assert f"{part} is left out" in printed and f"{part} is left out" in page


def test_a_failed_episode_of_the_map_only_warns(tmp_path):
    (folder := restore("merge", tmp_path)).joinpath("roads.json").unlink()
    (run_state, _), warnings = open_run_state(folder), []
    with capture_messages(logging.WARNING, warnings.append):
        request_recordings(run_state, read_policy(folder), lambda r: r.failed(Fault("It died.")))
    (warning,) = set(warnings)
    assert warning.startswith("The report's map is left out, and the results stand. It died.")


def test_programs_that_sumo_refuses_are_named_in_place_of_the_scenario():
    programs = Programs(b'<additional><tlLogic id="nowhere" programID="x"/></additional>')
    with pytest.raises(ScenarioError, match="cannot run the signal programs that traffic-sweeps"):
        programs.run(arterial_scenario(), 1)
