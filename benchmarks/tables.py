"""`CRNClassifier` beside CatBoost, LightGBM and logistic regression, all at their defaults.

Each fit has one core. Ratios are to CatBoost on the same split, as geometric means.
"""

import multiprocessing
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import table_suites
from common import one_core_workers, print_header, print_row, run_parts
from sklearn import compose, impute, linear_model, metrics, pipeline, preprocessing
from sklearn.model_selection import train_test_split

SPLITS = 3
# In standard deviations.
RADIUS = TOLERANCE = 0.1
# Added before a ratio is taken, so that a table that everyone solves does not decide it.
FLOORS = pd.Series({"error": 0.5, "log loss": 0.01, "AUC gap": 0.1})


def catboost(x):
    from catboost import CatBoostClassifier

    words = list(x.select_dtypes("category"))
    cores = os.process_cpu_count()
    return CatBoostClassifier(
        cat_features=words, verbose=0, thread_count=cores, allow_writing_files=False
    )


def lightgbm(x):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1, n_jobs=1)


def logistic(x):
    filled = impute.SimpleImputer(strategy="median", add_indicator=True)
    numbers = pipeline.make_pipeline(filled, preprocessing.StandardScaler())
    columns = compose.make_column_transformer(
        (numbers, list(x.select_dtypes("number"))),
        remainder=preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    return pipeline.make_pipeline(columns, linear_model.LogisticRegression(max_iter=1000))


def crn(x, **options):
    from crn_keras.sklearn import CRNClassifier

    return CRNClassifier(random_state=0, **options)


def tolerance_for(x):
    return (TOLERANCE * x.select_dtypes("number").std()).fillna(0).to_dict() or None


def crn_for_accuracy(x):
    return crn(x, radius=0)


def crn_for_tolerance(x):
    return crn(x, tolerance=tolerance_for(x))


MODELS = {
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "Logistic regression": logistic,
    "CRN, `radius=0`": crn_for_accuracy,
    "CRN": crn,
    "CRN, `tolerance`": crn_for_tolerance,
}


def split(table, seed):
    x = table.iloc[:, :-1].dropna(axis=1, how="all")
    words = list(x.select_dtypes(exclude="number"))
    x[words] = x[words].astype(object).fillna("missing").astype(str).astype("category")
    # LightGBM refuses some characters in names.
    x.columns = [f"c{number}" for number in range(x.shape[1])]
    y = pd.factorize(table.iloc[:, -1], sort=True)[0]
    return train_test_split(x, y, test_size=0.25, random_state=seed, stratify=y)


def measure(make, x, x_test, y, y_test):
    warnings.simplefilter("ignore")
    model = make(x)
    start, wall = time.process_time(), time.perf_counter()
    model.fit(x, y)
    found = {"seconds": time.process_time() - start, "wall": time.perf_counter() - wall}
    found["GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    shares = model.predict_proba(x_test).astype(float).clip(1e-7)
    shares /= shares.sum(axis=1, keepdims=True)
    right = shares.argmax(axis=1) == y_test
    auc = metrics.roc_auc_score(y_test, shares[:, 1] if y.max() == 1 else shares, multi_class="ovr")
    found |= {"error": 100 * np.mean(~right), "AUC gap": 100 * (1 - auc)}
    found["log loss"] = metrics.log_loss(y_test, shares)
    if hasattr(model, "certify") and (tolerance := tolerance_for(x)):
        found["certified"] = np.mean(right & (model.certify(x_test).radius > RADIUS))
        found["within"] = np.mean(right & (model.headroom(x_test, tolerance) >= 1))
    return found


def measure_all(tables, models, seeds):
    """Return a row for each model, table and split."""
    with one_core_workers() as workers:
        jobs = {
            (model, name, seed): workers.submit(measure, make, *split(table, seed))
            for model, make in models.items()
            for name, table in tables.items()
            for seed in seeds
        }
        return pd.DataFrame({key: job.result() for key, job in jobs.items()}).T.sort_index()


def percent(share):
    return "" if np.isnan(share) else f"{share:.1%}"


def compare(tables):
    found = measure_all(tables, MODELS, range(SPLITS))
    scores = np.log(found[FLOORS.index] + FLOORS)
    gaps = {model: scores.loc[model] - scores.loc["CatBoost"] for model in MODELS}
    print_header("Model", *FLOORS.index, "Certified", "Within tolerance", "Processor seconds")
    for model, gap in gaps.items():
        proven = found.loc[model, ["certified", "within"]].mean()
        print_row(
            model,
            *(f"{ratio:.3f}" for ratio in np.exp(gap.mean())),
            *map(percent, proven),
            f"{found.loc[model, 'seconds'].sum() / SPLITS:.0f}",
        )
    ours = [model for model in MODELS if model.startswith("CRN")]
    columns = "Certified", "Within tolerance", "Seconds", "CatBoost's"
    print_header("Table", *(f"Log loss: {model}" for model in ours), *columns)
    for name in tables:
        mean = {model: found.loc[model].loc[name].mean() for model in MODELS}
        print_row(
            name,
            *(f"{np.exp(gaps[model].loc[name, 'log loss'].mean()):.2f}" for model in ours),
            percent(mean["CRN"]["certified"]),
            percent(mean["CRN, `tolerance`"]["within"]),
            *(f"{mean[model]['seconds']:.1f}" for model in ("CRN", "CatBoost")),
        )


def suite(folder):
    compare(table_suites.from_folder(folder / "suite"))


def own(folder):
    compare(table_suites.from_r())


def _measure_made_up(make, rows, columns):
    table = table_suites.made_up(rows + 20_000, columns)
    y = table.pop("label").to_numpy()
    return measure(make, table[:rows], table[rows:], y[:rows], y[rows:])


def sizes(folder):
    """Each fit has all cores, in a new process."""
    print_header("Rows x columns", "Model", "Seconds", "Processor seconds", "Peak GB", "Log loss")
    for rows, columns in ((1000, 20), (100_000, 50), (1_000_000, 50)):
        for model in ("CatBoost", "CRN"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
                found = worker.submit(_measure_made_up, MODELS[model], rows, columns).result()
            cells = (f"{found[name]:.1f}" for name in ("wall", "seconds", "GB"))
            print_row(f"{rows:,} x {columns}", model, *cells, f"{found['log loss']:.3f}")


if __name__ == "__main__":
    run_parts(__doc__, suite, own, sizes)
