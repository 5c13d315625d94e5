"""This module puts a sweep's verdict, and the warnings about a trial's health, into sentences."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sweeps.config.search_space import describe, short
from sweeps.config.sweep_config import SweepConfig
from sweeps.problems import EXISTING, Objective, Scores
from sweeps.search.next_trials import THE_DEFAULTS
from sweeps.storage.recommendation import POLICY
from sweeps.storage.records import TrialRecord
from sweeps.storage.result import Comparison, FinalistResult, Gain, Lockup

FINE_TUNED, BEFORE_FINE_TUNING = "the fine-tuned policy", "the policy before fine-tuning"
"""The names under which the verdict compares the two."""
_CONTROLLER_NAMES = {
    POLICY: "the learned policy",
    "actuated": "actuated control",
    "max_pressure": "max-pressure",
    "retimed": "the retimed plan",
    "drivers": "SUMO's drivers under the same limits",
    "full_throttle": "full throttle",
    "metering": "the metering rule",
    "random": "random actions",
}
_VERBS = {"worse": "loses to", "better": "beats", "unclear": "cannot be told apart from"}
"""The verb for each outcome of a comparison, in the order in which the verdict gives them."""


class Effort(NamedTuple):
    """An Effort holds how much training the search did, and how much tuning the baselines had."""

    trials: int
    trained_episodes: int | None
    """The training episodes of all trials together, or None if an episode's length is unknown."""
    tuning_episodes: Mapping[str, int]
    """The episodes for which each tunable baseline was tuned."""
    finetuning_episodes: int = 0
    converged: Sequence[str] = ()
    """The baselines whose tuning ended early because it had stopped gaining."""


def describe_verdict(
    winner: FinalistResult,
    comparisons: Sequence[Comparison],
    lockups: Sequence[Lockup],
    unlike_existing: Sequence[str],
    objective: Objective,
    collisions: Mapping[str, int],
    effort: Effort | None,
) -> str:
    """Return the verdict as a paragraph of text.

    The text compares the winner with the baselines, the runner-up and the defaults. It also
    reports `lockups` (the episodes that ended in gridlock), `collisions` (a count for each
    controller), `unlike_existing` (the winner's rules that the network's own control breaks) and,
    if given, the `effort` spent on training and tuning.
    """
    settings = [comparison for comparison in comparisons if not comparison.baseline]
    shown = [comparison for comparison in comparisons if comparison.baseline]
    has_other_baselines = any(comparison.against != EXISTING for comparison in shown)
    shown += [s for rank, s in enumerate(settings) if rank == 0 or s.against == THE_DEFAULTS]
    named = {winner.name, *(comparison.against for comparison in shown)}
    sentences = [
        _headline(winner, objective),
        *_comparison_sentences(shown, objective),
        *_uncertainty_sentence(shown, objective),
        *_collisions_sentence(collisions, objective),
        *rule_sentences(unlike_existing, has_other_baselines, objective),
        *lockup_sentences([each for each in lockups if each.controller in named], objective),
        *_gain_without_lockups_sentences(shown, objective),
        *(_effort_sentence(effort, objective) if effort else ()),
    ]
    return " ".join(sentences)


def same_traffic_caveat(training_seeds: int) -> str:
    """Return the verdict's last sentence for a scenario in which all seeds give one episode."""
    intervals = "the intervals cover only the variation between training seeds"
    return (
        "The seed changes nothing here, so these figures come from the same traffic that was used "
        f"in training, and {intervals if training_seeds > 1 else 'they have no intervals'}."
    )


def rule_sentences(
    unlike_existing: Sequence[str], has_other_baselines: bool, objective: Objective
) -> Iterator[str]:
    """Yield a sentence on the winner's rules that the network's own control breaks, if any.

    `unlike_existing` has a phrase for each such rule, for example the yellow time. With
    `has_other_baselines`, the sentence adds that the other baselines follow the winner's rules too.
    """
    if unlike_existing:
        who = "and the other baselines run" if has_other_baselines else "runs"
        rules = join_words(unlike_existing)
        yield f"Unlike {objective.existing}, the learned controller {who} with {rules}."


