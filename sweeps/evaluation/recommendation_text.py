"""This module puts a sweep's recommendation into sentences.

They say what to deploy, what it gains over today's control, and what gets worse. Further notes say
why other controllers were passed over.
"""

from collections.abc import Iterator, Sequence

from sweeps.evaluation.choice import ControllerChoice
from sweeps.evaluation.lights import LightChange
from sweeps.evaluation.verdict import delay_by_class
from sweeps.evaluation.verdict_text import display_name, join_words
from sweeps.problems import EXISTING, Objective
from sweeps.storage.recommendation import POLICY, ControllerSummary
from sweeps.storage.result import Result

_TRAVELLERS = {
    "passenger": "cars",
    "bus": "buses",
    "walker": "pedestrians",
    "person": "people",
    **{name: f"{name}s" for name in ("vehicle", "truck", "tram", "bicycle", "motorcycle", "taxi")},
}
_MEASURE_NOUNS = {
    "delay_s": "the mean delay",
    "delay_p95_s": "the delay that 5% exceed",
    "waiting_s": "the time spent standing",
    "longest_wait_s": "the longest wait",
    "stops": "the number of stops",
    "collisions": "the number of collisions",
}
_NOTICEABLE_RISE, _NOTICEABLE_RISE_OF_THE_LONGEST_WAIT = 0.03, 0.25
"""A smaller rise of a measure is mentioned only if its interval lies above 0."""
_LARGEST_STATED_FACTOR = 10
"""A gain that is larger than this multiple of today's mean says nothing as a percentage."""
_MOST_NAMED_LIGHTS = 3


def reason(
    chosen: ControllerSummary, choice: ControllerChoice, lights: Sequence[LightChange]
) -> str:
    """Return the recommendation's three sentences. `lights` compares `chosen` with today's plan."""
    if choice.chosen == choice.reference:
        return " ".join(_sentences_for_no_change(chosen, choice))
    deploy = _deploy_sentence(chosen, choice.objective)
    return " ".join([deploy, _gain_sentence(chosen, choice), _cost_sentence(choice, lights)])


def notes(choice: ControllerChoice, result: Result, days: int) -> Iterator[str]:
    """Yield sentences on the controllers that were passed over, and on how far the figures hold.

    `days` is the number of the scenario's variants, counting the main one.
    """
    objective, chosen = choice.objective, choice.chosen
    eligible = [each for each in choice.best_first if not choice.broken_limits(each)]
    in_the_reason = eligible[:1] if chosen == choice.reference else []
    for name in choice.best_first[: choice.best_first.index(chosen)]:
        subject = display_name(name, objective)
        if broken := choice.broken_limits(name):
            yield f"The mean is better under {subject}, but that breaks {_limits_on(broken)}."
        elif name not in in_the_reason:
            lead = _lead(name, chosen, choice) + _why_not(name, choice)
            yield f"Compared with {display_name(chosen, objective)}, {subject} has {lead}."
    simpler = [n for n in eligible if n in choice.simpler_than(chosen) and n != choice.reference]
    if simpler:
        name, lead = display_name(simpler[0], objective), _lead(simpler[0], chosen, choice)
        yield f"The best simpler controller, {name}, has {lead}."
    if choice.broken_limits(chosen) and eligible:
        best = display_name(eligible[0], objective)
        yield f"If the limits matter more than the {objective.noun}, choose {best}."
    if days > 1:
        yield f"The figures are means over the scenario's {days} variants, which count equally."
    if result.verdict and result.verdict.unlike_existing and chosen != choice.reference:
        name, today = (display_name(each, objective) for each in (chosen, choice.reference))
        yield f"Unlike {today}, {name} runs with {join_words(result.verdict.unlike_existing)}."
    if (runs := len(choice.tables[POLICY])) > 1:
        yield (
            f"The learned policy's figures are means over {runs} training runs of the same "
            f"settings, since the very weights in policy/ were not scored."
        )


def travellers(vehicle_class: str) -> str:
    """Return what the members of one of SUMO's vehicle classes are called, such as "buses"."""
    return _TRAVELLERS.get(vehicle_class, f"{vehicle_class} vehicles")


