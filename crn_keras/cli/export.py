"""`crn export`."""

import argparse

from crn_keras.cli.console import start_tensorflow
from crn_keras.workflow import run_folder


def run(options: argparse.Namespace) -> None:
    path = options.run
    is_file = path.suffix == ".keras" and not path.is_dir()
    if not is_file:
        run_folder.read_layout(path)
    start_tensorflow()
    from crn_keras.export import to_litert, to_onnx, to_serving

    model = run_folder.load_model(path) if is_file else run_folder.open_run(path).model
    write = {"savedmodel": to_serving, "onnx": to_onnx, "litert": to_litert}[options.format]
    print(write(model, options.folder, tolerance=options.tolerance))
