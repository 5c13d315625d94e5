"""Finding the traffic seeds on which a controller locks the network.

With teleporting off, a jam can become permanent. One such episode outweighs all others in a mean.
"""

from collections.abc import Sequence

from sweeps.problems import Scores

_STRANDED_FACTOR = 2.0
_STRANDED_SHARE = 0.05
_DELAY_FACTOR = 1.5
_DELAY_MORE_S = 20.0


def locked(episodes: Sequence[Scores]) -> list[bool]:
    """For one controller's episodes: far more stranded and far more delay than on its best seed."""
    if not all("never_let_in" in episode for episode in episodes):
        return [False] * len(episodes)
    best = min(episodes, key=lambda episode: episode["delay_s"])
    usual = _stranded_share(best)
    least_share = max(_STRANDED_FACTOR * usual, usual + _STRANDED_SHARE)
    least_delay_s = max(_DELAY_FACTOR * best["delay_s"], best["delay_s"] + _DELAY_MORE_S)
    return [_stranded_share(e) > least_share and e["delay_s"] > least_delay_s for e in episodes]


def _stranded_share(episode: Scores) -> float:
    stranded = episode["unfinished"] + episode["never_let_in"]
    return stranded / (stranded + episode["arrived"])
