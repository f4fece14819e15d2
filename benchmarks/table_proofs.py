"""A table's radius and headroom in the SavedModel: what they cost, and attacks in raw units."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf
from common import argument_parser, print_header, print_row
from serving import certificate_cost

from crn_keras.export import to_serving
from crn_keras.export.loaded_version import LoadedVersion
from crn_keras.sklearn import CRNClassifier

ROWS, TRIES, INSIDE = 10_000, 64, 0.9999
RANDOM = np.random.default_rng(0)


class Target:
    """An export, and rows to attack. A move is in raw units, with a column for each number."""

    def __init__(self, model, table, folder):
        self.model, self.version = model, LoadedVersion(to_serving(model, folder))
        self.names, self.scales = zip(*model.encoder.column_scales().items(), strict=True)
        self.table, self.numbers = table, table[list(self.names)].to_numpy(float)
        self.answer = self.version.run(self.inputs(table))
        self.free = [name for name, amount in model.tolerance.items() if amount == "any"]
        knots = model.classifier.curves.knots.numpy().T * self.scales
        self.knots = knots + [column.mean for column in model.encoder.numeric]

    def inputs(self, table):
        return {
            name: table[name].to_numpy(float)
            if name in self.names
            else table[name].fillna("").to_numpy(object)
            for name in self.model.encoder.fields()
        }

    def moved(self, moves):
        return self.table.assign(**dict(zip(self.names, (self.numbers + moves).T, strict=True)))

    def flips(self, moves, swaps):
        """Rows with `swaps` get the free categories of other rows."""
        table = self.moved(moves)
        for name in self.free:
            table[name] = table[name].mask(swaps, RANDOM.permutation(table[name]))
        return self.version.run(self.inputs(table))["class_id"] != self.answer["class_id"]

    def ascent(self, moves):
        """Return the gradient of the best rival's lead, for a move of one standard deviation."""
        features = tf.constant(self.model.encoder.features(self.moved(moves)))
        with tf.GradientTape() as tape:
            tape.watch(features)
            scores = self.model.classifier(features)
            own = tf.one_hot(self.answer["class_id"], scores.shape[1])
            lead = tf.reduce_max(scores - 1e9 * own, axis=1) - tf.reduce_sum(scores * own, axis=1)
        return tape.gradient(lead, features).numpy().astype(float)[:, : len(self.names)]


def searches(target, edge, clipped):
    """Return each kind of search, as a generator of moves.

    `edge` turns directions into moves of the largest length allowed, and `clipped` shortens moves.
    """
    shape = target.numbers.shape

    def gradient():
        moves = np.zeros(shape)
        for stride in np.geomspace(2, 0.05, TRIES):
            yield (moves := clipped(moves + stride * edge(target.ascent(moves))))

    def knots():
        for _ in range(TRIES):
            # Only some columns, or a ball would reach no knot.
            is_moved = RANDOM.random(shape) < RANDOM.random()
            places = [
                np.searchsorted(*pair)
                for pair in zip(target.knots.T, target.numbers.T, strict=True)
            ]
            near = (np.transpose(places) + RANDOM.integers(-3, 3, shape)).clip(
                0, len(target.knots) - 1
            )
            yield clipped(is_moved * (np.take_along_axis(target.knots, near, 0) - target.numbers))

    return {
        "Corners": (edge(RANDOM.choice([-1, 1], shape)) for _ in range(TRIES)),
        "Knots": knots(),
        "Random points": (
            edge(RANDOM.normal(size=shape)) * RANDOM.random(shape) for _ in range(TRIES)
        ),
        "Gradient": gradient(),
    }


def in_box(target, share):
    amounts = [target.model.tolerance[name] for name in target.names]
    widths = np.column_stack(
        [
            np.abs(values) * float(amount[:-1]) / 100
            if isinstance(amount, str)
            else np.full(len(values), amount)
            for amount, values in zip(amounts, target.numbers.T, strict=True)
        ]
    )
    widths *= share * target.answer["headroom"][:, None]
    return searches(
        target, lambda way: np.sign(way) * widths, lambda move: move.clip(-widths, widths)
    )


def in_ball(target, share):
    radii = share * target.answer["radius"][:, None]

    def length(rows):
        return np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300

    return searches(
        target,
        lambda way: way / length(way) * radii * target.scales,
        lambda move: move * np.minimum(1, radii / length(move / target.scales)),
    )


def attack(target):
    print_header("Proof", "Search", "Rows proven", "Broken", "Flipped at four times the proof")
    for proof, searches_at in (("headroom", in_box), ("radius", in_ball)):
        is_proven = target.answer[proof] > 0
        swaps = is_proven & (proof == "headroom")
        inside, beyond = searches_at(target, INSIDE), searches_at(target, 4)
        for name in inside:
            counts = (
                np.any([target.flips(moves, swaps) for moves in search[name]], axis=0)[
                    is_proven
                ].sum()
                for search in (inside, beyond)
            )
            print_row(proof, name, is_proven.sum(), *counts)


def main():
    table = pd.read_parquet(argument_parser(__doc__).parse_args().data / "suite/adult.parquet")
    table = table.sample(frac=1, random_state=0)
    labels = table.pop(table.columns[-1])
    words = list(table.select_dtypes(exclude="number"))
    table[words] = table[words].astype(object)
    tolerance = dict.fromkeys(table.select_dtypes("number"), "5%") | {"age": 2, "race": "any"}
    classifier = CRNClassifier(tolerance=tolerance, random_state=0)
    model = classifier.fit(table[ROWS:], labels[ROWS:]).model_
    with tempfile.TemporaryDirectory() as name:
        target = Target(model, table[:ROWS], Path(name) / "export")
        certificate_cost(model, target.inputs(target.table), Path(name))
        attack(target)


if __name__ == "__main__":
    main()
