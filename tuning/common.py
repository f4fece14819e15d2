"""The command line and the summary that these searches share."""

import argparse
import tempfile

import numpy as np

from crn_keras import data
from crn_keras.workflow.splitting import hold_out


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", default="digits", help="as for `crn train`")
    parser.add_argument("--label")
    parser.add_argument("--backbone", help="the CRN paper uses vgg16 on CIFAR-10")
    parser.add_argument("--epochs", type=int, default=80, help="for the CRN searches")
    parser.add_argument("--trials", type=int, help="stop after this many")
    parser.add_argument("--directory", default=tempfile.mkdtemp(), help="keras-tuner's folder")
    return parser.parse_args()


def load(options):
    """Return the number of classes, and training and validation rows. Test rows are left alone."""
    rows = data.load(options.data, options.label).train
    classes = np.unique(rows.labels)
    parts = hold_out(rows, seed=0)
    encoder = data.encoder_for(parts[0].x, backbone=options.backbone)
    return len(classes), *(
        (encoder.features(p.x), np.searchsorted(classes, p.labels)) for p in parts
    )


def print_errors(tuner, *names):
    print(*names, "validation error", sep="\t")
    for trial in tuner.oracle.trials.values():
        error = f"{1 - trial.score:.2%}" if trial.status == "COMPLETED" else "failed"
        print(*(trial.hyperparameters[name] for name in names), error, sep="\t")
