"""`crn tune`."""

import argparse

from crn_keras import workflow
from crn_keras.cli.train import from_options, run_job


def run(options: argparse.Namespace) -> None:
    search = from_options(workflow.Search, options)
    search.check(from_options(workflow.Settings, options))
    run_job(options, "tune", search=search)
