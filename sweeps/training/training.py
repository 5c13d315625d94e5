"""A trial's life: iterations of PPO, with an evaluation at regular step counts."""

import math
import time
from collections import defaultdict

from sweeps.problems import Problem, Scores, mean_of
from sweeps.store.trial_files import Checkpoint, Row
from sweeps.training.messages import ACTIVITIES, Episode, Job, Report, Update, marks_passed
from sweeps.training.pool import Pool
from sweeps.training.shares import Share, share_out

REPORT_EVERY_S = 2.0
ROWS_PER_TRIAL = 60


class Crew:
    """The processes of a trial. They serve one trial after another."""

    def __init__(self, shares: list[Share], episodes: int) -> None:
        self.shares = shares
        # An evaluator holds no CPU of its own: it uses the time that the runners leave.
        bundles = [rank for rank, share in enumerate(shares) for _ in range(share.cpus)]
        places = [(rank, 0, 0.0) for rank in bundles[:episodes]]
        self.evaluators = Pool("sweeps.training.evaluator:Evaluator", places)
        places = [(rank, share.cpus, share.gpus) for rank, share in enumerate(shares)]
        alone = len(shares) == 1
        self.workers = Pool("sweeps.training.worker:Worker", [] if alone else places, here=alone)
        if not alone:
            # NCCL refuses two learners on one card.
            own_gpus = all(self.workers.all("has_gpu")) and all(share.gpus == 1 for share in shares)
            (address,) = self.workers.each("open_meeting", [(len(shares),)])
            backend = "nccl" if own_gpus else "gloo"
            ranks = range(len(shares))
            self.workers.each("meet", [(address, rank, len(shares), backend) for rank in ranks])

    def close(self) -> None:
        self.evaluators.close()
        self.workers.close()


class Training:
    def __init__(self, problem: Problem, job: Job, crew: Crew) -> None:
        self._problem, self._job, self._crew = problem, job, crew
        self._budget = job.config.budget.steps
        self._steps = self._logged_steps = job.checkpoint.steps if job.checkpoint else 0
        self._evaluated_steps = job.evaluated_steps
        self._unlogged: list[Update] = []
        self._report = Report(seconds=defaultdict(float))
        self._report.learners = crew.workers.each(
            "begin", [(problem, job, crew.shares, rank) for rank in range(len(crew.shares))]
        )

    def advance(self) -> Report:
        """Train until the next evaluation is done, or until it is time to show progress."""
        report = self._report
        deadline = time.monotonic() + (0 if report.learners else REPORT_EVERY_S)
        while not self._evaluation_due() and time.monotonic() < deadline:
            self._iterate()
        self._report = Report(seconds=defaultdict(float))
        (state,) = self._crew.workers.each("state", [()])
        report.checkpoint = Checkpoint(self._steps, state)
        if self._evaluation_due():
            report.evaluation = self._evaluate(report.checkpoint, report)
        return report

    def _iterate(self) -> None:
        ppo, shares, left = self._job.config.ppo, self._crew.shares, self._budget - self._steps
        parts = share_out(min(ppo.train_batch_size, left), len(shares))
        # Cutting the last batch short would only leave a smaller one to follow.
        may_cut = ppo.decentralized and len(shares) > 1 and left > ppo.train_batch_size
        updates: list[Update] = self._crew.workers.each(
            "train", [(max(1, part), self._steps / self._budget, may_cut) for part in parts]
        )
        if len({update.fingerprint for update in updates}) > 1:
            raise RuntimeError("The learners' weights differ after an update.")
        self._steps += min(left, updates[0].steps)
        seconds = mean_of([update.seconds for update in updates])
        for key, value in seconds.items():
            self._report.seconds[key] += value * (1 if key in ACTIVITIES else len(updates))
        self._report.minibatches += updates[0].minibatches
        metrics = mean_of([update.metrics for update in updates])
        metrics["train/batch_steps"] = updates[0].steps
        self._unlogged.append(updates[0]._replace(metrics=metrics, seconds=seconds))
        if self._passed_mark(self._logged_steps, ROWS_PER_TRIAL):
            self._report.rows.append(self._row())

    def _row(self) -> Row:
        metrics = mean_of([update.metrics for update in self._unlogged])
        seconds = mean_of([update.seconds for update in self._unlogged])
        split = {key: seconds[key] for key in ACTIVITIES if key in seconds}
        total_s = sum(split.values())
        metrics |= {f"time/{key}_share": value / total_s for key, value in split.items()}
        steps = (self._steps - self._logged_steps) / len(self._unlogged)
        metrics["speed/steps_per_s"] = steps / total_s
        self._unlogged, self._logged_steps = [], self._steps
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        return Row(self._steps, time.time(), finite)

    def _evaluate(self, checkpoint: Checkpoint, report: Report) -> Scores:
        job, evaluators = self._job, self._crew.evaluators
        wanted = [Episode("policy", seed, job.config, checkpoint.weights) for seed in job.seeds]
        calls = evaluators.start("run", [(self._problem, "score", episode) for episode in wanted])
        self._evaluated_steps = checkpoint.steps
        # Runners would idle meanwhile, so training goes on, towards the next report.
        has_runners = any(share.runners for share in self._crew.shares)
        while has_runners and not self._evaluation_due() and not evaluators.have_ended(calls):
            self._iterate()
        started = time.perf_counter()
        episodes = evaluators.results(calls)
        report.seconds["evaluation"] += time.perf_counter() - started
        report.seconds["cpu"] += sum(cpu_s for _, cpu_s in episodes)
        scores = mean_of([scores for scores, _ in episodes])
        metric = self._problem.objective.metric
        if not math.isfinite(scores[metric]):
            raise ArithmeticError(f"The evaluation's {metric} is {scores[metric]}.")
        metrics = {f"eval/{key}": value for key, value in scores.items() if math.isfinite(value)}
        report.rows.append(Row(checkpoint.steps, time.time(), metrics))
        return scores

    def _evaluation_due(self) -> bool:
        count = self._job.config.evaluation.count
        return self._steps >= self._budget or self._passed_mark(self._evaluated_steps, count)

    def _passed_mark(self, since: int, count: int) -> bool:
        now, then = (marks_passed(steps, self._budget, count) for steps in (self._steps, since))
        return now > then
