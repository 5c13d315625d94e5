"""Single episodes that have been scored, kept so that none is simulated twice."""

from pathlib import Path

from sweeps.problems import Scores
from sweeps.store.files import Damaged, read_json, write_json


class ScoreBook:
    """By controller and seed. A controller is a baseline's name, or `finals/<number>`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._episodes: dict[str, dict[str, Scores]] = read_json(path)["episodes"]
        except (FileNotFoundError, Damaged):
            self._episodes = {}

    def missing(self, controller: str, seeds: list[int]) -> list[int]:
        return [seed for seed in seeds if str(seed) not in self._episodes.get(controller, {})]

    def get(self, controller: str, seeds: list[int]) -> list[Scores]:
        return [self._episodes[controller][str(seed)] for seed in seeds]

    def add(self, controller: str, seed: int, scores: Scores) -> None:
        self._episodes.setdefault(controller, {})[str(seed)] = scores
        write_json(self._path, {"episodes": self._episodes})
