"""These tests cover sweeps that extend others. Their scores are made up, and all else is real."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import shlex
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import marked
from sweeps.config.schema import Role
from sweeps.config.search_space import Range
from sweeps.driver.extends import extend_parent
from sweeps.driver.run_state import RunState, TrialEdits, apply_edits
from sweeps.evaluation.controllers import EvaluationProtocol
from sweeps.logs import capture_messages
from sweeps.problems import load_problem
from sweeps.report import next_steps
from sweeps.report.content import ReportContent
from sweeps.report.html_report import write_report
from sweeps.search.trial_store import open_storage
from sweeps.storage.definition import parent_definition, write_definition
from sweeps.storage.result import Diagnosis, Result
from sweeps.storage.run_folder import RunFolder
from sweeps.storage.scores import write_scores
from sweeps.training.evaluator import EpisodeResult
from sweeps.training.seeds import search_traffic_seeds
from tests.helpers.fake_sweep import FakeSweep, eval_report
from tests.helpers.stored_runs import command, restore

OLD = (
    "ppo.lr=tag(log,interval(1e-4,1e-2)) budget.trials=8 budget.steps=600 search.pruner=none "
    "evaluation.count=2 finals.seeds=3 baselines.tuning_episodes=4"
)
pytestmark = pytest.mark.xdist_group("extending")


def delay(config):
    """Return a made-up delay that is lowest at a learning rate of about 0.006."""
    return 20 + abs(np.log10(config.ppo.lr) + 2.2)


def compose_one(line):
    """Return the one sweep that a line of overrides defines, with its parent read from disk."""
    (definition,) = compose_sweeps(line.split(), True, ConfigSources(read_parent=parent_definition))
    return definition


class StoredFakeSweep(FakeSweep):
    """A StoredFakeSweep is a fake sweep with a real run folder, which others can extend.

    `trained` lists each training run's record with the steps that it added.
    """

    def __init__(self, name, line, digest="digest"):
        digest = digest.ljust(64, "0")
        definition = compose_one(f"name={name} {line}")
        folder = RunFolder(Path("runs", name).absolute())
        folder.path.mkdir(parents=True)
        write_definition(folder, definition, digest)
        super().__init__(folder.path, open_storage(folder.ledger))
        problem = load_problem(definition.config.scenario)
        self.protocol = EvaluationProtocol(definition, problem, digest)
        self.notes = []
        with capture_messages(logging.WARNING, self.notes.append):
            run_state = RunState(folder, self.storage, self.protocol, problem)
            if parent := definition.config.extends:
                extend_parent(run_state, RunFolder(folder.path.with_name(parent)), problem, digest)
        self.stores, self._reopened = run_state.stores, run_state.reopened
        self.scores, self.trained = dict(run_state.sweep_state().scores), []

    def train(self, queue, delay):
        while queue.remaining:
            record, spec = queue.take()
            steps, variant = spec.config.budget.steps, hash(repr(spec.config)) % 10**9
            self.trained.append((record, steps - record.steps))
            for reached in (each for each in (steps // 2, steps) if each > record.steps):
                queue.on_report(record, eval_report(reached, variant))
                while queue.requests:
                    request = queue.requests.pop(0)
                    request.done(
                        EpisodeResult(
                            self.measures(spec.config, reached, request.episode.seed), 1, 1
                        )
                    )

    def measures(self, config, steps, seed):
        """Return the made-up measures of an evaluation during training."""
        return {"delay_s": delay(config)}

    def episode(self, spec, seed):
        """Return the made-up score of an episode of a baseline, the run-off or the finals."""
        return delay(spec.config) if spec.record else 30 + seed % 3

    def finish(self):
        """Run the sweep to its end, write its scores and its result, and return it."""
        sweep_state = self.run(delay, self.episode)
        write_scores(self.folder.scores, self.scores)
        definition = self.protocol.definition
        result = Result(self.folder.path.name, "id", self.protocol.objective, definition.budget)
        self.result = dataclasses.replace(
            result,
            trials=tuple(sweep_state.trials),
            finals=tuple(sweep_state.finals.trainings),
            baselines=sweep_state.baselines,
            best=sweep_state.best,
            verdict=sweep_state.verdict,
        )
        self.result.save(self.folder.result)
        return self

    def new_trials(self):
        """Return the records of the trials that this sweep has trained itself."""
        return [record for record, _ in self.trained if record.stage == "trials"]

    def baseline_episodes(self):
        """Return the baseline of each episode that this sweep has scored itself."""
        return [spec for spec, _ in self.episodes if spec.record is None]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("original")):
        return StoredFakeSweep("old", OLD).finish()


@pytest.fixture
def old(original, tmp_path, monkeypatch):
    """Copy the parent sweep's folder to runs/old, and return the original to read from."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(original.folder.path, "runs/old")
    return original


