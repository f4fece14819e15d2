"""`crn reproduce`."""

import argparse

from crn_keras import reproduce
from crn_keras.cli.console import start_tensorflow
from crn_keras.reproduce.experiments import experiment_named


def run(options: argparse.Namespace) -> None:
    if options.experiment is None:
        width = max(map(len, reproduce.EXPERIMENTS))
        for name, experiment in reproduce.EXPERIMENTS.items():
            print(f"{name:{width}}  {experiment.title}")
        return
    experiment_named(options.experiment)
    size = reproduce.Size(**{name: getattr(options, name) for name in reproduce.Size._fields})
    start_tensorflow()
    print(
        reproduce.run(
            options.experiment, options.out, data=options.data, size=size, only=options.only
        )
    )
