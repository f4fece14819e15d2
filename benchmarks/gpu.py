"""Check soundness, export and speed on this machine's GPU, on the backend in KERAS_BACKEND.

It needs no data, and ends with status 1 if a check fails.
"""

import argparse
import functools
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from common import print_header, print_row, timed
from keras import ops
from synthetic import in_memory

import crn_keras
from crn_keras.certification import minimum_norm_attack
from crn_keras.constraints import Contraction
from crn_keras.distribution.strategies import KerasPlacement
from crn_keras.models import CRN, convolutional_body
from crn_keras.numerics.placement import ALONE, HOST
from crn_keras.numerics.svm import Design, solve_svm

RANDOM = np.random.default_rng(0)
BATCH_SIZE, STEPS = 500, 40
ASSUMPTIONS = Path(__file__).parents[1] / "tests/certification/test_rounding.py"


@functools.cache
def images():
    """Return ten blocky patterns under noise, in the shape of CIFAR-10."""
    y = RANDOM.integers(10, size=BATCH_SIZE * STEPS)
    patterns = RANDOM.random((10, 8, 8, 3), np.float32).repeat(4, axis=1).repeat(4, axis=2)
    return 0.05 * patterns[y] + 0.95 * RANDOM.random((len(y), 32, 32, 3), np.float32), y


def train(model, epochs):
    batches = itertools.cycle(zip(*(np.split(part, STEPS) for part in images()), strict=True))
    model.fit((batch for batch in batches), steps_per_epoch=STEPS, epochs=epochs, verbose=0)
    return model


@functools.cache
def models():
    body = convolutional_body((32, 32, 3), width=256, depth=6, seed=0)
    return {
        "dense": train(CRN(10, radius=0.5, seed=0), 2),
        "convolutional": train(CRN(10, body=body, radius=0.5, method="tangent_muon", seed=0), 2),
    }


def projection():
    """Yield each check's name, what it found, and whether that passes; as all parts do."""
    for shape, largest in [((256, 256), 1.01), ((784, 512), 30.0), ((2048, 1024), 1e4)]:
        left, right = (np.linalg.qr(RANDOM.standard_normal((n, shape[1])))[0] for n in shape)
        kernel = (left * np.geomspace(0.5, largest, shape[1]) @ right.T).astype(np.float32)
        left, values, right = np.linalg.svd(kernel.astype(np.float64), full_matrices=False)
        layer = keras.layers.Dense(shape[1], use_bias=False, kernel_constraint=Contraction())
        model = keras.Sequential([keras.Input(shape[:1]), layer])
        model.set_weights([kernel])
        model.compile(keras.optimizers.SGD(0.0), "mse")
        model.train_on_batch(np.zeros((1, shape[0])), np.zeros((1, shape[1])))
        for route, found in (("called", Contraction()(kernel)), ("in a step", layer.kernel)):
            error = np.linalg.norm(
                ops.convert_to_numpy(found) - left * values.clip(0, 1) @ right, 2
            )
            name = f"Projection of {shape} from norm {largest:g}, {route}"
            yield name, f"{error:.0e} from a float64 SVD's", error < 1e-4


def soundness():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", ASSUMPTIONS]
    tests = subprocess.run(command, capture_output=True, text=True)
    outcome = [line for line in tests.stdout.splitlines() if "passed" in line or "FAILED" in line]
    yield "What the allowance assumes", "; ".join(outcome), not tests.returncode
    x = images()[0][:2000]
    for name, model in models().items():
        labels, radii, _ = crn_keras.certify(model, x)
        distances = minimum_norm_attack(model, x).distance
        broken, tightness = np.sum(distances < radii), np.median(radii / distances)
        found = f"{broken} of {len(x)} broken; median radius {tightness:.2f} of the distance"
        yield f"Attack, {name}", found, not broken and tightness > 0.1
        differing = np.sum((model.predict(x, verbose=0).argmax(axis=1) != labels) & (radii > 0))
        yield f"Labels of `predict`, {name}", f"{differing} differ", not differing


def export():
    from crn_keras.export.loaded_version import LoadedVersion

    x = images()[0][:500]
    for name, model in models().items():
        with tempfile.TemporaryDirectory() as folder:
            served = LoadedVersion(crn_keras.export.to_serving(model, folder)).run({"features": x})
        labels, radii, _ = crn_keras.certify(model, x)
        is_same = (served["class_id"] == labels)[served["radius"] > 0].all()
        share = served["radius"].sum() / radii.sum()
        is_sound = is_same and (served["radius"] <= radii).all()
        yield f"Export, {name}", f"radii {share:.3f} of `certify`'s", is_sound and share > 0.5


def speed():
    x = images()[0]
    for name, model in models().items():
        rate = 5 * len(x) / timed(train, model, 5)[0]
        yield f"Training, {name}", f"{rate:,.0f} images a second", None
        rate = len(x) / min(timed(crn_keras.certify, model, x)[0] for _ in range(2))
        yield f"`certify`, {name}", f"{rate:,.0f} images a second", None
    x, y = in_memory(100_000, 2000, 10)
    (host, expected), _, (device, found) = (
        timed(lambda where=where: solve_svm(Design([x], x.shape, placement=where), y, 10))
        for where in (ALONE, KerasPlacement(None), KerasPlacement(None))
    )
    gap = np.abs(found.objective / expected.objective - 1).max()
    outcome = f"{host / device:.1f} times as fast as the host; objective within {gap:.0e}"
    yield "Solver, 100,000 x 2,000", outcome, gap < 1e-2


def main():
    parts = {part.__name__: part for part in (projection, soundness, export, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().parts
    if KerasPlacement(None).devices(sys.maxsize, np.dtype("float32"))[0] is HOST:
        sys.exit(f"The backend {keras.backend.backend()} finds no GPU. See docs/scale.md.")
    print_header("Check", "Found", "Passed")
    failed = False
    for name, found, passed in itertools.chain.from_iterable(parts[part]() for part in chosen):
        print_row(name, found, "" if passed is None else "yes" if passed else "NO")
        failed |= passed is not None and not passed
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
