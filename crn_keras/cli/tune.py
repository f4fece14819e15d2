"""`crn tune`."""

import argparse

from crn_keras.cli import train
from crn_keras.workflow import Search


def run(options: argparse.Namespace) -> None:
    train.run(options, train.from_options(Search, options))
