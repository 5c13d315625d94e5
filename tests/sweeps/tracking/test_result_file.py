"""This test checks when a running sweep writes `result.json`, on a clock of its own."""

import dataclasses
from types import SimpleNamespace

from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import callbacks
from tests.helpers.fake_sweep import protocol_of


def test_a_large_or_unchanged_result_is_saved_less_often_but_always_at_the_end(
    tmp_path, monkeypatch
):
    protocol, folder, now = protocol_of(""), RunFolder(tmp_path), [0]
    monkeypatch.setattr(callbacks, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def saved_at(trials, changes):
        """Return the seconds at which a result is saved in 13 s, and then at the sweep's end."""
        records, times = tuple(TrialRecord(number, {}) for number in range(trials)), []
        blank = Result("s", "id", protocol.objective, protocol.definition.budget, trials=records)
        callback = callbacks.ResultFileCallback(folder)
        for now[0] in range(14):
            folder.result.unlink(missing_ok=True)
            result = dataclasses.replace(blank, time_left_s=now[0], error=str(now[0] * changes))
            (callback.on_progress if now[0] < 13 else callback.on_sweep_end)(result)
            times += now if folder.result.exists() else []
        assert Result.load(folder.result).trials == records
        return times

    assert saved_at(10, changes=True) == [0, 2, 4, 6, 8, 10, 12, 13]
    assert saved_at(10, changes=False) == [0, 6, 12, 13]
    assert saved_at(1500, changes=True) == [0, 5, 10, 13]