def lockup_sentences(lockups: Sequence[Lockup], objective: Objective) -> Iterator[str]:
    """Yield a sentence for each controller that locked the network, with the seeds and scores."""
    for controller in dict.fromkeys(lockup.controller for lockup in lockups):
        own = [lockup for lockup in lockups if lockup.controller == controller]
        seeds = [f"{lockup.seed} ({objective.text(lockup.value)})" for lockup in own]
        noun = "seed" if len(seeds) == 1 else "seeds"
        name = display_name(controller, objective)
        yield f"The network locks up under {name} on traffic {noun} {join_words(seeds)}."


def health_warnings(record: TrialRecord, definition: SweepConfig) -> dict[str, str]:
    """Return a warning for each finding of a trial's health check, by the kind of finding.

    If a finding names a searched key, the warning says that the key is searched. Setting that key,
    as the finding may advise, would take it out of the search.
    """
    warnings = {}
    for kind, finding in record.health.items():
        keys = [key for key in definition.searched if re.search(rf"{re.escape(key)}\b", finding)]
        warning = f"{record.label.capitalize()}: {finding}"
        if keys:
            warning += f" The sweep searches {join_words(keys)}, so other trials may be fine."
        warnings[kind] = warning
    return warnings


def display_name(name: str, objective: Objective) -> str:
    """Return what a controller is called in a sentence, such as "the retimed plan"."""
    return objective.existing if name == EXISTING else _CONTROLLER_NAMES.get(name, name)


def broken_limit_sentences(baselines: Mapping[str, Scores], objective: Objective) -> Iterator[str]:
    """Yield a sentence for each limit that baselines break, given their mean measures by name.

    Collisions are left out, since the verdict counts them.
    """
    if objective.needs_existing:
        objective = objective.with_existing_bounds(baselines[EXISTING])
    for limit in (limit for limit in objective.limits if limit.measure != "collisions"):
        names = [name for name, means in baselines.items() if limit.excess(means) > 0]
        if names:
            listed = join_words([display_name(name, objective) for name in names])
            yield f"The limit on {limit.measure} is broken by {listed}."


def join_words(names: Sequence[str], conjunction: str = "and") -> str:
    """Join one or more words as an English list, such as "a, b and c"."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def _headline(winner: FinalistResult, objective: Objective) -> str:
    """Return the sentence that gives the winner's mean, its interval and its settings."""
    interval = f" (95% interval {objective.span(winner.ci95)})" if winner.ci95 else ""
    score = f"has a mean {objective.noun} of {objective.text(winner.mean)}{interval}"
    if winner.training_seeds == 1:
        subject = winner.name if winner.name == FINE_TUNED else f"the policy of {winner.name}"
        return f"{subject.capitalize()} {score}."
    settings = "the default settings"
    if winner.name != THE_DEFAULTS:
        is_named_by_values = winner.name == describe(winner.params)
        settings = "the best settings" if is_named_by_values else f"the settings of {winner.name}"
    if winner.params:
        settings += f" ({', '.join(f'{key}={short(v)}' for key, v in winner.params.items())})"
    return f"The learned controller {score} when trained with {settings}."


def _comparison_sentences(comparisons: Sequence[Comparison], objective: Objective) -> Iterator[str]:
    """Yield sentences that say which controllers the winner beats, loses to or ties with.

    An example is "It beats max-pressure (12.0 s) by 20%".
    """
    alike = [c for c in comparisons if c.alike_within and c.outcome == "unclear"]
    unlike = [comparison for comparison in comparisons if comparison not in alike]
    for outcome, verb in _VERBS.items():
        if others := [_describe_other(c, objective) for c in unlike if c.outcome == outcome]:
            yield f"It {verb} {join_words(others, 'or' if outcome == 'unclear' else 'and')}."
    if alike:
        others = [_describe_other(comparison, objective) for comparison in alike]
        yield f"It is within {100 * (alike[0].alike_within or 0):g}% of {join_words(others)}."


