"""`crn evaluate`."""

import argparse
import json
import logging

from crn_keras import workflow
from crn_keras.cli.console import start_tensorflow
from crn_keras.cli.summary import print_cautions, print_metrics
from crn_keras.cli.train import load_labelled
from crn_keras.workflow import run_folder


def run(options: argparse.Namespace) -> None:
    splits = load_labelled(options.data, options, like=run_folder.read_layout(options.run))
    for note in splits.notes:
        logging.getLogger(__name__).info(note)
    start_tensorflow()
    from crn_keras.workflow.splitting import for_evaluation

    model, layout = workflow.open_run(options.run)
    examples = for_evaluation(splits.test or splits.train, model.encoder, layout)
    metrics = workflow.evaluate(model, examples, options.tolerance)
    if options.json:
        print(json.dumps(metrics, indent=2))
    else:
        print_metrics(metrics)
    print_cautions(metrics)
