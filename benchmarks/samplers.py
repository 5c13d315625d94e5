"""Measure what a suggestion costs, and whether the bound on what a sampler sees harms a search."""

import argparse
import dataclasses
import statistics
import time

import numpy as np

from benchmarks.figures import spread
from sweeps.search import samplers
from sweeps.search.memo import Memo
from sweeps.storage.records import COMPLETE, TrialRecord
from tests.helpers.fake_sweep import protocol_of

KEYS = ("ppo.gamma", "ppo.lambda_", "ppo.clip_param", "ppo.entropy_coeff")
LOW, HIGH = 0.01, 0.99
BEST = np.array([0.2, 0.7, 0.4, 0.85])
NOISE = 0.01


def excess(params):
    """Return by what fraction a setting's true score is worse than the best: a rippled bowl."""
    gaps = np.array([params[key] for key in KEYS]) - BEST
    return float((2 * gaps**2 + 0.05 * np.sin(10 * gaps) ** 2).sum())


def ended(number, params, random):
    """Return the replicates of a setting whose one trial has ended with a noisy score."""
    score = 10 * (1 + excess(params) + random.normal(0, NOISE))
    return [TrialRecord(number, params, state=COMPLETE, objective=score)]


def suggester(sampler, seed=0):
    """Return a function that suggests the next setting, given the earlier ones."""
    space = " ".join(f"{key}=interval({LOW},{HIGH})" for key in KEYS)
    protocol, memo = protocol_of(f"{space} search={sampler} seed={seed}"), Memo()
    return lambda tried: samplers.suggest(protocol.definition, protocol.objective, tried, memo)


def suggestion_s(sampler, trials):
    """Return the CPU time of a suggestion after this many random settings."""
    suggest, random = suggester(sampler), np.random.default_rng(0)
    points = random.uniform(LOW, HIGH, (trials, len(KEYS))).tolist()
    tried = [ended(n, dict(zip(KEYS, at, strict=True)), random) for n, at in enumerate(points)]
    times_s = []
    for number in range(trials, trials + 4):
        started = time.process_time()
        tried.append(ended(number, suggest(tried), random))
        times_s.append(time.process_time() - started)
    return statistics.median(times_s[1:])


def search(sampler, trials, seed):
    """Return the mean true excess, in per cent, of the five settings that score best."""
    suggest, random, tried = suggester(sampler, seed), np.random.default_rng(seed), []
    for number in range(trials):
        tried.append(ended(number, suggest(tried), random))
    best = sorted(tried, key=lambda replicates: replicates[0].objective)[:5]
    return 100 * statistics.fmean(excess(record.params) for (record,) in best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", default=["tpe", "cmaes", "gp"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--times-the-bound", type=float, default=2)
    arguments = parser.parse_args()
    for name in arguments.samplers:
        costs = ", ".join(f"{suggestion_s(name, n):.3f} at {n}" for n in (100, 1000, 3000))
        print(f"{name}: CPU s for a suggestion: {costs}", flush=True)
        spec = samplers.SAMPLERS[name]
        trials = round(arguments.times_the_bound * spec.most_seen)
        for seen in (spec.most_seen, trials) if arguments.seeds else ():
            samplers.SAMPLERS[name] = dataclasses.replace(spec, most_seen=seen)
            found = [search(name, trials, seed) for seed in range(arguments.seeds)]
            print(f"{name} sees {seen} of {trials}: {spread(found)}% above the best", flush=True)


if __name__ == "__main__":
    main()