def _sentences_for_no_change(today: ControllerSummary, choice: ControllerChoice) -> list[str]:
    """Return the three sentences for a sweep in which today's control stays."""
    objective, name = choice.objective, display_name(today.controller, choice.objective)
    for_now = " for now" if choice.undecided else ""
    first = f"Keep {name}{for_now}: nothing new is needed, and there is no file to deploy."
    if today.controller != EXISTING:
        first = f"Deploy nothing: the policy is not shown to do better than {name}."
    others = [each for each in choice.best_first if each != today.controller]
    eligible = [each for each in others if not choice.broken_limits(each)]
    mean = f"The mean {objective.noun} under {name} is {objective.text(today.mean)}"
    if not eligible:
        second = f"{mean}, and every other controller breaks a limit."
    else:
        best = "the best other controller" + ("" if eligible == others else " within the limits")
        rival, lead = eligible[0], _lead(eligible[0], today.controller, choice)
        is_ahead = choice.best_first.index(rival) < choice.best_first.index(today.controller)
        why_not = _why_not(rival, choice) if is_ahead else ""
        second = f"{mean}, and {best}, {display_name(rival, objective)}, has {lead}{why_not}."
    third = "Nothing changes, so nobody is worse off"
    if today.broken_limits:
        third += f", but it goes on breaking {_limits_on(today.broken_limits)}"
    return [first, second, f"{third}."]


def _deploy_sentence(chosen: ControllerSummary, objective: Objective) -> str:
    """Return the sentence that names the controller, what it needs and where its file is."""
    where = f"its file is {chosen.file} in the sweep's folder" if chosen.file else "it has no file"
    if chosen.controller == POLICY:
        where = f"its files are in {chosen.file}/ in the sweep's folder"
    name = display_name(chosen.controller, objective)
    return f"Deploy {name}, which needs {chosen.needs}: {where}."


def _gain_sentence(chosen: ControllerSummary, choice: ControllerChoice) -> str:
    """Return the second sentence, such as "It cuts the mean delay from 40 s … to 30 s, …".

    It gives the gain over today's control with its interval, and the vehicle-hours that are saved.
    """
    objective, today = choice.objective, choice.reference
    before, gain = choice.means[today][objective.metric], abs(chosen.difference or 0.0)
    has_percentage = min(before, chosen.mean) >= 0 and gain < _LARGEST_STATED_FACTOR * before
    verb = "cuts" if objective.direction == "min" else "raises"
    sentence = (
        f"It {verb} the mean {objective.noun} from {objective.text(before)} under "
        f"{display_name(today, objective)} to {objective.text(chosen.mean)}, a gain of "
        + (f"{gain / before:.0%} or " if has_percentage else "")
        + objective.text(gain)
    )
    if chosen.difference_ci95 is None:
        sentence += " (with no interval, since every seed gives the same traffic)"
    else:
        low, high = sorted(-objective.loss(end) for end in chosen.difference_ci95)
        always = low <= 0 and choice.always_wins(chosen.controller, today)
        seeds = ", though it was better in every simulation" if always else ""
        sentence += f" (95% interval {objective.number(low)} to {objective.text(high)}{seeds})"
    if (hours := chosen.vehicle_hours_saved) is not None:
        amount = f"{abs(hours):,.1f}" if abs(hours) >= 1 else f"{abs(hours):.2g}"
        verb = "saves" if hours >= 0 else "costs"
        sentence += f", and {verb} {amount} vehicle-hours of delay in the simulated period"
    return f"{sentence}."


