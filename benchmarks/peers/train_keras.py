"""Train the benchmark's network as a CRN, or as an unconstrained Keras network."""

import time

import keras
from protocol import BATCH_SIZE, WIDTHS, read_task, write_result

from crn_keras.models import CRN


def unconstrained(steps_per_execution):
    hidden = [keras.layers.Dense(units, "relu") for units in WIDTHS[1:-1]]
    model = keras.Sequential([keras.Input(WIDTHS[:1]), *hidden, keras.layers.Dense(WIDTHS[-1])])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], steps_per_execution=steps_per_execution)
    return model


def main():
    settings, data = read_task()
    keras.utils.set_random_seed(0)

    # A CRN makes its weights in `fit`, so construction is timed too.
    start = time.perf_counter()
    if settings.name == "crn-keras":
        model = CRN(WIDTHS[-1], WIDTHS[1:-1], radius=settings.setting)
    else:
        model = unconstrained(int(settings.setting))
    model.fit(data["x_train"], data["y_train"], BATCH_SIZE, settings.epochs, verbose=0)
    seconds = time.perf_counter() - start

    kernels = [weight.numpy() for weight in model.weights if weight.name == "kernel"]
    if settings.name == "crn-keras":
        kernels[0] = kernels[0] * model.body.layers[1].scale.numpy()
    write_result(settings, seconds, model(data["x_test"]).numpy(), kernels)


if __name__ == "__main__":
    main()
