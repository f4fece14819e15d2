"""The CRN paper's network for MNIST (section 5.2): a backbone that is trained on the images."""

import logging

import keras
import numpy as np

from crn_keras.feeding.batches import array_batches
from crn_keras.layers import Jitter
from crn_keras.numerics.blocks import RowStore
from crn_keras.plumbing import arguments

logger = logging.getLogger(__name__)

# Each variant, with the most pixels by which it moves its training images.
SHIFTS = {"small-cnn": 0, "small-cnn-shifted": 2}
_EPOCHS, _BATCH_SIZE, _SMALLEST_SIDE = 10, 128, 16


def train(name: str, pixels: RowStore, labels: np.ndarray, seed: int) -> keras.Model:
    """Train the network under a softmax, and return it up to its 500 features.

    The paper does not say how. This is Adam with cosine decay.
    """
    if min(pixels.shape[1:3]) < _SMALLEST_SIDE:
        raise ValueError(
            f"The backbone {name} needs images of side {_SMALLEST_SIDE} or more. "
            f"Received: shape={pixels.shape[1:]}"
        )
    logger.info("Training the backbone %s", name)
    seeds = iter(arguments.seeds_from(seed, 5))

    def start() -> dict:
        return {"kernel_initializer": keras.initializers.GlorotUniform(next(seeds))}

    network = keras.Sequential([keras.Input(pixels.shape[1:])])
    for channels in (32, 64):
        network.add(keras.layers.Conv2D(channels, 5, **start()))
        # Pooling before the rectifier gives the same numbers from a quarter of the work.
        network.add(keras.layers.MaxPooling2D())
        network.add(keras.layers.ReLU())
    network.add(keras.layers.Flatten())
    network.add(keras.layers.Dense(500, "relu", **start()))
    dropout = keras.layers.Dropout(0.5, seed=next(seeds))
    head = keras.layers.Dense(int(labels.max()) + 1, dtype="float32", **start())
    classifier = keras.Sequential([Jitter(1.0, SHIFTS[name], seed=seed), network, dropout, head])

    steps = -(-len(pixels) // _BATCH_SIZE)
    rate = keras.optimizers.schedules.CosineDecay(2e-3, _EPOCHS * steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    classifier.compile(keras.optimizers.Adam(rate), loss)
    batches = array_batches((pixels, labels), _BATCH_SIZE, seed=seed)
    classifier.fit(batches, epochs=_EPOCHS, steps_per_epoch=steps, shuffle=False, verbose=0)
    network.trainable = False
    return network
