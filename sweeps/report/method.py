"""This module describes how a sweep's results were made, as a paragraph for a paper."""

from collections.abc import Iterator, Sequence

from sweeps.evaluation.verdict_text import display_name, join_words
from sweeps.report.text import count
from sweeps.storage.definition import StoredDefinition
from sweeps.storage.result import Result
from sweeps.training import seeds

_PRODUCTS = {
    "traffic-sweeps": "traffic-sweeps",
    "eclipse-sumo": "SUMO",
    "ray": "Ray",
    "torch": "PyTorch",
    "optuna": "Optuna",
    "python": "Python",
}


def method_paragraph(result: Result, stored: StoredDefinition) -> str:
    """Return the sweep's versions, scenario, budgets, seeds and intervals as one paragraph."""
    return " ".join(
        (*_versions(stored), *_training(result, stored), *_tuning(result), *_scoring(result))
    )


def _versions(stored: StoredDefinition) -> Iterator[str]:
    """Yield a sentence on the software that began the sweep, and one on any that it changed to."""
    first, *later = stored.versions
    products = [f"{name} {first[key]}" for key, name in _PRODUCTS.items() if key in first]
    yield f"The results were made with {join_words(products)}."
    changed = {
        f"{name} {each[key]}": None
        for each in later
        for key, name in _PRODUCTS.items()
        if each.get(key, first.get(key)) != first.get(key)
    }
    if changed:
        yield f"The sweep was continued with {join_words(list(changed))}."


def _training(result: Result, stored: StoredDefinition) -> Iterator[str]:
    """Yield sentences on the scenario, the search and what followed it."""
    definition, budget = stored.definition, result.budget
    config, objective = definition.config, result.objective
    yield f"The scenario was {result.scenario}."
    trainer = f"RLlib, configured by {config.rllib.config}" if config.rllib.config else "PPO"
    start = "" if not any(definition.inits) else ", starting from an initial policy"
    yield (
        f"Policies were trained with {trainer}{start}, in {count(len(result.trials), 'trial')} of "
        f"up to {budget.steps:,} steps ({sum(each.steps for each in result.trials):,} in all), to "
        f"{'minimise' if objective.direction == 'min' else 'maximise'} {objective.metric}."
    )
    if definition.searched:
        space = join_words([f"{key} ({each})" for key, each in definition.searched.items()])
        search = config.search
        sampler = f"search.sampler={search.sampler} and search.pruner={search.pruner}"
        yield f"The search covered {space}, with {sampler}."
    seed = definition.space["seed"] if definition.is_replicated else config.seed
    traffic = _seeds(seeds.search_traffic_seeds(config))
    yield f"The sweep's seed was {seed}, and the trials were evaluated on {traffic}."
    if result.finetune:
        episodes = count(result.finetune.episodes, "episode")
        yield f"The best policy was then fine-tuned with CMA-ES for {episodes}."
    elif result.verdict:
        judged = "the best of its policies on the search's traffic seeds"
        yield (
            f"The winning setting was trained again with {result.verdict.training_seeds} new "
            "training seeds, and the learned policy's figures are "
            f"{f'those of {judged}' if result.policy else 'means over these runs'}."
        )


def _tuning(result: Result) -> Iterator[str]:
    """Yield a sentence on how long each baseline was tuned, if any was."""
    tuned = [
        f"{display_name(name, result.objective)} for {count(each.tuning_episodes, 'episode')}"
        for name, each in result.baselines.items()
        if each.tuning_episodes
    ]
    yield f"Baselines were tuned: {join_words(tuned)}." if tuned else "No baseline was tuned."


def _scoring(result: Result) -> Iterator[str]:
    """Yield sentences on the finals' seeds, and on how the intervals were made."""
    if not result.verdict:
        yield (
            "There were no finals, so the scores come from the traffic seeds that also chose the "
            "best setting, and favour it. The 95% intervals come from Student's t distribution."
        )
        return
    traffic = _seeds(next(iter(result.baselines.values())).seeds)
    yield f"All controllers were scored on {traffic}, which no training or tuning had used."
    if result.seed_matters:
        yield (
            "A single controller's intervals are 95% intervals from Student's t distribution over "
            "those seeds, and differences are paired by seed."
        )
    else:
        yield "Every traffic seed gave the same episode, so no interval covers varying traffic."
    if result.verdict.training_seeds > 1:
        yield (
            "A setting's intervals also cover the training seeds, by a two-way analysis of "
            "variance, and are corrected for the number of finalists (Bonferroni) and for stopping "
            "early."
        )
    shown = "its mean was better"
    if result.seed_matters:
        shown = "the interval of its gain lay above zero, or it won on all of at least five seeds"
    yield (
        f"A controller counted as better than another if {shown}. It replaced a simpler one in the "
        "recommendation if it was better than all simpler ones, or than that one by over 10% on "
        "every seed, unless the gain was within the margin for a tie."
    )


def _seeds(numbers: Sequence[int]) -> str:
    """Return a phrase for consecutive traffic seeds, such as "5 traffic seeds (1 to 5)"."""
    span = f"{numbers[0]} to {numbers[-1]}" if numbers[1:] else numbers[0]
    return f"{count(len(numbers), 'traffic seed')} ({span})"
