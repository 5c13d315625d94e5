"""This test checks that a user's text stays text when a spreadsheet opens a sweep's CSV files."""

from sweeps.report.dataframes import as_csv, curves_csv
from sweeps.storage.records import MetricsRow, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from tests.helpers.fake_sweep import protocol_of


def test_text_that_starts_like_a_formula_is_escaped_and_a_negative_number_is_not(tmp_path):
    assert as_csv(["=é"], [["-x"], [-1.5]]).decode().splitlines() == ["'=é", "'-x", "-1.5"]
    protocol, folder, trials = protocol_of(""), RunFolder(tmp_path), (TrialRecord(0, {}),)
    folder.trial("trials", 0).extend_history([MetricsRow(7, 0.0, {"@sum,a": -2.0})])
    result = Result("s", "id", protocol.objective, protocol.definition.budget, trials=trials)
    assert curves_csv(folder, result).decode().splitlines()[1] == """trials,0,7,"'@sum,a",-2.0"""
