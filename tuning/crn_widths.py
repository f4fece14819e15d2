"""The CRN paper's seven pairs of widths (An et al., 2015, table 1). The widest need gigabytes."""

import keras_tuner
from common import load, parse_arguments, print_errors

from crn_keras.models import CRN

PAIRS = ["1024-1024", "2048-1024", "2048-2048", "4096-2048", "4096-4096", "8192-4096", "8192-8192"]


def build(hp):
    widths = [int(width) for width in hp.Choice("widths", PAIRS).split("-")]
    return CRN(num_classes, widths, recipe="paper", seed=0)


options = parse_arguments(__doc__)
num_classes, train, validation = load(options)
tuner = keras_tuner.GridSearch(
    build, "val_accuracy", max_trials=options.trials, directory=options.directory
)
tuner.search(*train, validation_data=validation, epochs=options.epochs, batch_size=128, verbose=0)
print_errors(tuner, "widths")
