"""Drawing conclusions from the records and scores: baselines, the best, the verdict, the policy."""

import contextlib
import shutil

import numpy as np

from sweeps.config.definition import Definition
from sweeps.config.keys import as_flat
from sweeps.errors import BadInput
from sweeps.problems import Problem, Scores, mean_of
from sweeps.search.finals import Finalist, judge
from sweeps.search.stage import standing, trial_config
from sweeps.search.statistics import over_traffic
from sweeps.store.files import Damaged, read_json, write_json
from sweeps.store.policy_folder import SavedPolicy, read_policy, save_policy
from sweeps.store.result import COMPLETE, Result, TrialRecord
from sweeps.store.run_folder import RunFolder
from sweeps.store.scores import ScoreBook
from sweeps.training import seeds
from sweeps.training.messages import Episode
from traffic_env.arrays import Array
from traffic_env.watching import Watcher


class Outcome:
    def __init__(
        self, definition: Definition, problem: Problem, folder: RunFolder, result: Result
    ) -> None:
        self._definition, self._problem, self._folder = definition, problem, folder
        self._result, self._metric = result, problem.objective.metric
        config = definition.config
        self.scores = ScoreBook(folder.scores)
        self.search_seeds = seeds.evaluation_seeds(
            seeds.SEARCH, config.seed, config.evaluation.episodes
        )
        self.finals_seeds = seeds.evaluation_seeds(
            seeds.FINALS, config.seed, config.finals.episodes
        )
        self._policy: SavedPolicy | None = None
        with contextlib.suppress(BadInput):
            self._policy = read_policy(folder.policy)

    def summarise_baselines(self, traffic_seeds: list[int]) -> None:
        """Once all have been scored, so that they keep their order."""
        names, wanted = self._problem.baselines, self.search_seeds + traffic_seeds
        if not any(self.scores.missing(name, wanted) for name in names):
            for name in names:
                search = self._values(name, self.search_seeds)
                estimate = over_traffic(list(self._values(name, traffic_seeds)))
                self._result.baselines[name] = {
                    **estimate.at_least(self._result.objective.floor)._asdict(),
                    "search_mean": float(search.mean()),
                    "search_measures": mean_of(self.scores.get(name, self.search_seeds)),
                    "seeds": traffic_seeds,
                    "measures": mean_of(self.scores.get(name, traffic_seeds)),
                }

    def crown_search(self) -> None:
        """Name the best trial so far, and put its best weights in `policy/`."""
        ranking, self._result.best = self._result.contenders(), None
        if ranking:
            best = ranking[0]
            self._result.best = {
                "trial": best.number,
                "params": best.params,
                "mean": best.objective,
                "ci95": None,
            }
        # The winner of earlier finals stays until the next verdict.
        if not (self._definition.has_finals and self._policy and self._policy.origin["finals"]):
            untested = [trial for trial in self._result.trials if trial.error is None]
            self._write_policy((self._result.ranking() or untested)[:1], finals=False)

    def crown_finals(self, finalists: list[Finalist]) -> None:
        """Give the verdict. Settings with a failed training are out: they are not dependable."""
        result, tables, runs = self._result, [], {}
        for finalist in finalists:
            own = sorted((r for r in result.finals if r.params == finalist.params), key=_seed)
            if any(record.state != COMPLETE for record in own):
                result.warnings.append(
                    f"A training of {finalist.name} failed in the finals, so they are left out."
                )
            elif breach := result.objective.breach(mean_of(self._finals_scores(own))):
                result.warnings.append(
                    f"In the finals {finalist.name} had {breach}, and so cannot win."
                )
                for record in (*own, *(t for t in result.trials if t.params == finalist.params)):
                    record.disqualified = breach
            else:
                runs[finalist.name] = own
                table = [self._values(score_key(record), self.finals_seeds) for record in own]
                tables.append((finalist, np.array(table)))
                for record, row in zip(own, table, strict=True):
                    record.finals_objective = float(row.mean())
        if not tables:
            return
        self.summarise_baselines(self.finals_seeds)
        baselines = {name: self._values(name, self.finals_seeds) for name in result.baselines}
        result.verdict = judge(tables, baselines, result.objective)
        winner = result.verdict["settings"][0]
        result.best = {key: winner[key] for key in ("trial", "params", "mean", "ci95")}
        result.best["measures"] = mean_of(self._finals_scores(runs[winner["name"]]))
        searched = [trial for trial in result.ranking() if trial.number == winner["trial"]]
        self._write_policy([*runs[winner["name"]], *searched], finals=True)

    def unmapped(self) -> list[Episode]:
        """The episodes that the map of the present policy still needs."""
        if self._policy is None or not self._problem.watchable:
            return []
        with contextlib.suppress(FileNotFoundError, Damaged):
            if read_json(self._folder.roads)["of"] == self._policy.origin["run"]:
                return []
        config, seed = self._definition.config, self.finals_seeds[0]
        trained = self._definition.trial_config(self._policy.origin["params"])
        return [
            Episode(self._problem.baselines[0], seed, config),
            Episode("policy", seed, trained, self._policy.weights),
        ]

    def save_map(self, watched: dict[str, Watcher]) -> None:
        assert self._policy is not None
        lost_s = {name: watcher.lost_s for name, watcher in watched.items()}
        roads = {"shapes": watched["policy"].roads, "lost_s": lost_s}
        write_json(self._folder.roads, {"of": self._policy.origin["run"], **roads})

    def _write_policy(self, records: list[TrialRecord], finals: bool) -> None:
        """The best weights among these trials, by the search's evaluation seeds."""
        candidates = []
        for record in records:
            files = self._folder.trial(record.stage, record.number)
            if best := files.load_best():
                candidates.append((record, *best))
            elif checkpoint := files.load_checkpoint()[0]:  # Stopped before its first evaluation.
                candidates.append(
                    (record, checkpoint.weights, {"steps": checkpoint.steps, "objective": None})
                )
        if not candidates:
            if not records:  # The trial that it came from has failed since.
                shutil.rmtree(self._folder.policy, ignore_errors=True)
                self._policy = None
            return
        record, weights, about = min(
            candidates, key=lambda c: standing(c[2], self._result.objective)
        )
        origin = {
            "sweep": self._result.name,
            "scenario": self._problem.name,
            "run": record.label,
            "finals": finals,
            "params": record.params,
            "steps": about["steps"],
        }
        origin.setdefault(self._metric, about["objective"])
        if breach := about.get("disqualified") or (not finals and record.disqualified):
            origin["disqualified"] = breach
        if self._policy is None or origin != self._policy.origin:
            carried = {f"scenario.{key}" for key in self._problem.policy_keys}
            config = as_flat(trial_config(self._definition, record))
            settings = {
                key: value
                for key, value in config.items()
                if key in carried or key.startswith("model.")
            }
            self._policy = SavedPolicy(weights, settings, origin)
            save_policy(self._folder.policy, self._policy)

    def _finals_scores(self, records: list[TrialRecord]) -> list[Scores]:
        return [
            s for record in records for s in self.scores.get(score_key(record), self.finals_seeds)
        ]

    def _values(self, controller: str, traffic_seeds: list[int]) -> Array:
        episodes = self.scores.get(controller, traffic_seeds)
        return np.array([scores[self._metric] for scores in episodes])


def score_key(record: TrialRecord) -> str:
    return f"{record.stage}/{record.number}"


def _seed(record: TrialRecord) -> int:
    return record.seed or 0