def contents(folder):
    """Return the digest of every file in a folder."""
    return {p: hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*") if p.is_file()}


def test_a_wider_range_trains_only_the_new_trials_and_leaves_the_old_sweep_alone(old):
    before = contents(Path("runs/old"))
    new = StoredFakeSweep(
        "new", "extends=old ppo.lr=tag(log,interval(1e-4,1e-1)) budget.trials=12"
    ).finish()
    assert [record.number for record in new.new_trials()] == [8, 9, 10, 11]
    assert not new.baseline_episodes() and old.baseline_episodes()
    assert [t.value for t in new.study().trials[:8]] == [t.value for t in old.study().trials]
    assert "8 of its 8 trials, 6 trainings of the finals" in new.notes[0]
    defaults = new.protocol.definition.defaults
    assert not [r for r, _ in new.trained if r.params == defaults] and new.sweep_state.verdict
    assert contents(Path("runs/old")) == before


def test_more_fine_tuning_keeps_the_trials_and_starts_from_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = StoredFakeSweep("first", f"{OLD} finetune.episodes=8").finish()
    longer = StoredFakeSweep("longer", "extends=first finetune.episodes=24").finish()
    before, after = first.sweep_state.finetuning, longer.sweep_state.finetuning
    assert not longer.trained and after.start.controller == before.start.controller
    assert after.result.episodes == 24 and longer.sweep_state.verdict


def test_a_narrower_range_leaves_out_what_lies_beyond_it(old):
    new = StoredFakeSweep("new", "extends=old ppo.lr=tag(log,interval(2e-3,1e-2))")
    rates = [trial.params["ppo.lr"] for trial in old.sweep_state.trials]
    kept = [rates[0], *(rate for rate in rates if rate >= 2e-3)]
    assert [trial.params["ppo.lr"] for trial in new.sweep_state.trials] == kept and len(kept) < 8
    assert len(new.finish().new_trials()) == 8 - len(kept)


def test_with_a_further_key_the_old_trials_count_at_its_old_value(old):
    new = StoredFakeSweep("new", "extends=old ppo.gamma=interval(0.8,0.99) budget.trials=9")
    assert {trial.params["ppo.gamma"] for trial in new.sweep_state.trials} == {0.9}
    assert len(new.finish().new_trials()) == 1 and len(new.study().best_params) == 2


def test_with_more_steps_the_promising_trials_go_on_from_their_last_state(old):
    new = StoredFakeSweep("new", "extends=old budget.steps=1200").finish()
    fresh = StoredFakeSweep("fresh", f"{OLD} budget.steps=1200").finish()
    better = {setting.best_trial for setting in old.sweep_state.settings[:4]}
    assert {record.number for record in new.new_trials()} == better | {0}
    assert {record.steps for record, _ in new.trained} == {600}
    assert sum(n for _, n in new.trained) <= 0.6 * sum(n for _, n in fresh.trained)
    assert {(t.state, len(t.curve)) for t in new.sweep_state.trials} == {
        ("complete", 2),
        ("pruned", 1),
    }
    assert not write_report(ReportContent(new.folder, new.result))


def test_a_final_that_has_lost_its_weights_starts_again_and_keeps_its_trial(old):
    for path in Path("runs/old/finals").rglob("*.safetensors"):
        path.unlink()
    finals = StoredFakeSweep("new", "extends=old budget.steps=1200").stores["finals"].records
    assert {final.steps for final in finals} == {0}
    assert [f.of_trial for f in finals] == [f.of_trial for f in old.sweep_state.finals.trainings]


def test_trials_left_behind_before_the_first_new_evaluation_are_still_reported(old):
    new = StoredFakeSweep("new", "extends=old budget.steps=6000").finish()
    assert not write_report(ReportContent(new.folder, new.result))


@pytest.mark.parametrize(
    ("line", "digest", "has_baselines"),
    [
        ("", "another", False),
        ("scenario.scale=2", "digest", False),
        ("scenario.reward=queue", "digest", True),
    ],
)
def test_where_no_trial_holds_the_best_settings_come_first(old, line, digest, has_baselines):
    new = StoredFakeSweep("new", f"extends=old {line}", digest)
    queued = [trial.params for trial in new.sweep_state.trials]
    assert queued[:2] == [new.protocol.definition.defaults, old.sweep_state.best.params]
    assert all(trial.objective is None for trial in new.sweep_state.trials)
    assert bool(new.scores) == has_baselines
    assert len(new.finish().new_trials()) == 8 and bool(new.baseline_episodes()) != has_baselines


def test_a_grid_gains_only_its_new_points_and_seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    StoredFakeSweep("old", "ppo.lr=0.001,0.01 budget.steps=600 evaluation.count=2").finish()
    new = StoredFakeSweep("new", "extends=old ppo.lr=0.01,0.1 seed=0,1").finish()
    assert sorted(tuple(record.params.values()) for record in new.new_trials()) == [
        (0.01, 1),
        (0.1, 0),
        (0.1, 1),
    ]


def test_only_what_is_written_anew_changes_the_definition(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = "sweep=city ppo.num_epochs=3 model.lean=2 scenario.end=600 cluster.runners=3"
    old = StoredFakeSweep("old", f"{first} ppo.minibatch_size=${{ppo.num_epochs}}")
    Result("old", "id", old.protocol.objective, old.protocol.definition.budget).save(
        old.folder.result
    )
    was = old.protocol.definition
    for line in ("extends=old", "extends=old sweep=city"):
        same = compose_one(line)
        assert (same.space, same.config.ppo, same.label) == (was.space, was.config.ppo, "city")
        assert (same.config.name, same.config.cluster.runners) == (None, None)
    wider = compose_one("extends=old ppo.lr=interval(1e-5,0.1) model.init=rival")
    assert wider.space == {"ppo.lr": Range(1e-5, 0.1)} and wider.defaults == {"ppo.lr": 1e-3}
    assert compose_one("extends=old scenario.town=3").config.scenario.end is None
    assert compose_one("extends=old budget.steps=50").config.budget.episodes is None
    assert compose_one("extends=old ppo=large_batch").config.ppo.num_epochs == 16


def test_a_sweep_of_format_1_goes_on_from_its_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(folder := restore("finished", tmp_path))
    digest = json.loads((folder / "definition.json").read_text())["identity"]["scenario contents"]
    new = StoredFakeSweep("new", "extends=finished budget.steps=960", digest)
    record, spec = new.search().take()
    saved = RunFolder(folder).trial("trials", record.number).load_best()
    assert spec.checkpoint.weights.digest() == saved.weights.digest()
    assert spec.checkpoint.steps == saved.evaluated.steps > 0
    assert spec.config.scenario.switching == "uniform" and contents(folder) == before


def test_a_refusal_to_resume_gives_the_command_that_extends(cli, tmp_path):
    restore("finished", tmp_path)
    printed = cli(*command("finished"), "budget.steps=960", status=2)
    assert "budget.steps=960 extends=finished name=" in printed
    without_one = [word for word in command("finished") if word != "model.hidden=[8]"]
    words = shlex.split(cli(*without_one, status=2).splitlines()[-1])[2:]
    config = compose_one(" ".join(words)).config
    assert (config.name, config.extends, config.model.hidden) == (
        "finished-2",
        "finished",
        [64, 64],
    )
    assert "There is no sweep called gone" in cli("run", "extends=gone", status=2)


def test_the_verdict_follows_a_dropped_winner_and_no_trial_takes_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = StoredFakeSweep("s", OLD).finish()
    winner = sweep.sweep_state.best.trial
    for _ in range(2):
        apply_edits(sweep.stores["trials"], TrialEdits(drop=[winner]))
    sweep_state = sweep.finish().sweep_state
    assert len(sweep_state.trials) == 8 and sweep_state.trials[winner].dropped
    assert sweep_state.verdict and winner not in [
        each.trial for each in sweep_state.verdict.settings
    ]


@pytest.mark.parametrize("line", [OLD, f"{OLD} seed=1,2"])
def test_a_rerun_takes_the_place_of_its_trial_once(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    sweep = StoredFakeSweep("s", line).finish()
    before, sweep.trained = sweep.sweep_state.settings, []
    for _ in range(2):
        apply_edits(sweep.stores["trials"], TrialEdits(rerun=[before[0].best_trial]))
    (again,) = sweep.finish().new_trials()
    assert (again.number, again.params) == (
        8,
        sweep.sweep_state.trials[before[0].best_trial].params,
    )
    assert [(s.params, s.mean) for s in sweep.sweep_state.settings] == [
        (s.params, s.mean) for s in before
    ]


def test_a_trial_that_does_not_exist_cannot_be_dropped(cli, tmp_path):
    restore("finished", tmp_path)
    assert "has no trial 7. It has 3" in cli(*command("finished"), "--drop", 7, status=2)


def test_sweeps_are_paired_only_where_they_met_the_same_traffic(old, cli):
    StoredFakeSweep("<b>slow", OLD.replace("1e-4,1e-2", "1e-5,1e-4")).finish()
    StoredFakeSweep("other", OLD, "another").finish()
    printed = cli("report", "old", "<b>slow", "other")
    gap = delay(compose_one("").config) - old.sweep_state.best.mean
    assert f"worse than old: +{gap:.1f} s" in printed and printed.count(" old") == 2
    page = Path(printed.split("Wrote ")[1].strip()).read_text()
    assert "&lt;b&gt;slow" in page and "searched: 1e-05 to 0.0001" in page


def test_advice_on_speed_comes_with_a_command_that_takes_it(old):
    diagnosis = Diagnosis({}, "evaluation", "A GPU would not help. evaluation.count=1 would.")
    result = dataclasses.replace(old.result, diagnosis=diagnosis)
    command = next_steps.speed_command(result, old.protocol.definition)
    assert compose_one(command.removeprefix("sweeps run ")).config.evaluation.count == 1


class SensitiveSweep(StoredFakeSweep):
    """This sweep's made-up scores depend on everything that a real score may depend on."""

    def measures(self, config, steps, seed):
        shaping = marked(config, Role.TRAFFIC, Role.RULES, Role.LEARNING, Role.REPLICATE)
        digest = hashlib.sha256(repr([shaping | {"budget.steps": steps}, seed]).encode()).digest()
        return {"delay_s": 10 + int.from_bytes(digest[:3]) / 2**20, "stops": 1, "waiting_s": 1}

    def episode(self, spec, seed):
        if spec.record:
            return self.measures(spec.config, spec.config.budget.steps, seed)
        scenario = spec.config.scenario
        delay_s = 30 + seed % 7 + scenario.scale + (scenario.yellow_s or 0)
        return {"delay_s": delay_s, "stops": 1, "waiting_s": 1}


SMALL = "budget.steps=600 evaluation.count=2 search.pruner=none baselines.tuning_episodes=0"
PARENTS = [
    "seed=1,2 ppo.lr=0.0001,0.01 finals.seeds=2",
    "ppo.lr=tag(log,interval(1e-4,1e-2)) budget.trials=4 finals.seeds=2",
    "ppo.lr=0.0001,0.01 scenario.yellow_s=3,4 scenario.limits.stops=2 finals.enabled=false",
]
CHANGES = [
    ["seed=2", "seed=0,1", "seed=1,2,3"],
    ["ppo.lr=0.0001,0.00010001", "ppo.lr=0.01"],
    ["budget.steps=1200", "budget.steps=400"],
    ["ppo.gamma=0.8,0.9", "scenario.yellow_s=3", "scenario.reward=queue"],
    ["scenario.scale=2", "evaluation.episodes=1", "finals.episodes=3"],
]


@pytest.fixture(scope="module")
def parent_sweeps(tmp_path_factory):
    """Run the parent sweeps, and return their folder and a counter for naming new sweeps."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("earlier")):
        for number, line in enumerate(PARENTS):
            SensitiveSweep(f"old{number}", f"{SMALL} {line}").finish()
    return folder, itertools.count()


@settings(max_examples=4)
@example(0, ["seed=2", "ppo.lr=0.0001,0.00010001"])
@example(0, ["seed=1,2,3", "budget.steps=1200"])
@example(2, ["seed=0,1", "budget.steps=1200"])
@given(
    st.sampled_from(range(len(PARENTS))),
    st.lists(st.sampled_from(CHANGES), min_size=1, max_size=3, unique_by=id).flatmap(
        lambda kinds: st.tuples(*map(st.sampled_from, kinds))
    ),
)
def test_what_is_reused_is_what_a_fresh_sweep_would_have_scored(parent_sweeps, old, changes):
    folder, numbers = parent_sweeps
    with contextlib.chdir(folder):
        new = SensitiveSweep(f"new{next(numbers)}", " ".join([f"extends=old{old}", *changes]))
        definition, protocol = new.protocol.definition, new.protocol
        fresh = compose_one(" ".join([SMALL, PARENTS[old], *changes]))
    assert definition.space == fresh.space
    assert definition.trial_config({}).scenario == fresh.trial_config({}).scenario
    for record in (*new.sweep_state.trials, *new.sweep_state.records):
        if record.objective is not None:
            config = fresh.trial_config(record.params, record.seed)
            steps, seeds = record.evaluated_steps, search_traffic_seeds(fresh.config)
            expected = np.mean([new.measures(config, steps, seed)["delay_s"] for seed in seeds])
            assert record.objective == pytest.approx(expected)
    taken, new.scores = new.scores, {}
    new.train(new.search(), None), new.score(new.episode)
    assert all(taken[key] == scores for key, scores in new.scores.items() if key in taken)
    for setting in new.sweep_state.settings:  # A mean is of trainings of one length.
        assert (
            len({new.sweep_state.trials[number].evaluated_steps for number in setting.trials}) == 1
        )
    assert not any("release" in each for each in (*new.notes, *new.sweep_state.warnings))
    assert protocol.search_seeds == search_traffic_seeds(fresh.config)


def test_after_a_change_of_network_no_setting_is_trained_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = StoredFakeSweep("first", f"{OLD} search=qmc").finish()
    new = StoredFakeSweep("second", "extends=first", "another").finish()
    rates = [trial.params["ppo.lr"] for trial in new.sweep_state.trials]
    assert len(set(rates)) == 8 and first.sweep_state.best.params["ppo.lr"] in rates[:2]


def test_a_write_protected_sweep_gives_copies_that_can_be_written(old):
    for path in Path("runs/old").rglob("*"):
        path.chmod(path.stat().st_mode & ~0o222)
    new = StoredFakeSweep("new", "extends=old budget.steps=1200")
    assert all(path.stat().st_mode & stat.S_IWUSR for path in new.folder.path.rglob("*"))
    assert new.finish().sweep_state.verdict


def test_scores_that_a_fix_has_made_wrong_are_not_reused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = contents(folder := restore("calibrated", tmp_path))
    digest = json.loads((folder / "definition.json").read_text())["identity"]["scenario contents"]
    new = StoredFakeSweep("new", "extends=calibrated budget.trials=3", digest)
    assert [(trial.needs_rescoring, trial.objective) for trial in new.sweep_state.trials] == [
        (True, None)
    ] * 2
    assert not new.scores and contents(folder) == before
    longer = StoredFakeSweep("longer", "extends=calibrated budget.steps=480", digest)
    longer.train(longer.search(), delay)
    assert [(trial.steps, trial.curve) for trial in longer.sweep_state.trials] == [(480, [])] * 2
