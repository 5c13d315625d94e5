"""These tests send notices to servers on loopback, and check that their addresses stay secret."""

import email.policy
import json
import shlex
import socket
import threading
from pathlib import Path

import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.notify_addresses import addresses_in
from sweeps.config.secrets import without_secrets
from sweeps.driver.preflight import Submitted
from sweeps.driver.transfer import write_definitions
from sweeps.storage.definition import as_yaml
from sweeps.storage.run_folder import RunFolder
from sweeps.tracking import notices
from sweeps.tracking.notices import Notice, send
from tests.helpers.webhook import TOKEN, Webhook, files_with_token

GYM = ["scenario=gym", "scenario.env=envs:Copy"]
STOPS = ["run", *GYM, "name=s", "budget.minutes=1e-9"]
"""This command begins a sweep, and stops it before Ray starts."""
A, B = f"json://127.0.0.1/{TOKEN}", f"http://127.0.0.1/b?sig={TOKEN}&v=1,2#c"
MAIL = f"mailto://me:{TOKEN}@127.0.0.1?from=a@b.test&to=c@d.test,e@f.test"
SLACK = f"https://hooks.slack.com/services/T0A/B0B/{TOKEN}"
MARKUP = "<!channel> <b>a_b_c</b> *x* :tada: é"


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


@pytest.mark.parametrize(
    ("words", "addresses"),
    [
        ([], []),
        (["tracking.notify=null"], []),
        (["tracking.notify=${oc.env:UNSET,null}"], []),
        ([f"tracking.notify={MAIL}"], [MAIL]),
        ([f"tracking.notify={A},{B},{MAIL},{A}"], [A, B, MAIL]),
        ([f"tracking.notify=[{SLACK}, {B}]"], [SLACK, B]),
        ([f"tracking.notify=['{A}','{B}']"], [A, B]),
        (["tracking.notify=[${oc.env:HOOK},${oc.env:HOOK}2]"], [A, f"{A}2"]),
        ([f"tracking.notify={A}/${{ppo.gamma}}", "ppo.gamma=0.1,0.2"], [f"{A}/0.9"]),
        (
            [f"+hook={A}", "tracking.notify=${hook}", "ppo.lr=0.1,0.2", "ppo.gamma=${ppo.lr}"],
            [A],
        ),
        (["sweep=listed.yaml"], [A, MAIL]),
    ],
)
def test_addresses_are_read_as_written_and_are_in_no_config(
    words, addresses, user_code_cwd, monkeypatch
):
    monkeypatch.setenv("HOOK", A)
    Path("listed.yaml").write_text(f"tracking:\n  notify:\n    - ${{oc.env:HOOK}}\n    - {MAIL}\n")
    (definition,) = compose_sweeps(words, True)
    assert addresses_in(definition.secrets) == addresses
    assert bool(definition.config.tracking.notify) == bool(addresses)
    assert TOKEN not in repr(definition) + json.dumps(definition.to_json()) + as_yaml(definition)


def test_an_address_is_no_part_of_a_sweeps_name():
    sweeps = (compose_sweeps([f"tracking.notify={each}"])[0] for each in (A, B, "null"))
    assert len({sweep.name("scenario", "digest") for sweep in sweeps}) == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("hooks.slack.com/services/T/B/@", "The address in tracking.notify cannot be understood"),
        (f"{A},slak://T/B/@", "Address 2 of tracking.notify cannot be understood"),
        ("slack://@", "cannot be understood"),
        ("http://127.0.0.1:port/@", "cannot be understood"),
        ("", "is empty"),
        ("'json://127.0.0.1/@", "Check its quotes"),
        ("json://127.0.0.1/@/${", "Cannot compose"),
        ("json://127.0.0.1/@/${oc.env:UNSET}", "UNSET"),
        (f"{A} json://127.0.0.1/@?a=b", "separate them with commas"),
    ],
)
def test_a_bad_address_is_refused_and_not_repeated(value, message, cli, request):
    token = f"never{abs(hash(request.node.name))}"  # A known secret would be hidden in any case.
    words = f"tracking.notify={value.replace('@', token)}".split()
    printed = cli("run", *words, status=2)
    assert message in printed and token not in printed


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("json://127.0.0.1/unseen1 json://127.0.0.1/unseen2", "***"),
        ("${oc.env:A} json://127.0.0.1/unseen3", "***"),
        ("${oc.env:A,json://127.0.0.1/unseen4}", "***"),
        ("[${oc.env:A},${oc.env:B}]", "[${oc.env:A},${oc.env:B}]"),
        ("null", "null"),
    ],
)
def test_a_printed_command_keeps_only_what_is_no_address(typed, shown):
    command = shlex.join([without_secrets(f"tracking.notify={typed}"), "name=s"])
    assert shlex.split(without_secrets(command)) == [f"tracking.notify={shown}", "name=s"]


