"""How many failed registrations the quality checks catch, how many good ones they flag, and what they cost.

Usage: python -m tests.benchmarks.failures {fit,report,time} DATA --cache DIR --greedy-python PYTHON --niftyreg BIN

`fit` prints the constants of `quality/checks.py`, from the training splits. `report` and `time` use the test splits.
Runs and measurements are kept in the cache, so a study can be stopped and continued, and a refit takes seconds.
Delete the cache's `.runs` files after a change to the solver, and its others after a change to the checks.

A run has failed if its mean error is over 5 mm, if its Dice is 0.2 below the median of its set's ordinary runs, or if
its scans are unrelated. All others are good, but for flipped headers that the truth does not show: those are left out.
"""

import argparse
import collections
import pickle
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rankreg.preprocessing.scan import Scan
from rankreg.quality.checks import Inspection, Signs
from scipy.optimize import minimize

from tests.benchmarks.failure_runs import run_files, store

FAILED_DICE = 0.2
GLANCED = [name for name in Signs._fields if name not in Signs._field_defaults]
SUSPECTED, FLAGGED = 0.1, 0.03  # the shares of ordinary good runs, and of all good runs, that the thresholds pass on


class Row(NamedTuple):
    name: str  # of the set
    kind: str
    badness: float  # over 1 is a failure
    measured: Any

    @property
    def failed(self):
        return self.badness > 1


def rows_of(options, measure):
    """What `measure` gives for each run."""
    found = []
    for name, file in run_files(options):
        kept = file.with_suffix(f".{measure.__name__}")
        if not kept.exists():
            runs = pickle.loads(file.read_bytes())
            store(kept, [(run.kind, run.pair.labels is not None, run.score, measure(run)) for run in runs])
        found += [(name, *each) for each in pickle.loads(kept.read_bytes())]
    ordinary = collections.defaultdict(list)
    for name, kind, _, score, _ in found:
        if kind == "ordinary":
            ordinary[name].append(score)
    rows = []
    for name, kind, is_dice, score, measured in found:
        badness = np.inf if score is None else score
        if is_dice:
            badness = (np.median(ordinary[name]) - score) / FAILED_DICE
        rows.append(Row(name, kind, badness, measured))
    return [row for row in rows if row.failed or row.kind != "flipped header"]


def inspected(run):
    return Inspection(Scan.of([run.pair.fixed]), Scan.of([run.pair.moving]), run.solution)


def signs(run):
    """With whether a limit alone fails the run. None if the scans hardly overlap."""
    inspection = inspected(run)
    if inspection.hardly_overlaps:
        return None
    return tuple(inspection.signs), inspection.is_too_distorted or inspection.is_unrelated


def findings(run):
    return [finding.check for finding in inspected(run).findings()]


def seconds(run):
    """Of the processor: for an ordinary registration of images in memory, and for its checks."""
    if run.kind != "ordinary":
        return None
    began = time.process_time()
    result = run.pair.register()
    between = time.process_time()
    _ = result.findings
    return between - began, time.process_time() - between


def logistic_weights(values, failed, names):
    """For the named signs; the others get 0."""
    used = np.isin(Signs._fields, names)
    scale = values[:, used].std(0)
    scaled, sides = (values[:, used] - values[:, used].mean(0)) / scale, np.where(failed, 1, -1)

    def loss(w):
        return np.logaddexp(0, -sides * (scaled @ w[1:] + w[0])).sum() + w[1:] @ w[1:] / 2

    weights = np.zeros(len(used))
    weights[used] = minimize(loss, np.zeros(used.sum() + 1)).x[1:] / scale
    return weights.round(1)


def fit(options):
    rows = [row for row in rows_of(options, signs) if row.measured]
    values, past_a_limit = (np.array([row.measured[part] for row in rows]) for part in (0, 1))
    failed = np.array([row.failed for row in rows])
    ordinary = ~failed & [row.kind == "ordinary" for row in rows]
    usual = np.median(values[ordinary], 0).round(2)
    values = values - usual
    first = logistic_weights(values, failed, GLANCED)
    suspicious = np.quantile(values[ordinary] @ first, 1 - SUSPECTED).round(2)
    # Scans may rightly overlap in part, so that is a reason to look again, and never one to fail.
    second = logistic_weights(values, failed, [name for name in Signs._fields if name != "uncovered"])
    scores = np.where(values @ first > suspicious, values @ second, -np.inf)
    scores[past_a_limit] = np.inf
    threshold = np.quantile(scores[~failed], 1 - FLAGGED, method="higher").round(2)
    print(f"USUAL = Signs{tuple(usual.tolist())}")
    print(f"SUSPICION_WEIGHTS, SUSPICIOUS = Signs{tuple(first[: len(GLANCED)].tolist())}, {suspicious}")
    print(f"FAILURE_WEIGHTS, FAILED = Signs{tuple(second.tolist())}, {threshold}")
    for most in (0.025, 0.05, 0.1, 0.2):
        caught = np.mean(scores[failed] > np.quantile(scores[~failed], 1 - most, method="higher"))
        print(f"With {most:.1%} of the good runs flagged, {caught:.0%} of the failures are caught")


def flagged(rows):
    count = sum(bool(row.measured) for row in rows)
    return f"{count} of {len(rows)} ({count / len(rows):.0%})" if rows else "none"


def print_table(heading, groups):
    print(f"\n| {heading} | failures caught | good runs flagged |\n|---|---|---|")
    for name, rows in groups.items():
        failed, good = [row for row in rows if row.failed], [row for row in rows if not row.failed]
        print(f"| {name} | {flagged(failed)} | {flagged(good)} |")


def grouped(rows, field):
    groups = collections.defaultdict(list)
    for row in rows:
        groups[getattr(row, field)].append(row)
    return groups


def report(options):
    rows = rows_of(options, findings)
    print_table("set", grouped(rows, "name") | {"all": rows})
    clear = [row for row in rows if not 0.5 < row.badness < 2]
    print_table("run", grouped(rows, "kind") | {"all over twice the limit, or within half of it": clear})
    for kind, each in grouped(rows, "kind").items():
        print(f"{kind}, named as:", dict(collections.Counter(check for row in each for check in row.measured)))


def timing(options):
    rows = [row for row in rows_of(options, seconds) if row.measured]
    print("| set | median | mean | runs over 25% |\n|---|---|---|---|")
    for name, each in (grouped(rows, "name") | {"all": rows}).items():
        shares = np.array([row.measured[1] / row.measured[0] for row in each])
        print(f"| {name} | {np.median(shares):.1%} | {shares.mean():.1%} | {np.sum(shares > 0.25)} of {len(shares)} |")


if __name__ == "__main__":
    jobs = {"fit": fit, "report": report, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, help="the folder that holds each data set's folder")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--greedy-python", required=True, help="a Python that has picsl-greedy")
    parser.add_argument("--niftyreg", type=Path, required=True, help="the folder of reg_aladin")
    options = parser.parse_args()
    options.split = "train" if options.job == "fit" else "test"
    jobs[options.job](options)
