"""The verdict in words."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sweeps.config.search_space import describe, short
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import EXISTING, Objective
from sweeps.search.next_trials import THE_DEFAULTS
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Comparison, FinalistResult, Gain, Lockup

_BASELINES = {
    "actuated": "actuated control",
    "max_pressure": "max-pressure",
    "retimed": "the retimed plan",
    "drivers": "SUMO's drivers under the same limits",
    "full_throttle": "full throttle",
    "metering": "the metering rule",
    "random": "random actions",
}
ONE_TRAFFIC = (
    "The seed changes nothing here, so these figures are of the traffic that was trained on, and "
    "the intervals cover only the training seeds."
)
_VERBS = {"worse": "lose to", "better": "beat", "unclear": "cannot be told apart from"}


class Effort(NamedTuple):
    trials: int
    trained_episodes: int | None
    """Of all trials together."""
    tuning_episodes: Mapping[str, int]
    """For each baseline that can be tuned."""
    files: Mapping[str, str]


def verdict(
    winner: FinalistResult,
    comparisons: Sequence[Comparison],
    lockups: Sequence[Lockup],
    unlike_existing: Sequence[str],
    objective: Objective,
    collisions: Mapping[str, int],
    effort: Effort | None,
    close_to_the_best: Sequence[str],
) -> str:
    """Return the verdict, which tells of the baselines, the runner-up and the defaults.

    `close_to_the_best` are the baselines that cannot be told apart from the best baseline.
    """
    settings = [comparison for comparison in comparisons if not comparison.baseline]
    told = [comparison for comparison in comparisons if comparison.baseline]
    has_other_rivals = any(comparison.against != EXISTING for comparison in told)
    told += [s for rank, s in enumerate(settings) if rank == 0 or s.against == THE_DEFAULTS]
    named = {winner.name, *(comparison.against for comparison in told)}
    is_beaten = any(c.baseline and c.outcome == "worse" for c in told)
    ahead = {c.against: c.mean for c in told if c.baseline and is_beaten}
    return " ".join(
        [
            *best_baseline_sentence(ahead, effort.files if effort else {}, objective),
            *_on_close_baselines(close_to_the_best if is_beaten else (), objective),
            _standing(winner, told, objective),
            *_on_hidden_differences(told, objective),
            *_on_collisions(collisions, objective),
            *rule_sentences(unlike_existing, has_other_rivals, objective),
            *lockup_sentences([each for each in lockups if each.controller in named], objective),
            *_without_lockups(told, objective),
            *(_on_effort(effort, objective) if effort else ()),
        ]
    )


def best_baseline_sentence(
    ahead: Mapping[str, float], files: Mapping[str, str], objective: Objective
) -> Iterator[str]:
    """Name the baseline with the best of these means, if there are any."""
    if ahead:
        name = min(ahead, key=lambda each: objective.loss(ahead[each]))
        spoken, figure = display_name(name, objective), objective.text(ahead[name])
        file = f": see {files[name]} in the sweep's folder" if name in files else ""
        yield f"The best is {spoken}, with a {objective.noun} of {figure}{file}."


def rule_sentences(
    unlike_existing: Sequence[str], has_other_rivals: bool, objective: Objective
) -> Iterator[str]:
    if unlike_existing:
        who = "the winner and the other baselines run" if has_other_rivals else "the winner runs"
        yield f"Unlike {objective.existing}, {who} with {join_words(unlike_existing)}."


def lockup_sentences(lockups: Sequence[Lockup], objective: Objective) -> Iterator[str]:
    for controller in dict.fromkeys(lockup.controller for lockup in lockups):
        seeds = [
            f"{lockup.seed} ({objective.text(lockup.value)})"
            for lockup in lockups
            if lockup.controller == controller
        ]
        noun = "seed" if len(seeds) == 1 else "seeds"
        name = display_name(controller, objective)
        yield f"The network locks up under {name} on traffic {noun} {join_words(seeds)}."


def join_words(names: Sequence[str], joint: str = "and") -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {joint} {names[-1]}"


def _standing(
    winner: FinalistResult, comparisons: Sequence[Comparison], objective: Objective
) -> str:
    clauses = []
    alike = [c for c in comparisons if c.alike_within and c.outcome == "unclear"]
    unlike = [comparison for comparison in comparisons if comparison not in alike]
    for outcome, verb in _VERBS.items():
        if rivals := [_rival(c, objective) for c in unlike if c.outcome == outcome]:
            clauses.append(
                f"they {verb} {join_words(rivals, 'or' if outcome == 'unclear' else 'and')}"
            )
    if alike:
        rivals = [_rival(comparison, objective) for comparison in alike]
        clauses.append(
            f"they are within {100 * (alike[0].alike_within or 0):g}% of {join_words(rivals)}"
        )
    subject = "The default settings"
    if winner.name != THE_DEFAULTS:
        subject = (
            "The settings"
            if winner.name == describe(winner.params)
            else f"The settings of {winner.name}"
        )
    if winner.params:
        subject += f" ({', '.join(f'{key}={short(v)}' for key, v in winner.params.items())})"
    figure = (
        f"{subject} give a {objective.noun} of {objective.text(winner.mean)} "
        f"(95% interval {objective.span(winner.ci95 or ())})"
    )
    return f"{figure}: {'; '.join(clauses)}." if clauses else f"{figure}."


def _on_close_baselines(names: Sequence[str], objective: Objective) -> Iterator[str]:
    if names:
        spoken = [display_name(name, objective) for name in names]
        yield f"It cannot be told apart from {join_words(spoken, 'or')}."


def _on_hidden_differences(
    comparisons: Sequence[Comparison], objective: Objective
) -> Iterator[str]:
    bounds = []
    for each in comparisons:
        if each.outcome == "unclear" and each.gain_ci95 and not each.alike_within:
            most = dataclasses.replace(each, gain=max(map(abs, each.gain_ci95)))
            bounds.append(f"{_share(most, objective)} from {display_name(each.against, objective)}")
    if bounds:
        yield f"The noise could hide a difference of up to {join_words(bounds)}."


def _on_collisions(collisions: Mapping[str, int], objective: Objective) -> Iterator[str]:
    if collisions:
        counts = [f"{n:,} under {display_name(name, objective)}" for name, n in collisions.items()]
        yield f"SUMO counted collisions in the finals: {join_words(counts)}."


def _on_effort(effort: Effort, objective: Objective) -> Iterator[str]:
    if not effort.tuning_episodes:
        return
    names = join_words([display_name(name, objective) for name in effort.tuning_episodes])
    episodes, is_one = max(effort.tuning_episodes.values()), len(effort.tuning_episodes) == 1
    trials = "1 trial" if effort.trials == 1 else f"{effort.trials:,} trials"
    if effort.trained_episodes:
        trials += f" with {effort.trained_episodes:,} episodes of training in all"
    each = "" if is_one else " each"
    tuning = f"{episodes:,} episodes of tuning{each}" if episodes else "no tuning"
    yield f"PPO had {trials}, and {names} had {tuning}."


def _without_lockups(comparisons: Sequence[Comparison], objective: Objective) -> Iterator[str]:
    gains = [
        f"over {display_name(comparison.against, objective)} is {_share(comparison, objective)} "
        f"with and {_share(comparison.without_lockups, objective)} without"
        for comparison in comparisons
        if comparison.without_lockups
    ]
    if gains:
        yield f"Counting such seeds or not, the gain {join_words(gains)}."


def _rival(comparison: Comparison, objective: Objective) -> str:
    named = f"{display_name(comparison.against, objective)} ({objective.text(comparison.mean)})"
    if comparison.outcome != "unclear" and comparison.mean > 0:
        return f"{named} by {abs(comparison.gain) / comparison.mean:.0%}"
    return named


def _share(gain: Gain, objective: Objective) -> str:
    return f"{gain.gain / gain.mean:.0%}" if gain.mean > 0 else objective.text(gain.gain)


def display_name(name: str, objective: Objective) -> str:
    return objective.existing if name == EXISTING else _BASELINES.get(name, name)


def health_warnings(record: TrialRecord, definition: SweepConfig) -> dict[str, str]:
    """Its findings by kind. To set a key that is searched would end that part of the search."""
    warnings = {}
    for kind, finding in record.health.items():
        searched = [
            key for key in definition.searched if re.search(rf"{re.escape(key)}\b", finding)
        ]
        warnings[kind] = f"{record.label.capitalize()}: {finding}"
        if searched:
            warnings[kind] += (
                f" The sweep searches {join_words(searched)}, so other trials may be well."
            )
    return warnings