def test_webhooks_and_slack_get_the_text_as_it_is(webhook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", webhook.url)
    for address in (f"{webhook.url}?sig=a%2Fb", webhook.url.replace("http", "json"), SLACK):
        assert send(Notice("s", "failed", MARKUP), [address]) == []
    plain, as_json, slack = webhook.notices
    common = {"title": "Sweep s failed", "message": MARKUP, "type": "failure"}
    assert plain == common | {"sweep": "s", "state": "failed"}
    assert webhook.paths[0].endswith("?sig=a%2Fb") and common.items() <= as_json.items()
    escaped = MARKUP.replace("<", "&lt;").replace(">", "&gt;")
    assert slack["attachments"][0]["text"] == escaped and not slack["mrkdwn"]


def test_a_mail_server_gets_plain_text():
    def serve():
        with server.accept()[0] as client, client.makefile("rb") as lines:
            client.sendall(b"220 ready\r\n")
            for line in lines:
                if line.upper().startswith(b"DATA"):
                    client.sendall(b"354 go on\r\n")
                    mails.append(b"".join(iter(lines.readline, b".\r\n")))
                client.sendall(b"250 ok\r\n")

    mails = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        address = f"mailto://127.0.0.1:{server.getsockname()[1]}?from=a@b.test&to=c@d.test"
        assert send(Notice("s", "finished", MARKUP), [address]) == []
    mail = email.message_from_bytes(mails[0], policy=email.policy.default)
    assert (mail["Subject"], mail.get_content_type()) == ("Sweep s finished", "text/plain")
    assert mail.get_content().strip() == MARKUP


def test_servers_that_hang_refuse_or_are_gone_cost_one_note_and_bounded_time(
    cli, project, webhook, monkeypatch
):
    monkeypatch.setattr(notices, "TIMEOUT_S", 2.0)
    threads = set(threading.enumerate())
    with Webhook(None) as hangs, Webhook(403) as refuses, socket.socket() as gone:
        gone.bind(("127.0.0.1", 0))
        urls = [hangs.url, refuses.url, f"http://127.0.0.1:{gone.getsockname()[1]}/{TOKEN}"]
        urls += [*(url.replace("http", "json") for url in urls), webhook.url]
        printed = cli(*STOPS, f"tracking.notify={','.join(urls)}")
        assert all(thread.daemon for thread in set(threading.enumerate()) - threads)
    (note,) = (line for line in printed.splitlines() if "could not be sent" in line)
    assert note.count("did not answer within 2 s") == 2 and "HTTP status 403" in note
    assert note.count("Address") == 6 and TOKEN not in printed and len(webhook.notices) == 1


def test_a_stopped_sweep_sends_one_notice_and_its_printed_command_resumes(cli, project, webhook):
    printed = cli(*STOPS, f"tracking.notify={webhook.url}")
    (notice,) = webhook.notices
    command = printed.partition("To resume: ")[2].strip()
    assert notice["title"] == "Sweep s stopped" and "budget.minutes" in notice["message"]
    assert command in notice["message"] and str(project / "runs/s") in notice["message"]
    assert TOKEN not in printed + json.dumps(notice) and not files_with_token(project)
    assert "No notice will be sent" in cli(*shlex.split(command)[1:])
    assert "No notice will be sent" in cli("run", "sweep=runs/s/config.yaml", "scenario=gym")
    assert "notice" not in cli(*STOPS).replace(str(project), "") and len(webhook.notices) == 1


def test_the_command_from_python_hides_an_address_in_a_variable(cli, project, webhook):
    words = [*STOPS, f"+hook={webhook.url}", "tracking.notify=${hook}", "tracking.tags.token=abc"]
    assert TOKEN not in cli(*words, "--resume-with", shlex.join(["sweeps", *words]))
    command = webhook.notices[0]["message"].partition("To resume: ")[2].splitlines()[0]
    assert shlex.split(command)[-3:] == ["+hook=***", words[-2], "tracking.tags.token=***"]


def test_only_an_error_of_the_sweep_itself_is_sent(cli, project, webhook):
    command = [*STOPS, f"tracking.notify={webhook.url}"]
    cli(*STOPS)
    cli(*command, "ppo.lr=0.5", status=2)
    cli(*command, "--drop", 1, status=2)
    with RunFolder(project / "runs/s").locked():
        assert "already running" in cli(*command, status=2)
    assert not webhook.notices
    (project / "runs/s/ledger.db").write_text("damaged" * 1000)
    error = cli(*command, status=2).strip()
    (notice,) = webhook.notices
    assert notice["state"] == "failed" and error in notice["message"]


def test_a_job_that_fails_its_checks_sends_the_error(cli, project, webhook, monkeypatch):
    words = [*GYM, "scenario.env=envs:Missing", f"tracking.notify={webhook.url}"]
    variables = write_definitions(Path("job.json"), [(compose_sweeps(words)[0], Submitted("s"))])
    assert TOKEN not in str(variables) and not files_with_token(project)
    job = {"metadata": {"job_submission_id": "job-1"}}
    for name, value in (variables | {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job)}).items():
        monkeypatch.setenv(name, value)
    error = cli("run", "--definitions", "job.json", status=2).strip()
    (notice,) = webhook.notices
    assert notice["title"] == "Sweep s failed"
    assert error in notice["message"] and "job-1" in notice["message"]
