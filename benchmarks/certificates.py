"""What certificates cost: accuracy lost to rounding, slack in convolutions' bounds, and time."""

import tempfile

import keras
import numpy as np
import scipy.sparse.linalg
import tensorflow as tf
from common import load_images, print_header, print_row, run_parts, timed
from keras import layers

from crn_keras import certify, zoo
from crn_keras.certification import lipschitz_bound
from crn_keras.export import to_serving
from crn_keras.export.loaded_version import LoadedVersion

ROWS, REPEATS = 10_000, 7


def exact_radii(model, x):
    """Return a zoo model's radii with no allowance."""
    scores, lipschitz = model.predict(x, verbose=0).astype(float), lipschitz_bound(model.classifier)
    head = model.classifier.head.kernel.numpy().astype(float)
    gaps = np.linalg.norm(head[:, :, None] - head[:, None], axis=0)[scores.argmax(axis=1)]
    with np.errstate(invalid="ignore"):
        return np.nanmin((scores.max(axis=1)[:, None] - scores) / gaps, axis=1) / lipschitz


def allowance(folder):
    print_header("Model", "No allowance", "`certify`", "Served", "Median radius lost")
    for name in zoo.list_presets(trained=True):
        *_, x, y = load_images(name.split("-radius")[0].replace("-", "_"), folder)
        model, radius = zoo.load_trained(name), zoo.card(name)["radius"]
        labels, radii, _ = certify(model, x)
        with tempfile.TemporaryDirectory() as scratch:
            served = LoadedVersion(to_serving(model, scratch)).run({"features": x})["radius"]
        exact = exact_radii(model, x)
        shares = (np.mean((labels == y) & (each > radius)) for each in (exact, radii, served))
        print_row(name, *(f"{100 * s:.2f}" for s in shares), f"{np.median(exact - radii):.4f}")


def exact_norm(model):
    """Return the norm of a linear model's matrix, by Lanczos's method on the model itself."""
    zeros = tf.zeros((1, *model.input_shape[1:]))

    @tf.function
    def gram_times(vector):
        vector = tf.reshape(vector, zeros.shape)
        return tf.gradients(tf.nn.l2_loss(model(vector)), vector)[0]

    size = int(tf.size(zeros))
    gram = scipy.sparse.linalg.LinearOperator(
        (size, size), lambda v: gram_times(v.astype("float32")).numpy().ravel(), dtype=float
    )
    return np.sqrt(scipy.sparse.linalg.eigsh(gram, 1, tol=1e-4, rng=0)[0][0])


def convolutions(folder):
    """The worst of both paddings, for kernels of Gaussian entries and of their magnitudes."""
    channels = [(1, 1), (3, 16), (16, 16), (64, 64)]
    print_header("Kernel", "Dilation", *(f"{a} to {b}" for a, b in channels))
    random = np.random.default_rng(0)
    for size, dilation in [(3, 1), (5, 1), (7, 1), (11, 1), (3, 2), (3, 4), (5, 2)]:
        worst = []
        for inputs, filters in channels:
            ratios = []
            for padding in ("same", "valid"):
                layer = layers.Conv2D(filters, size, 1, padding, dilation_rate=dilation)
                model = keras.Sequential([keras.Input((32, 32, inputs)), layer])
                kernel = random.standard_normal(layer.kernel.shape)
                for values in (kernel, np.abs(kernel)):
                    layer.kernel.assign(values)
                    ratios.append(lipschitz_bound(model) / exact_norm(model))
            worst.append(f"{max(ratios):.3f}")
        print_row(f"{size} x {size}", dilation, *worst)


def stock_dense():
    hidden = [layers.Dense(units, "relu") for units in (512, 256)]
    return keras.Sequential([keras.Input((784,)), *hidden, layers.Dense(10, "softmax")])


def small_convolutional():
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for filters in (32, 64):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(10, "softmax"))
    return model


def residual():
    x = image = keras.Input((32, 32, 3))
    for filters, strides in ((16, 1), (32, 2), (64, 2)):
        x = layers.Conv2D(filters, 3, strides, "same", activation="relu")(x)
        branch = layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x))
        branch = layers.Conv2D(filters, 3, padding="same")(layers.ReLU()(branch))
        x = layers.ReLU()(layers.Add()([x, branch]))
    return keras.Model(image, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def time(folder):
    """Medians of calls made in turn, after one of each that compiles."""
    models = {
        "CRN, 784-512-256-10": zoo.from_preset("mnist-radius-1.0"),
        "The same in stock layers, with a softmax": stock_dense(),
        "Two convolutions and a softmax, 28 x 28": small_convolutional(),
        "Residual, nine convolutions, 32 x 32": residual(),
    }
    print_header("Model", "`certify`, s", "Over `predict`", "Over `predict` at its best batch size")
    for name, model in models.items():
        x = np.random.default_rng(0).random((ROWS, *model.input_shape[1:]), np.float32)
        seconds = [
            [
                timed(certify, model, x)[0],
                *(timed(model.predict, x, size, verbose=0)[0] for size in (32, 256, 2048)),
            ]
            for _ in range(1 + REPEATS)
        ]
        ours, *plain = np.median(seconds[1:], axis=0)
        print_row(name, f"{ours:.2f}", f"{ours / plain[0]:.2f}", f"{ours / min(plain):.2f}")


if __name__ == "__main__":
    run_parts(__doc__, allowance, convolutions, time)
