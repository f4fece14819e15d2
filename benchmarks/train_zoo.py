"""Train the zoo's certified models with `crn train`, and write their weights and cards."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import argument_parser, load_images, print_header, print_row

from crn_keras import certify, workflow, zoo
from crn_keras.zoo.cards import TRAINED

CREDITS = {
    "mnist": "MNIST, by LeCun, Cortes and Burges",
    "fashion_mnist": "Fashion-MNIST, by Xiao, Rasul and Vollgraf",
    "cifar10": "CIFAR-10, by Krizhevsky",
}
# Those of photographs are 36, 72 and 108 grey levels of 255, rounded up.
RADII = {"grey": (0.3, 0.5, 1.0, 1.58), "colour": (0.1412, 0.2824, 0.4236)}
NAMES = [name for name in zoo.list_presets() if "-radius-" in name]


def train(name, folder):
    """Return the weights and the card of one model."""
    data = name.split("-radius-")[0].replace("-", "_")
    source = folder / f"{data}.npz" if folder else f"tfds:{data}"
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        command = [sys.executable, "-m", "crn_keras", "train", source, "--preset", name]
        before = sum(os.times()[2:4])
        subprocess.run([*command, "--out", run], check=True, stdout=subprocess.DEVNULL)
        seconds = sum(os.times()[2:4]) - before
        model = workflow.open_run(run).model
    model.classifier.set_weights(list(map(shortened, model.classifier.get_weights())))
    return described(model, name, data, folder, seconds)


def shortened(weight):
    """Clear the last byte of a kernel's entries, so that the file compresses by a fifth."""
    is_kernel = weight.ndim == 2 and weight.dtype == np.float32
    return (weight.view(np.uint32) >> 8 << 8).view(np.float32) if is_kernel else weight


def described(model, name, data, folder, seconds):
    x, _, x_test, y_test = load_images(data, folder)
    certificate = certify(model, x_test)
    radii = RADII["colour" if x.shape[3:] == (3,) else "grey"]
    radius = next(each for each in radii if each >= float(name.split("-radius-")[1]))
    card = {
        "data": f"{CREDITS[data]}: {len(x):,} training images, less about 2,000 that calibrate "
        f"the probabilities. The figures are for the {len(x_test):,} test images.",
        "command": f"crn train {data}.npz --preset {name} --out RUN",
        "processor_seconds": round(seconds),
        "accuracy": certificate.accuracy(y_test),
        "radius": radius,
        "radius_unit": model.radius_unit,
        "certified_accuracy": {str(r): certificate.accuracy(y_test, r) for r in radii},
        "image_shape": x.shape[1:],
        "class_names": model.class_names,
        "sharpness": model.sharpness,
    }
    return model.classifier.get_weights(), card


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--names", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--out", type=Path, default=TRAINED, help="default: into the package")
    options = parser.parse_args()
    options.out.mkdir(exist_ok=True)
    print_header("Model", "Clean", "Certified at its radius", "Processor seconds")
    for name in options.names:
        weights, card = train(name, options.data)
        np.savez_compressed(options.out / f"{name}.npz", *weights)
        (options.out / f"{name}.json").write_text(json.dumps(card, indent=2) + "\n")
        certified = card["certified_accuracy"][str(card["radius"])]
        print_row(name, f"{card['accuracy']:.2%}", f"{certified:.2%}", card["processor_seconds"])
