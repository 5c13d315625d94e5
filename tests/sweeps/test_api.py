"""These tests read sweeps through the Python API. tests/slow/test_api.py runs sweeps with it."""

import subprocess
import sys

import pandas as pd
import pytest

import sweeps
from sweeps.storage.run_folder import RunFolder
from tests.helpers.stored_runs import bring_up_to_date, command, restore


def test_importing_the_package_loads_nothing_else():
    code = "import sys, sweeps; assert not {'numpy', 'pandas', 'hydra'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_the_tables_of_a_stored_sweep_agree_with_its_result(cli, tmp_path, is_migrated):
    folder = RunFolder(restore("finished", tmp_path))
    if is_migrated:
        bring_up_to_date(folder.path)
        cli("run", *command("finished")[1:])
    sweep = sweeps.load("finished")
    result, episodes = sweep.result, sweep.episodes.query("traffic == 'finals'")
    assert sweep.trials["ppo.lr"].tolist() == [trial.params["ppo.lr"] for trial in result.trials]

    evaluations = sweep.curves.query("metric == 'eval/delay_s' and stage == 'trials'")
    assert evaluations.groupby("trial").value.last().tolist() == sweep.trials.objective.tolist()
    means = episodes.groupby("controller").delay_s.mean()
    assert means["existing"] == pytest.approx(result.baselines["existing"].mean)
    by_training = episodes.query("stage == 'finals'").groupby("trial").delay_s.mean()
    winners = sweep.finals.query("of_trial == @result.best.trial").trial
    assert by_training[winners].mean() == pytest.approx(result.best.mean)

    cli("report", "finished")
    for name in ("curves", "episodes"):
        written, frame = pd.read_csv(folder.path / f"{name}.csv"), getattr(sweep, name)
        assert list(written) == list(frame)
        numbers = frame.select_dtypes("number")
        pd.testing.assert_frame_equal(written[numbers.columns], numbers)


def test_bad_input_is_raised_and_nothing_exits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sweeps.BadInput, match="There is no sweep called nowhere"):
        sweeps.load("nowhere")
    with pytest.raises(
        sweeps.BadInput, match=r"^These arguments give 2 sweeps\. Use sweeps\.run_all"
    ):
        sweeps.run("-m", "scenario.scale=1,2")
