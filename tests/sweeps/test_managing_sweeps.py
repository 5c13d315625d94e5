"""These tests list, name, follow and delete sweeps that have owners, without starting Ray."""

import io
import json
import os
import shutil
import threading
import time
from datetime import datetime

import pytest

from sweeps.cli.sweep_list import Status, combine, distinct_names
from sweeps.cluster.jobs import SweepJob
from sweeps.errors import BadInput
from sweeps.storage.run_folder import RunFolder, current_owner, take_folder
from tests.helpers.stored_runs import restore


@pytest.fixture
def two_owners(tmp_path):
    """Return the run folders of two finished sweeps called `finished`, Ana's and Ben's."""
    anas = take_folder(RunFolder(restore("finished", tmp_path)), "ana")
    bens = take_folder(anas, "ben")
    shutil.copytree(anas.path, bens.path, dirs_exist_ok=True, ignore=lambda *_: ["owner.json"])
    return anas, bens


def test_each_owner_keeps_a_folder_even_after_the_first_is_deleted(two_owners):
    anas, bens = two_owners
    assert (anas.path.name, bens.path.name, bens.name) == ("finished", "finished@ben", "finished")
    assert take_folder(anas, "ana").path == anas.path
    shutil.rmtree(anas.path)
    assert take_folder(anas, "ben").path == bens.path


def test_a_sweep_of_an_earlier_release_goes_only_to_whoever_resumes_it(tmp_path):
    old = RunFolder(restore("finished", tmp_path))
    assert take_folder(old, "ben", holds_other_sweep=True).path.name == "finished@ben"
    assert old.owner is None and take_folder(old, "ana").path == old.path and old.owner == "ana"


def test_a_submission_does_not_take_over_a_running_sweep_of_an_earlier_release(tmp_path):
    with (old := RunFolder(restore("finished", tmp_path))).locked():
        assert take_folder(old, "ben").path == old.path and old.owner is None


def test_the_owner_is_the_login_unless_the_user_names_one(monkeypatch):
    monkeypatch.setenv("USER", "ana")
    assert current_owner() == "ana"
    monkeypatch.setenv("SWEEPS_OWNER", "Zoë Li@lab")
    assert current_owner() == "Zoë Li@lab"
    monkeypatch.setenv("SWEEPS_OWNER", "../ana")
    with pytest.raises(BadInput, match="Set SWEEPS_OWNER to a short name"):
        current_owner()


def test_status_lists_both_owners_and_other_commands_ask_which(cli, two_owners):
    listed = json.loads(cli("status", "--json", "finished"))
    best = json.loads(two_owners[0].result.read_text())["best"]["mean"]
    assert sorted((e["name"], e["owner"], e["state"], e["best"]) for e in listed) == [
        ("finished", owner, "finished", best) for owner in ("ana", "ben")
    ]
    # The stored sweep ran long before it got its owner.
    assert datetime.fromisoformat(listed[0]["started"]).timestamp() < two_owners[0].started - 60
    for verb in ("logs", "stop", "delete", "report"):
        printed = cli(verb, "finished", status=2)
        assert "Which one?" in printed and "finished@ana" in printed and "finished@ben" in printed
    assert [e["owner"] for e in json.loads(cli("status", "--json", "finished@ana"))] == ["ana"]


def test_a_queued_sweep_is_listed_before_it_has_a_result_and_its_log_can_be_followed(
    cli, output_dir
):
    folder, is_waiting = take_folder(RunFolder(output_dir / "[b]"), "ana"), threading.Event()

    def drive():
        with folder.locked():
            folder.set_waiting("4 CPUs"), folder.add_to_terminal_log("première\n")
            is_waiting.set()
            while not folder.stop_request.exists():
                time.sleep(0.02)
            time.sleep(0.6)
            folder.add_to_terminal_log("last\n")

    threading.Thread(target=drive, daemon=True).start()
    is_waiting.wait()
    assert "[b]@ana waits for 4 CPUs." in cli("status")
    assert "[b]@ana is queued, so nothing is deleted" in cli("delete", "-y", "[b]", status=2)
    folder.stop_request.touch()
    assert cli("logs", "--follow") == "première\nlast\n"
    (status,) = json.loads(cli("status", "--json"))
    assert (status["state"], status["waiting_for"]) == ("interrupted", None)
    folder.add_to_terminal_log("Error: A trial needs 10 CPUs.\n")
    assert " failed " in (printed := cli("status")) and "A trial needs 10 CPUs." in printed


