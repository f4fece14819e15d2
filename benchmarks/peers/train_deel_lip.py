"""Train the benchmark's network with deel-lip."""

import math
import time

import tensorflow as tf
from deel.lip import activations, layers, losses, model
from protocol import BATCH_SIZE, WIDTHS, read_task, write_result


def main():
    settings, data = read_task()
    tf.keras.utils.set_random_seed(0)
    network = model.Sequential(
        [
            tf.keras.layers.InputLayer(WIDTHS[:1]),
            layers.SpectralDense(WIDTHS[1], activation=activations.GroupSort2()),
            layers.SpectralDense(WIDTHS[2], activation=activations.GroupSort2()),
            layers.FrobeniusDense(WIDTHS[3]),
        ]
    )
    steps = settings.epochs * math.ceil(len(data["x_train"]) / BATCH_SIZE)
    network.compile(
        tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(3e-3, steps)),
        losses.TauSparseCategoricalCrossentropy(settings.setting),
    )

    start = time.perf_counter()
    network.fit(data["x_train"], data["y_train"], BATCH_SIZE, settings.epochs, verbose=0)
    seconds = time.perf_counter() - start

    plain = network.vanilla_export()
    kernels = [layer.kernel.numpy() for layer in plain.layers]
    write_result(settings, seconds, plain(data["x_test"]).numpy(), kernels)


if __name__ == "__main__":
    main()