def _cost_sentence(choice: ControllerChoice, lights: Sequence[LightChange]) -> str:
    """Return the sentence on the classes, limits and lights that get worse than they are today."""
    today = choice.means[choice.reference]
    classes = list(delay_by_class(today))
    if not classes and "vehicle_delay_s" in today:
        classes = ["vehicle", "walker"] if today["walkers"] else ["vehicle"]
    costs = list(_measures_that_worsen(choice, classes))
    if worse := [light.id for light in lights if light.is_worse]:
        named = join_words(worse[:_MOST_NAMED_LIGHTS])
        named = f"most at {named}" if worse[_MOST_NAMED_LIGHTS:] else named
        of_all = f"{len(worse)} of the {len(lights)} lights" if lights[1:] else "the light"
        costs.append(f"vehicles lose more time at {of_all} ({named})")
    if costs:
        return f"The cost is that {join_words(costs)}."
    checked = [_noun(name) for name in _measures_of_concern(choice.objective, classes)]
    if lights:
        checked.append(f"the time lost at {'each' if lights[1:] else 'the'} light")
    if checked:
        return f"Nothing that was checked is shown to get worse: {join_words(checked)}."
    return "This environment has no classes of traveller or limits, so no cost was looked for."


def _measures_of_concern(objective: Objective, classes: Sequence[str]) -> dict[str, str]:
    """Return the direction of each class's delay, each limited measure and each other objective."""
    directions = {f"{name}_delay_s": "min" for name in classes}
    directions |= {each.measure: each.direction for each in objective.limits}
    return directions | {each.metric: each.direction for each in objective.others}


def _measures_that_worsen(choice: ControllerChoice, classes: Sequence[str]) -> Iterator[str]:
    """Yield a clause such as "the delay of buses rises from 20 s to 26 s" for all that gets worse.

    The chosen controller is compared with today's control on the delays of `classes`, the measures
    that have a limit, any further objectives, the longest wait and collisions.
    """
    of_concern = _measures_of_concern(choice.objective, classes)
    for name, direction in (of_concern | {"longest_wait_s": "min", "collisions": "min"}).items():
        measure = Objective(name, direction)
        gap = choice.difference(choice.chosen, choice.reference, name)
        if gap is None or measure.loss(gap.mean) <= 0:
            continue
        before, after = (choice.means[each][name] for each in (choice.reference, choice.chosen))
        noun, verb = _noun(name), "rise" if direction == "min" else "fall"
        change = f"from {measure.text(before)} to {measure.text(after)}"
        least = (
            _NOTICEABLE_RISE_OF_THE_LONGEST_WAIT if name == "longest_wait_s" else _NOTICEABLE_RISE
        )
        if measure.text(before) == measure.text(after):
            continue
        if gap.excludes_zero or gap.ci95 is None:
            yield f"{noun} {verb}s {change}"
        elif abs(gap.mean) > least * abs(before):
            yield f"{noun} may {verb} ({change}, which could be chance)"


def _why_not(name: str, choice: ControllerChoice) -> str:
    """Return a clause on why a controller with a better mean than the chosen one is not chosen."""
    if simpler := choice.held_up_by(name):
        return (
            f", but is not yet told apart from {display_name(simpler, choice.objective)}, which is "
            "simpler and may prove as good"
        )
    if name in choice.undecided:
        return ", which could be chance"
    return ", which is so little that it counts as a tie"


def _noun(measure: str) -> str:
    """Return what a measure is called in a sentence, such as "the delay of buses"."""
    if measure.endswith("_delay_s") and "/" not in measure:
        return f"the delay of {travellers(measure.removesuffix('_delay_s'))}"
    return _MEASURE_NOUNS.get(measure, measure)


def _limits_on(measures: Sequence[str]) -> str:
    return f"the limit{'s' if measures[1:] else ''} on {join_words(list(map(_noun, measures)))}"


def _lead(name: str, other: str, choice: ControllerChoice) -> str:
    """Return one controller's difference from another, such as "0.4 s less (95% interval …)"."""
    objective, gap = choice.objective, choice.difference(name, other)
    assert gap is not None
    sign = 1 if gap.mean > 0 else -1
    words = ("more", "less")[::sign]
    lead = f"{objective.text(abs(gap.mean))} {words[0]} {objective.noun}"
    if gap.ci95 is None:
        return lead
    low, high = sorted(sign * end for end in gap.ci95)
    start = f"{objective.text(-low)} {words[1]}" if low < 0 else objective.text(low)
    return f"{lead} (95% interval: from {start} to {objective.text(high)} {words[0]})"
