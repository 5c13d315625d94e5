"""This module has episodes recorded for the report's maps, and stores them in `roads.json`.

Today's control, the policy and any recommended baseline are recorded on the same traffic seeds.
"""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sweeps.config.secrets import without_secrets
from sweeps.driver.run_state import RunState
from sweeps.logs import omit_on_failure
from sweeps.problems import mean_of
from sweeps.report.stored_result import read_roads
from sweeps.storage.files import write_json
from sweeps.storage.policy import SavedPolicy
from sweeps.storage.recommendation import POLICY
from sweeps.training import evaluator
from sweeps.training.evaluator import Episode, EpisodeRequest, EpisodeResult
from sweeps.training.messages import Fault
from traffic_env.recording import EpisodeRecorder

logger = logging.getLogger(__name__)

_MAP = "The report's map"
_SEEDS_FOR_LIGHTS = 3
"""One episode would not tell a light that gets worse from chance."""


def request_recordings(
    run_state: RunState, policy: SavedPolicy, request: Callable[[EpisodeRequest], None]
) -> None:
    """Request the episodes from which the report draws its maps, and compares the lights.

    Nothing is requested if `roads.json` holds these very episodes. If one fails, the sweep
    continues without that file.
    """
    protocol, path = run_state.protocol, run_state.folder.roads
    sweep_state = run_state.sweep_state()
    chosen = sweep_state.choice and sweep_state.choice.chosen
    has_lights = bool(chosen) and protocol.definition.config.scenario.kind == "signals"
    seeds = protocol.finals_seeds[: _SEEDS_FOR_LIGHTS if has_lights else 1]
    today = protocol.baseline(protocol.baselines[0], {})
    specs = sweep_state.compared_baselines.specs
    recommended = [spec for spec in specs if spec.name == chosen != today.name]
    origin = {"of": policy.origin.run, "weights": policy.weights.digest()}
    extent = {
        "episodes": len(seeds),
        "baseline": [repr((s.controller, s.rules)) for s in recommended],
    }
    if roads := read_roads(run_state.folder):
        stored = origin | {"episodes": 1, "baseline": []} | roads  # An old file lacks some keys.
        if all(stored[key] == value for key, value in (origin | extent).items()):
            return
    path.unlink(missing_ok=True)
    episodes = [
        Episode(s.name, 0, s.config, tuned=s.controller.tuned) for s in (today, *recommended)
    ]
    trained = protocol.definition.trial_config(policy.origin.params)
    episodes.append(Episode(POLICY, 0, trained, policy.weights))
    recorded: dict[tuple[str, int], EpisodeRecorder] = {}

    def done(name: str, seed: int, result: EpisodeResult) -> None:
        recorded[name, seed] = result.value
        if len(recorded) == len(episodes) * len(seeds):
            with omit_on_failure(_MAP):
                by_name = {e.name: [recorded[e.name, each] for each in seeds] for e in episodes}
                write_json(path, origin | extent | drawings(by_name))

    def failed(fault: Fault) -> None:
        logger.warning(
            f"{_MAP} is left out, and the results stand. {without_secrets(fault.error)} The same "
            "command tries it again."
        )

    for episode in (each._replace(seed=seed) for each in episodes for seed in seeds):
        on_done = functools.partial(done, episode.name, episode.seed)
        request(EpisodeRequest(evaluator.watch_episode, episode, on_done, failed))


def drawings(recordings: Mapping[str, Sequence[EpisodeRecorder]]) -> dict[str, Any]:
    """Return the JSON data from which the report draws each controller's recorded episodes.

    The time lost on a road is the mean over the episodes, and that at a light is kept for each
    episode. The use of the phases and any time-space diagram are those of the first episode.
    """
    firsts = {name: episodes[0] for name, episodes in recordings.items()}
    network = next(iter(firsts.values()))
    return {
        "shapes": network.roads,
        "light_positions": network.light_positions,
        "lost_s": {
            name: mean_of([dict.fromkeys(network.roads, 0.0) | each.lost_s for each in episodes])
            for name, episodes in recordings.items()
        },
        "light_lost_s": {
            name: {id_: [e.light_lost_s[id_] for e in episodes] for id_ in network.light_positions}
            for name, episodes in recordings.items()
        },
        "lights": {name: each.phase_use for name, each in firsts.items()},
        "time_space": {n: vars(e.time_space) for n, e in firsts.items() if e.time_space},
    }