@pytest.mark.parametrize("answer", ["", "\n", "n\n", "yes please\n"])
def test_delete_says_what_it_would_remove_and_takes_only_yes_for_yes(
    cli, two_owners, monkeypatch, answer
):
    anas, bens = two_owners
    (bens.path / "my notes.txt").touch()
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    printed = cli("delete", "finished@ben", status=1)
    assert f"{bens.path} (" in printed and "my notes.txt, owner.json, policy/" in printed
    assert "Nothing was deleted" in printed and bens.ledger.exists()
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "Deleted finished@ben." in cli("delete", "finished@ben")
    assert anas.ledger.exists() and not bens.path.exists()


def test_delete_needs_a_name_and_leaves_other_folders_alone(cli, two_owners, tmp_path):
    (tmp_path / "result.json").write_text("{}")
    assert "Name the sweep" in cli("delete", "--yes", status=2)
    assert "is not a sweep's run folder" in cli("delete", "--yes", ".", status=2)
    for verb in (["delete", "--yes"], ["stop"]):
        for empty in ("", "name="):
            assert "name is empty" in cli(*verb, empty, status=2)


def test_deleting_a_link_to_a_sweep_keeps_the_sweep(cli, two_owners):
    (link := two_owners[0].path.with_name("best")).symlink_to("finished")
    assert f"the link {link}, but not the run folder" in cli("delete", "--yes", "best")
    assert not link.is_symlink() and two_owners[0].ledger.exists()


def test_sweeps_that_their_owners_do_not_tell_apart_are_named_by_their_paths(
    cli, two_owners, tmp_path
):
    anas, bens = two_owners
    here = shutil.copytree(bens.path, tmp_path / bens.path.name)
    assert f"Write {here} or {bens.path}." in cli("delete", "--yes", "finished@ben", status=2)
    anas.owner_file.unlink()
    assert str(anas.path) in cli("report", "finished", status=2)
    cli("delete", "--yes", str(anas.path))
    assert here.exists() and bens.path.exists() and not anas.path.exists()


def test_a_sweep_that_was_refused_long_ago_is_not_the_latest(cli, two_owners, output_dir):
    refused = take_folder(RunFolder(output_dir / "refused"), "ana")
    os.utime(two_owners[1].result, (refused.started + 9, refused.started + 9))
    two_owners[1].add_to_terminal_log("Ben's\n")
    assert cli("logs") == "Ben's\n"


def test_logs_says_that_an_earlier_release_kept_none(cli, tmp_path):
    restore("finished", tmp_path)
    assert "did not keep the terminal's output" in cli("logs", "finished", status=2)


def job(id_, names, state, owner="ana"):
    return SweepJob(id_, tuple(names), owner, "runs", 1.0, state)


def stored(name, state, job_id, owner="ana", folder=None):
    return Status(name, owner, state, progress="1 of 2", folder=folder or name, job=job_id)


def listed(on_head, *jobs):
    return {e.status.name_with_owner: e.status.state for e in combine(on_head, list(jobs))}


def test_a_later_job_of_the_same_name_does_not_hide_the_one_that_runs():
    first, second = job("1", "a", "running"), job("2", "a", "failed")
    (sweep,) = combine([stored("a", "running", "1")], [first, second])
    assert (sweep.status.state, sweep.status.job, sweep.active_job) == ("running", "1", first)
    assert listed([stored("a", "running", "1")], first, job("3", "a", "pending", "ben")) == {
        "a@ana": "running",
        "a@ben": "starting",
    }


def test_each_sweep_of_a_job_is_listed_until_it_is_deleted():
    on_head = [stored("a", "finished", "1"), stored("b", "running", "1")]
    assert listed(on_head, job("1", "abc", "running")) == {
        "a@ana": "finished",
        "b@ana": "running",
        "c@ana": "queued",
    }
    assert listed(on_head[:1], job("1", "ab", "finished")) == {"a@ana": "finished"}
    assert listed([], job("1", "a", "finished"), job("2", "b", "failed")) == {"b@ana": "failed"}
    assert listed(None, job("1", "a", "finished")) == {"a@ana": "finished"}


def test_a_failed_submission_leaves_the_stored_sweep_as_it_was():
    (sweep,) = combine([stored("a", "finished", "1")], [job("2", "a", "failed")])
    assert sweep.status.state == "finished" and "last submission failed" in sweep.status.details[0]


def test_a_sweep_of_an_earlier_release_has_no_owner_and_can_still_be_named():
    on_head = [
        stored("a", "running", "1", None, "/x/a"),
        stored("a", "stopped", "2", "ben", "a@ben"),
    ]
    sweeps = combine(on_head, [job("1", "a", "running", None), job("2", "a", "stopped", "ben")])
    assert [[each.id for each in sweep.jobs] for sweep in sweeps] == [["1"], ["2"]]
    assert distinct_names(sweeps) == ["/x/a", "a@ben"]
