"""This test follows the notices of one sweep through each way in which it can end."""

from tests.helpers.commands import (
    ONE_PROCESS,
    RunningCommand,
    result,
    sleeping_sweep,
    stop_sleeping,
    sweeps,
    trials_midway,
)
from tests.helpers.webhook import TOKEN, Webhook, files_with_token


def test_a_sweep_sends_one_notice_for_each_end_and_stores_no_address(project, cluster_env):
    with Webhook() as webhook:
        command = ["run", *sleeping_sweep(project, steps=1000), *ONE_PROCESS, "evaluation.count=5"]
        command += ["tracking.wandb=true", f"tracking.notify={webhook.url}"]
        with RunningCommand(project, *command, env=cluster_env) as running:
            running.until(lambda: trials_midway(project))
            running.process.terminate()
            running.finish(143)
        stop_sleeping(project)
        for _ in range(2):  # The second command finds no work.
            assert TOKEN not in sweeps(project, *command, env=cluster_env)
    stopped, finished = webhook.notices
    assert stopped["state"] == "stopped" and "Stopped by SIGTERM" in stopped["message"]
    assert finished["state"] == result(project)["state"] == "finished"
    assert "Trial 0 leads" in finished["message"] and "report.html" in finished["message"]
    assert not files_with_token(project)
