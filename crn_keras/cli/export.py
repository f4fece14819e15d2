"""`crn export`."""

import argparse

from crn_keras.cli.console import start_tensorflow
from crn_keras.workflow import run_folder


def run(options: argparse.Namespace) -> None:
    path = options.run
    if path.suffix != ".keras" or path.is_dir():
        run_folder.read_layout(path)
        path = path / run_folder.MODEL
    start_tensorflow()
    from crn_keras.export import to_serving

    print(to_serving(run_folder.load_model(path), options.folder))
