"""All that a run finds out on its test rows: `metrics.json`, and what the pages draw."""

from typing import Any, NamedTuple

import numpy as np

from crn_keras.certification import minimum_norm_attack
from crn_keras.data import Examples
from crn_keras.numerics.blocks import RowStore, blocks_of
from crn_keras.workflow import evaluation, explaining
from crn_keras.workflow.baselines import baselines
from crn_keras.workflow.choosing import Finished
from crn_keras.workflow.evaluation import Exam, Predictions
from crn_keras.workflow.shown_rows import nearest_images
from crn_keras.workflow.splitting import Parts

_ATTACKED_ROWS = 1000
# An attack on one image costs a convolutional network as much as training on fifty.
_ATTACKED_IMAGES = 200


class Findings(NamedTuple):
    """`neighbours` are a few test images beside what an attack made of them."""

    metrics: dict[str, Any]
    test: Examples
    features: RowStore
    predictions: Predictions
    neighbours: list[dict]


def findings_of(finished: Finished, parts: Parts, features: RowStore) -> Findings:
    """`features` are those of the test rows."""
    model, training, test = finished.model, finished.trained_on, parts.test
    predictions = evaluation.predict_features(model, blocks_of(features, 2**22))
    metrics, exam = evaluation.summarise(model, predictions, test, features), Exam(model, test)
    answers = baselines(training, features, model.encoder.categories, finished.goal)
    others = {name: exam.scores(*each) for name, each in answers.items()}
    metrics |= {
        "baselines": {name: each["accuracy"] for name, each in others.items()},
        "baseline_figures": {
            name: {key: each[key] for key in each["intervals"]} for name, each in others.items()
        },
        "decision": finished.decision,
        "repeated_rows": parts.repeated,
        "giveaway_columns": explaining.giveaway_columns(model.encoder, training),
        "column_importance": explaining.column_importance(model, features),
    }
    if predictions.radius is None:
        return Findings(metrics, test, features, predictions, [])

    most_rows = _ATTACKED_IMAGES if "image_shape" in finished.chosen else _ATTACKED_ROWS
    rows = np.random.default_rng(0).permutation(len(test))[:most_rows]
    radius, right = predictions.radius[rows], (predictions.class_id == exam.truth)[rows]
    x, movable = features[rows], model.encoder.movable_features()
    found = minimum_norm_attack(model.classifier, x, steps=10, rivals=2, movable=movable)

    def standing(key: str, proven: float) -> float:
        """The sample only says what share of the right but unproven rows stand."""
        is_open = right & (radius <= float(key))
        share = np.sum(is_open & (found.distance > float(key))) / max(1, is_open.sum())
        return float(proven + share * (metrics["accuracy"] - proven))

    metrics["attack"] = {
        "rows": len(rows),
        "tightness": float(np.median(radius / np.maximum(found.distance, 1e-300))),
        "accuracy": {key: standing(key, v) for key, v in metrics["certified_accuracy"].items()},
    }
    neighbours = nearest_images(model, x, right, radius, found)
    return Findings(metrics, test, features, predictions, neighbours)
