"""Whether a run's figures are borne out by new data, on made-up tables whose truth is known."""

import functools
import itertools
import pkgutil
import tempfile
import time

import numpy as np
import pandas as pd
from common import print_header, print_row, run_parts, timed

from crn_keras import data, workflow
from crn_keras.data.drift import Drift
from crn_keras.workflow.splitting import training_and_test

SEEDS, ROWS, FRESH_ROWS, NUMBERS = range(20), 2000, 20_000, 16
# The steps that make the figures honest, by where they are called from.
ADDED = (
    *("training.training_and_test", "choosing.decision_for", "baselines.decide"),
    *("evaluation.Drift.count", "evaluation.scoring.scores", "splitting.Encoder.learn_profile"),
    *(f"explaining.{name}" for name in ("giveaway_columns", "column_importance", "column_effects")),
    *("charts.ranking_charts", "charts.effect_charts", "report._render"),
)


def table_of(x, lean, random, **others):
    is_yes = random.logistic(size=len(x)) < lean
    table = pd.DataFrame(x.round(3)).add_prefix("x")
    plan = random.choice(["basic", "plus", "gold"], len(x))
    return table.assign(plan=plan, **others, label=np.where(is_yes, "yes", "no"))


def independent(rows, random, is_fresh=False, base=0.0):
    x = random.standard_normal((rows, NUMBERS))
    x[:, 5] = np.exp(x[:, 5])
    return table_of(x, base + 2 * x[:, 0] + x[:, 1] * x[:, 2], random)


def repeats(rows, random, is_fresh=False):
    """Each row is there five times on average."""
    once = independent(rows if is_fresh else rows // 5, random)
    return once if is_fresh else once.sample(rows, replace=True, random_state=random)


def groups(rows, random, is_fresh=False):
    """Ten rows of each customer are alike, and share a leaning that no column shows."""
    customer = np.arange(rows) // 10
    x = random.standard_normal((rows // 10, NUMBERS))[customer] + 0.1 * random.standard_normal(
        (rows, NUMBERS)
    )
    leaning = 3 * random.standard_normal(rows // 10)[customer]
    return table_of(x, 2 * x[:, 0] + leaning, random, who=[f"C{number}" for number in customer])


def drift(rows, random, is_fresh=False):
    """The boundary turns by 60 degrees through the file, and goes on for a tenth as long again."""
    day = 1 + 0.1 * random.random(rows) if is_fresh else random.random(rows)
    x, angle = random.standard_normal((rows, NUMBERS)), np.pi / 3 * day
    return table_of(x, 3 * (np.cos(angle) * x[:, 0] + np.sin(angle) * x[:, 1]), random, day=day)


def outcome(make, seed, **options):
    """Return a default run's figures on its test rows, and those on fresh ones."""
    random, settings = np.random.default_rng(seed), workflow.Settings(seed=seed, **options)
    training, test, _ = training_and_test(data.load(make(ROWS, random)), settings)
    model, fresh = workflow.fit_predictor(training, settings), make(FRESH_ROWS, random, True)
    return model, workflow.evaluate(model, test), data.load(fresh).train


def coverage(folder):
    print_header("Rows", "Intervals that cover", "Mean width", "Reported", "Fresh")
    for make, options in ((repeats, {}), (groups, {"group": "who"}), (drift, {"time": "day"})):
        found = []
        for seed in SEEDS:
            model, metrics, fresh = outcome(make, seed, **options)
            low, high = metrics["intervals"]["accuracy"]
            truth = workflow.evaluate(model, fresh)["accuracy"]
            found.append([low <= truth <= high, high - low, metrics["accuracy"], truth])
        covered, *means = np.mean(found, axis=0)
        count = f"{covered * len(SEEDS):.0f} of {len(SEEDS)}"
        print_row(make.__name__, count, *(f"{mean:.1%}" for mean in means))


def recall(folder):
    """One row in nine is positive."""
    make, found, warnings = functools.partial(independent, base=-3.5), [], []
    for seed in SEEDS:
        model, _, fresh = outcome(make, seed, positive="yes", recall=0.9)
        metrics = workflow.evaluate(model, fresh)
        unfamiliar = metrics["unfamiliar_rows"] / FRESH_ROWS
        found.append(
            [metrics["classes"]["yes"]["recall"], metrics["calibration_error"], unfamiliar]
        )
        for size, start in itertools.product((10, 30, 100, 2000), range(0, 10_000, 2000)):
            warnings.append(
                bool(Drift(model.encoder).count(fresh.x[start:][:size]).moved_columns())
            )
    recalls, errors, unfamiliar = np.transpose(found)
    print_header("Recall", "Its spread", "Calibration error", "Unfamiliar", "Files with a warning")
    shares = recalls.mean(), recalls.std(ddof=1), errors.mean(), unfamiliar.mean()
    print_row(*(f"{share:.2%}" for share in shares), f"{sum(warnings)} of {len(warnings)}")


def cost(folder):
    """The share of `workflow.train` that the splits, figures, checks and charts take."""
    spent, depth = [], [0]

    def counted(function):
        def wrapper(*args, **kwargs):
            start, depth[0] = time.perf_counter(), depth[0] + 1
            result = function(*args, **kwargs)
            depth[0] -= 1
            spent.append(0 if depth[0] else time.perf_counter() - start)
            return result

        return wrapper

    for name in ADDED:
        path, _, attribute = f"crn_keras.workflow.{name}".rpartition(".")
        owner = pkgutil.resolve_name(path)
        setattr(owner, attribute, counted(getattr(owner, attribute)))
    print_header("Rows", "Seconds", "Added")
    for rows in (1000, 20_000, 200_000):
        spent.clear()
        with tempfile.TemporaryDirectory() as scratch:
            independent(rows, np.random.default_rng(0), base=-3.5).to_csv(f"{scratch}/a.csv")
            seconds = timed(workflow.train, f"{scratch}/a.csv", f"{scratch}/run")[0]
        print_row(f"{rows:,}", f"{seconds:.1f}", f"{sum(spent) / (seconds - sum(spent)):.1%}")


if __name__ == "__main__":
    run_parts(__doc__, coverage, recall, cost)
