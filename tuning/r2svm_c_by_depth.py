"""R2SVM's validation error for each C at every depth, from one deep fit a value of C."""

import keras
import keras_tuner
from common import load, parse_arguments

from crn_keras.tuning import R2SVMHyperModel


class PrintCurve(keras.callbacks.Callback):
    def on_train_end(self, logs=None):
        errors = (
            f"{100 * (1 - accuracy):.1f}" for accuracy in self.model.history.history["val_accuracy"]
        )
        print(f"{self.model.C:g}", *errors, sep="\t")


options = parse_arguments(__doc__)
num_classes, train, validation = load(options)
hp = keras_tuner.HyperParameters()
hp.Choice("C", [10 ** (power / 2) for power in range(-6, 3)])
hypermodel = R2SVMHyperModel(num_classes, beta=0.1, width=0, depth=20)
tuner = keras_tuner.GridSearch(
    hypermodel,
    hypermodel.objective,
    max_trials=options.trials,
    hyperparameters=hp,
    directory=options.directory,
)
print("C", *range(1, 21), sep="\t")
tuner.search(*train, validation_data=validation, callbacks=[PrintCurve()], verbose=0)
best = tuner.oracle.get_best_trials()[0]
print(f"Best: C = {best.hyperparameters['C']:g} at depth {best.best_step + 1}")
