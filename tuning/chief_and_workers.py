"""One search on several machines. Run this same file once as the chief and once for each worker:

    export KERASTUNER_ORACLE_IP=127.0.0.1 KERASTUNER_ORACLE_PORT=8000
    KERASTUNER_TUNER_ID=chief python tuning/chief_and_workers.py --directory /mnt/search
    KERASTUNER_TUNER_ID=worker0 python tuning/chief_and_workers.py --directory /mnt/search

The chief's port has no authentication. Keep it on loopback, and give each other machine a tunnel:
`ssh -N -L 8000:127.0.0.1:8000 CHIEF`. The folder must be one that all machines share. If a worker
dies, start it again under the same id: the chief waits for its trial.
"""

import os

import keras_tuner
from common import load, parse_arguments, print_errors

from crn_keras.tuning import CRNHyperModel

options = parse_arguments(__doc__)
num_classes, train, validation = load(options)
hypermodel = CRNHyperModel(num_classes)
# Never `overwrite=True` here: every process would delete the folder as it starts.
tuner = keras_tuner.RandomSearch(
    hypermodel, hypermodel.objective, max_trials=options.trials or 20, directory=options.directory
)
tuner.search(*train, validation_data=validation, epochs=options.epochs, batch_size=64, verbose=0)
if os.environ.get("KERASTUNER_TUNER_ID", "chief") == "chief":
    print_errors(tuner, "radius_share", "depth", "activation")
