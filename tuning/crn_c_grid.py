"""The CRN paper's grid over C from 1e-4 to 1e4 (An et al., 2015, figure 3)."""

import keras_tuner
from common import load, parse_arguments, print_errors

from crn_keras.tuning import CRNHyperModel

options = parse_arguments(__doc__)
num_classes, train, validation = load(options)
hp = keras_tuner.HyperParameters()
hp.Choice("C", [10.0**power for power in range(-4, 5)])
hypermodel = CRNHyperModel(
    num_classes, recipe="paper", hidden_units=(2048, 1024), activation="relu", learning_rate=1e-2
)
tuner = keras_tuner.GridSearch(
    hypermodel,
    hypermodel.objective,
    max_trials=options.trials,
    hyperparameters=hp,
    directory=options.directory,
    max_consecutive_failed_trials=10,
)
tuner.search(*train, validation_data=validation, epochs=options.epochs, batch_size=128, verbose=0)
print_errors(tuner, "C")
