"""These tests check that a secret reaches the user's code, and nothing else."""

import json
from pathlib import Path

import pytest

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import as_flat
from sweeps.config.secrets import reveal, use_secrets, without_secrets
from sweeps.driver.preflight import Submitted, preflight
from sweeps.driver.transfer import read_definitions, write_definitions
from sweeps.errors import BadInput
from sweeps.storage.definition import as_yaml, resumed_definition, write_definition
from sweeps.storage.run_folder import RunFolder

TOKEN = "made-up-8c1f07"
GYM = ["scenario=gym", "scenario.env=envs:Copy"]
NAMES = "accessToken HFToken dbpassword secretkey db_pass mapbox_key jwt"
KEY = "scenario.env_config.api_key"


@pytest.fixture(autouse=True)
def feed(monkeypatch, user_code_cwd):
    monkeypatch.setenv("FEED", TOKEN)


def compose_one(*words):
    """Return the one sweep that these overrides define on the environment `envs:Copy`."""
    (definition,) = compose_sweeps([*GYM, *words], True)
    return definition


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("api_key=${oc.env:FEED}", {"api_key": TOKEN}),
        *((f"{name}={TOKEN}", {name: TOKEN}) for name in NAMES.split()),
        (f"url='https://me:a/{TOKEN}@host/a'", {"url": f"https://me:a/{TOKEN}@host/a"}),
        (f"dsn='Server=db;Pwd={TOKEN};'", {"dsn": f"Server=db;Pwd={TOKEN};"}),
        (f"args=['--token',{TOKEN},'-v']", {"args": ["--token", TOKEN, "-v"]}),
        (f"AWS_SECRET_ACCESS_KEY={TOKEN}", {"AWS_SECRET_ACCESS_KEY": TOKEN}),
        (
            f"db.password={TOKEN} db.pin_secret=123456",
            {"db": {"password": TOKEN, "pin_secret": 123456}},
        ),
        (f"credentials={{user:me,pass:{TOKEN}}}", {"credentials": {"user": "me", "pass": TOKEN}}),
        (f"feeds=[{{token:{TOKEN}}}]", {"feeds": [{"token": TOKEN}]}),
        (f"url='https://me:{TOKEN}@host/a'", {"url": f"https://me:{TOKEN}@host/a"}),
        (f"url='https://host/?city=a&key={TOKEN}'", {"url": f"https://host/?city=a&key={TOKEN}"}),
        (f"token={TOKEN} copy='a/${{.token}}'", {"token": TOKEN, "copy": f"a/{TOKEN}"}),
    ],
)
def test_a_secret_is_in_no_config_and_in_the_arguments_of_the_users_code(words, expected):
    definition = compose_one(*(f"scenario.env_config.{word}" for word in words.split()))
    assert TOKEN not in repr(definition) + json.dumps(definition.to_json()) + as_yaml(definition)
    use_secrets(definition.secrets)
    assert reveal(definition.config.scenario.env_config) == expected


@pytest.mark.parametrize("written", [TOKEN, "${oc.env:FEED}"])
def test_a_secret_variable_is_hidden_in_a_key_that_follows_a_searched_one(written):
    dependent = "scenario.env_config.path='${feed_token}/${ppo.lr}'"
    definition = compose_one(f"+feed_token={written}", dependent, "ppo.lr=0.1,0.2")
    trial = definition.trial_config({"ppo.lr": 0.2})
    assert TOKEN not in repr(trial) + json.dumps(definition.to_json())
    use_secrets(definition.secrets)
    assert reveal(trial.scenario.env_config) == {"path": f"{TOKEN}/0.2"}


def test_settings_with_like_names_stay_as_they_are():
    values = {"max_tokens": 4096, "pad_token": 0, "tokenizer": "gpt", "key": "delay"}
    values |= {"use_token": True, "token_dim": 2048, "password_file": "pw.txt"}
    definition = compose_one(
        *(f"model.args.{k}={v}" for k, v in values.items()), "model.module=a:B"
    )
    assert definition.config.model.args == values and not definition.secrets


def test_a_password_that_is_a_plain_word_is_not_looked_for_in_other_values():
    words = ["scenario.env_config.password=traffic", "scenario.env_config.net=traffic.net.xml"]
    assert compose_one(*words).config.scenario.env_config["net"] == "traffic.net.xml"


def test_a_secret_is_no_part_of_a_sweeps_identity_but_a_resume_needs_it(monkeypatch):
    begun, folder = compose_one(f"{KEY}={TOKEN}"), RunFolder(Path("runs/s"))
    write_definition(folder, begun, "digest"), folder.ledger.touch()
    renewed = resumed_definition(folder, compose_one(f"{KEY}=renewed-token"), "digest")
    assert (
        renewed.name("a", "digest")
        == begun.name("a", "digest")
        == compose_one().name("a", "digest")
    )
    assert renewed.secrets == {KEY: "renewed-token"}
    with pytest.raises(BadInput, match=f"Set it again: add {KEY}=VALUE"):
        resumed_definition(folder, compose_one(), "digest")
    assert resumed_definition(folder, compose_one(f"{KEY}=null"), "digest").secrets == {}
    monkeypatch.delenv("FEED")
    with pytest.raises(BadInput, match="'FEED' not found"):
        compose_one(f"{KEY}=${{oc.env:FEED}}")


def test_a_stored_config_that_is_run_again_asks_for_its_secret():
    Path("again.yaml").write_text(as_yaml(compose_one(f"{KEY}={TOKEN}")))
    with pytest.raises(BadInput, match=f"add {KEY}=VALUE") as raised:
        preflight(compose_sweeps(["sweep=again.yaml"])[0])
    assert without_secrets(str(raised.value)) == str(raised.value)


@pytest.mark.parametrize(
    ("word", "message"),
    [(f"{KEY}={TOKEN},other-token", "a sweep records the values"), (f"{KEY}=***", "was hidden")],
)
def test_a_secret_that_is_searched_or_still_hidden_is_refused(word, message):
    with pytest.raises(BadInput, match=message):
        compose_one(word)


def test_messages_and_the_resuming_command_hide_it():
    compose_one(f"{KEY}={TOKEN}")
    assert without_secrets(f"401 for {TOKEN}") == "401 for ***"
    assert without_secrets("model.args.password=abc") == "model.args.password=***"
    assert without_secrets(kept := f"{KEY}=${{oc.env:FEED}} ppo.lr=0.1") == kept


def test_a_job_gets_the_secrets_but_neither_its_file_nor_its_variables_show_them(monkeypatch):
    definition = compose_one(f"{KEY}={TOKEN}", f"tracking.uri=postgresql://me:{TOKEN}@host/mlflow")
    variables = write_definitions(path := Path("job.json"), [(definition, Submitted("s"))])
    assert TOKEN not in path.read_text() + str(variables)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ((received, submitted),) = read_definitions(path)
    assert (as_flat(received.config), submitted.name) == (as_flat(definition.config), "s")
    assert received.secrets == {KEY: TOKEN}
