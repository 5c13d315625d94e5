"""Compare the policy that `sweep=city` delivers with the best tuned baseline, on unseen traffic."""

import argparse
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.networks import BUDGET_CURVES, DEVELOPMENT, HELD_OUT, config_of, congested_scale
from benchmarks.training import composed
from sweeps.config.formatting import settings
from sweeps.evaluation.verdict_text import BEFORE_FINE_TUNING
from sweeps.storage.result import Result

COLUMNS = (
    *("Network", "Scale", "Existing plan", "Best baseline", "Its tuning, episodes", "Policy"),
    *("Gain over the best baseline", "Gain from fine-tuning", "CPU minutes"),
)
BUDGET_FACTORS = (0.25, 1, 4)


def busy_minutes():
    """Return the CPU time of the whole machine so far, since Ray's processes are not children."""
    times = psutil.cpu_times()
    return (times.user + times.nice + times.system) / 60


def sweep(name, scale, output, factor=1):
    """Run or resume `sweep=city`, and return its result and the CPU minutes that this took.

    With another `factor` on `finetune.episodes`, it extends the default sweep, and so shares its
    trials. It then tunes only the baseline that did best in the default sweep.
    """
    label = f"{name}-{scale:g}"
    overrides = [f"{key}={value}" for key, value in settings(config_of(name, scale), True).items()]
    overrides.append("sweep=city")
    if factor != 1:
        episodes = round(factor * composed("sweep=city").finetune.episodes)
        default = Result.load(output / label / "result.json")
        skipped = set(default.baselines) - {"existing", best_baseline(default).against}
        overrides = [f"extends={label}", f"finetune.episodes={episodes}"]
        overrides.append(f"baselines.skip=[{','.join(sorted(skipped))}]")
        label = f"{label}x{factor}"
    command = [sys.executable, "-m", "sweeps", "run", *overrides, f"name={label}"]
    before = busy_minutes()
    subprocess.run([*command, f"output_dir={output}"], check=True, stdout=sys.stderr)
    return Result.load(output / label / "result.json"), busy_minutes() - before


def best_baseline(result):
    """Return the policy's comparison with the baseline that did best in the finals."""
    return min((c for c in result.verdict.comparisons if c.baseline), key=lambda each: each.mean)


def percent(comparison):
    """Format a paired gain as a percentage, in bold if its interval excludes zero."""
    gain, high = (100 * s / comparison.mean for s in (comparison.gain, comparison.gain_ci95[1]))
    text = f"{gain:+.1f} ± {high - gain:.1f}%"
    return text if comparison.outcome == "unclear" else f"**{text}**"


def print_row(name, scale, result, minutes):
    best = best_baseline(result)
    before = [c for c in result.verdict.comparisons if c.against == BEFORE_FINE_TUNING]
    cells = [
        *(name, f"{scale:g}", f"{result.baselines['existing'].mean:.1f}"),
        *(f"{best.mean:.1f}, {best.against}", str(result.baselines[best.against].tuning_episodes)),
        *(f"{result.policy.mean:.1f}", percent(best), percent(before[0]) if before else "none"),
        f"{minutes:.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def plot_budgets(results, path):
    """Draw the policy's and the best baseline's delay against the budget, for each network."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(results), figsize=(9, 3.4), layout="constrained")
    for axis, (title, row) in zip(axes, results.items(), strict=True):
        episodes = [result.finetune.budget for result in row]
        baselines = [best_baseline(result) for result in row]
        axis.plot(episodes, [each.mean for each in baselines], "k--s", label="best tuned baseline")
        errors = [each.gain_ci95[1] - each.gain for each in baselines]
        delays = [result.policy.mean for result in row]
        axis.errorbar(episodes, delays, errors, fmt="-o", capsize=3, label="the policy")
        axis.set(title=title, xscale="log", xlabel="finetune.episodes", ylabel="mean delay, s")
        axis.set_xticks(episodes, map(str, episodes))
        axis.minorticks_off()
    axes[0].legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=DEVELOPMENT)
    parser.add_argument("--kept", action="store_const", const=HELD_OUT, dest="networks")
    parser.add_argument("--normal", action="store_true", help="normal demand, not congestion")
    parser.add_argument("--budgets", action="store_true", help="plot the delay against the budget")
    parser.add_argument("--output", type=Path, default=Path("runs/city-benchmark"))
    args = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    results = {}
    for name in BUDGET_CURVES if args.budgets else args.networks:
        scale, by_factor = 1.0 if args.normal else congested_scale(name), {}
        for factor in sorted(BUDGET_FACTORS, key=lambda f: f != 1) if args.budgets else [1]:
            by_factor[factor], minutes = sweep(name, scale, args.output, factor)
            print_row(name, scale, by_factor[factor], minutes)
        results[f"{name} at {scale:g} times its demand"] = [by_factor[f] for f in sorted(by_factor)]
    if args.budgets:
        plot_budgets(results, args.output / "budgets.png")


if __name__ == "__main__":
    main()