def _uncertainty_sentence(comparisons: Sequence[Comparison], objective: Objective) -> Iterator[str]:
    """Yield a sentence on how far the winner may differ from controllers that it ties with.

    It covers the comparisons that show neither a significant difference nor equivalence. Nothing is
    yielded if there are none.
    """
    bounds = []
    for each in comparisons:
        if each.outcome == "unclear" and each.gain_ci95 and not each.alike_within:
            largest = dataclasses.replace(each, gain=max(map(abs, each.gain_ci95)))
            name = display_name(each.against, objective)
            bounds.append(f"{_format_gain(largest, objective)} from {name}")
    if bounds:
        yield f"Given the noise, it could still differ by up to {join_words(bounds)}."


def _collisions_sentence(collisions: Mapping[str, int], objective: Objective) -> Iterator[str]:
    """Yield a sentence with each controller's number of collisions, if there were any."""
    if collisions:
        counts = [f"{n:,} under {display_name(name, objective)}" for name, n in collisions.items()]
        yield f"SUMO counted collisions in the finals: {join_words(counts)}."


def _gain_without_lockups_sentences(
    comparisons: Sequence[Comparison], objective: Objective
) -> Iterator[str]:
    """Yield sentences on the winner's gain with and without the seeds that ended in gridlock.

    There is one for each comparison in which some seeds, but not all, did so.
    """
    for each in comparisons:
        if each.without_lockups:
            yield (
                f"The learned controller's gain over {display_name(each.against, objective)} is "
                f"{_format_gain(each, objective)} with the seeds that lock up, and "
                f"{_format_gain(each.without_lockups, objective)} without them."
            )


def _effort_sentence(effort: Effort, objective: Objective) -> Iterator[str]:
    """Yield a sentence that compares the search's trials with the baselines' tuning episodes.

    Nothing is yielded if no baseline can be tuned.
    """
    if not effort.tuning_episodes:
        return
    trials = "1 trial" if effort.trials == 1 else f"{effort.trials:,} trials"
    if effort.trained_episodes:
        trials += f" with {effort.trained_episodes:,} episodes of training in all"
    if effort.finetuning_episodes:
        trials += f" and {effort.finetuning_episodes:,} episodes of fine-tuning"
    names_by_episodes = defaultdict(list)
    for name, episodes in effort.tuning_episodes.items():
        names_by_episodes[episodes].append(display_name(name, objective))
    tunings = []
    for episodes, names in names_by_episodes.items():
        each = " each" if names[1:] else ""
        tuning = f"{episodes:,} episodes of tuning{each}" if episodes else "no tuning"
        tunings.append(f"{join_words(names)} had {tuning}")
    yield f"The learned controller had {trials}, while {', and '.join(tunings)}."
    if effort.converged:
        names = [display_name(name, objective) for name in effort.converged]
        yield f"The tuning of {join_words(names)} had stopped gaining by then."


def _describe_other(comparison: Comparison, objective: Objective) -> str:
    """Return the name and mean of a controller that the winner is compared with, as text.

    A significant gap is added as a percentage, as in "max-pressure (12.0 s) by 20%".
    """
    named = f"{display_name(comparison.against, objective)} ({objective.text(comparison.mean)})"
    if comparison.outcome != "unclear" and comparison.mean > 0:
        return f"{named} by {abs(comparison.gain) / comparison.mean:.0%}"
    return named


def _format_gain(gain: Gain, objective: Objective) -> str:
    """Format the winner's gain over another controller as a percentage of that one's mean.

    If that mean is not positive, the gain is given in the objective's own unit.
    """
    return f"{gain.gain / gain.mean:.0%}" if gain.mean > 0 else objective.text(gain.gain)
