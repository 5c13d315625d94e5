"""This test checks what the terminal says when the learners of several trials fall back to gloo."""

import io

from sweeps.cluster.nodes import assumed_nodes
from sweeps.cluster.planner import make_plan
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking.console import ConsoleCallback
from tests.helpers.fake_sweep import protocol_of


def test_nccls_fault_is_shown_and_logged_once(tmp_path):
    protocol, folder, terminal = protocol_of(""), RunFolder(tmp_path), io.StringIO()
    definition = protocol.definition
    plan = make_plan(assumed_nodes("1x2"), definition.config.cluster, 2).summary()
    console = ConsoleCallback(definition, folder, terminal, "sweeps run")
    console.on_sweep_start(Result("s", "id", protocol.objective, definition.budget, plan=plan))
    for number, fault in enumerate([None, "Port 1 refused.", "Port 2 refused."]):
        learners = [{"host": "a", "gpu_fault": None, "nccl_fault": fault}] * 2
        console.on_trial_update(TrialRecord(number, {}, running=True, learners=learners))
    for shown in (terminal.getvalue(), folder.terminal_log.read_text()):
        (warning,) = [line for line in shown.splitlines() if "gloo" in line]
        assert warning == "WARNING: the learners use gloo, which may be slower. Port 1 refused."
