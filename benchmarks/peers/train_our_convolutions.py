"""Train the network that `crn train` takes for photographs, for a given number of epochs."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from crn_keras import certify
from crn_keras.models import CRN, convolutional_body

BATCH_SIZE, RADIUS = 256, 36 / 255


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=float, required=True)
    options = parser.parse_args()
    data = np.load(options.data)
    x, x_test = (data[name] / np.float32(255) for name in ("x_train", "x_test"))

    start = time.process_time()
    body = convolutional_body(x.shape[1:], mirror=True, seed=0)
    model = CRN(10, body=body, radius=0.35, softness=0.6, method="tangent_muon", seed=0)
    steps = round(options.epochs * len(x) / BATCH_SIZE)
    model.fit(x, data["y_train"], BATCH_SIZE, steps_per_epoch=steps, verbose=0)
    seconds = time.process_time() - start

    certificate = certify(model, x_test)
    shares = (100 * certificate.accuracy(data["y_test"], radius) for radius in (0, RADIUS))
    options.out.write_text(json.dumps([[seconds, options.epochs, *shares]]))


if __name__ == "__main__":
    main()
